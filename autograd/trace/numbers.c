#include "autograd/trace/numbers.h"

#include <string.h>

#include "ops/elementwise/elementwise.h"
#include "ops/init/constant.h"

static const struct twin {
    const mx_op *of_scalar, *of_array;
    bool comes_first;
} twins[] = {
#define BINARY(...)
#define SAME_SHAPE(...)
#define BROADCAST(...)
#define SCALAR_A(id, ...) {&mx_op_scalar_##id, &mx_op_broadcast_##id, true},
#define SCALAR_B(id, ...) {&mx_op_##id##_scalar, &mx_op_broadcast_##id, false},
#include "ops/elementwise/binary.def"
};

static const struct twin *twin_of(const mx_op *op) {
    for (int i = 0; op->pointwise && op->attrs_size == sizeof(mx_scalar_attrs) && i < MX_COUNT(twins); i++)
        if (twins[i].of_scalar == op) return &twins[i];
    return NULL;
}

static mx_number *number_in(const mx_op *op, void *attrs) {
    return op == &mx_op_full ? &((mx_constant_attrs *)attrs)->value : &((mx_scalar_attrs *)attrs)->scalar;
}

/* Beside integers and float16, a scalar is not always converted as an array's element would be: see mx_scalar_for. */
bool mx_take_number(const mx_invocation *call, const mx_inferred *inferred, void *attrs, mx_number *number) {
    const mx_dtype dtype = inferred->dtypes[0];
    if (call->op != &mx_op_full &&
        !(twin_of(call->op) && call->in[0]->dtype == dtype && !mx_array_is_sparse(call->in[0])))
        return false;
    if (!mx_dtype_is_float(dtype) || dtype == MX_FLOAT16 || mx_invocation_req(call, 0) == MX_REQ_NULL ||
        (call->out[0] && mx_array_is_sparse(call->out[0])))
        return false;
    *number = *number_in(call->op, attrs);
    if (call->op == &mx_op_full)
        mx_put_number(call->op, attrs, (mx_number){0});
    else
        memset(attrs, 0, sizeof(mx_scalar_attrs)); /* Beside floats, `is_int` has no effect. */
    return true;
}

void mx_put_number(const mx_op *op, void *attrs, mx_number number) { *number_in(op, attrs) = number; }

static mx_status make_ones(const mx_invocation *full, mx_ndarray **ones) {
    mx_constant_attrs attrs = *(const mx_constant_attrs *)full->attrs;
    attrs.value = mx_number_of_integer(1);
    const mx_ndarray *like = full->out[0];
    if (like) MX_TRY(mx_invoke_empty(&like->shape, like->dtype, like->ctx, MX_PLAIN, ones));
    return mx_op_invoke(&(mx_invocation){.op = full->op, .attrs = &attrs, .num_out = 1, .out = ones, .ctx = full->ctx});
}

mx_status mx_invoke_with_number_input(const mx_invocation *call, mx_ndarray *input) {
    const struct twin *twin = twin_of(call->op);
    const bool comes_first = twin && twin->comes_first;
    mx_ndarray *ones = NULL, *operands[2];
    mx_status status = twin ? MX_OK : make_ones(call, &ones);
    operands[comes_first] = twin ? call->in[0] : ones;
    operands[!comes_first] = input;
    if (status == MX_OK)
        status = mx_op_invoke(&(mx_invocation){.op = twin ? twin->of_array : &mx_op_broadcast_mul,
                                               .num_in = 2,
                                               .num_out = 1,
                                               .in = operands,
                                               .out = call->out,
                                               .req = call->req,
                                               .is_train = call->is_train});
    mx_ndarray_release(ones);
    return status;
}
