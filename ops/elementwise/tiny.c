/* The short cut for a formula on a few elements. */
#include "ops/core/upcalls.h"
#include "ops/elementwise/formula.h"

enum { MOST_ELEMENTS = 256 };

static bool is_plain_on_host(const mx_ndarray *array) {
    return array->ctx.type == MX_CPU && array->storage && array->storage->layout == MX_PLAIN &&
           !mx_array_is_stand_in(array);
}

bool mx_is_tiny(const mx_invocation *call, mx_pointwise *pointwise) {
    const mx_op *op = call->op;
    if (!op->pointwise || op->num_inputs || (op->flags & MX_OP_RANDOM) || call->num_in != (op->inputs[1] ? 2 : 1) ||
        call->num_out != 1 || call->out[0] || mx_invocation_req(call, 0) != MX_REQ_WRITE)
        return false;
    const mx_ndarray *a = call->in[0], *b = call->in[call->num_in - 1];
    const int64_t size = mx_shape_size(&a->shape);
    if (size == 0 || size > MOST_ELEMENTS || !(MX_REALS & MX_DTYPE_BIT(a->dtype)) || b->dtype != a->dtype ||
        !mx_shape_equal(&a->shape, &b->shape) || !mx_context_equal(a->ctx, b->ctx) || !is_plain_on_host(a) ||
        !is_plain_on_host(b))
        return false;
    *pointwise = op->pointwise(op, call->attrs);
    return pointwise->formula && pointwise->formula->loops[MX_BOTH_ADVANCE][mx_instance_for(a->dtype)];
}

mx_status mx_run_tiny(const mx_invocation *call, const mx_pointwise *pointwise) {
    const mx_ndarray *first = call->in[0];
    MX_TRY(mx_array_new(&first->shape, first->dtype, first->ctx, &call->out[0]));
    const void *a = mx_array_data(first), *b = mx_array_data(call->in[call->num_in - 1]);
    const float narrow = (float)pointwise->scalar.real;
    const void *scalar = first->dtype == MX_FLOAT32 ? (const void *)&narrow : &pointwise->scalar.real;
    const bool is_a = pointwise->scalar_role == MX_SCALAR_IS_A, is_b = pointwise->scalar_role == MX_SCALAR_IS_B;
    mx_loop *loop = pointwise->formula->loops[is_a   ? MX_B_ADVANCES
                                              : is_b ? MX_A_ADVANCES
                                                     : MX_BOTH_ADVANCE][mx_instance_for(first->dtype)];
    loop(mx_shape_size(&first->shape), mx_array_data(call->out[0]), is_a ? scalar : a, is_b ? scalar : b);
    return MX_OK;
}
