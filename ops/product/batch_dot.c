/* Products of stacks of matrices. Their gradients are the same products with other transposes. */
#include "ops/core/batching.h"
#include "ops/cpu/rows.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/task.h"
#include "ops/product/product.h"

typedef mx_linalg_gemm_attrs gemm_attrs;

#define TRANSPOSES_AND_ALPHA                                                                               \
    {MX_FIELD(gemm_attrs, transpose_a, BOOL), .preset = "False", .doc = "Uses the transpose of A."},       \
        {MX_FIELD(gemm_attrs, transpose_b, BOOL), .preset = "False", .doc = "Uses the transpose of B."}, { \
        MX_FIELD(gemm_attrs, alpha, REAL), .preset = "1", .doc = "The factor of the product."              \
    }
#define AXIS                                                                              \
    {                                                                                     \
        MX_FIELD(gemm_attrs, axis, INT), .is_axis = true, .preset = "-2",                 \
                                         .doc = "The axis of rows; columns are the last." \
    }

static const mx_attr gemm2_schema[] = {TRANSPOSES_AND_ALPHA, AXIS, {0}};

static const mx_attr gemm_schema[] = {
    TRANSPOSES_AND_ALPHA,
    {MX_FIELD(gemm_attrs, beta, REAL), .preset = "1", .doc = "The factor of C."},
    AXIS,
    {0},
};

static gemm_attrs attrs_of(const mx_op *op, const void *attrs) {
    if (op != &mx_op_batch_dot) return *(const gemm_attrs *)attrs;
    const mx_dot_attrs *a = attrs;
    return (gemm_attrs){a->transpose_a, a->transpose_b, .alpha = 1, .axis = -2};
}

static mx_status stack_shape(const mx_shapes *s) {
    const gemm_attrs attrs = attrs_of(s->op, s->attrs);
    const mx_shape *a = &s->in[0], *b = &s->in[1];
    if (!mx_shape_has_rank(a) || !mx_shape_has_rank(b)) return MX_OK;
    const int least = s->op == &mx_op_batch_dot ? 3 : 2, columns = a->rank - 1;
    if (a->rank != b->rank || a->rank < least)
        return mx_fail(MX_ERR_SHAPE, "expected operands of one rank, %d or more, got %s and %s", least,
                       MX_SHAPE_TEXT(a), MX_SHAPE_TEXT(b));
    int rows;
    MX_TRY(mx_axis_resolve(attrs.axis, a->rank, &rows));
    if (rows == columns)
        return mx_fail(MX_ERR_ARGUMENT, "expected an 'axis' before the last, got %" PRId64, attrs.axis);
    MX_TRY(mx_check_contracted(s, a->dims[attrs.transpose_a ? rows : columns],
                               b->dims[attrs.transpose_b ? columns : rows]));
    mx_shape y = *a, other = *b;
    y.dims[rows] = other.dims[rows] = a->dims[attrs.transpose_a ? columns : rows];
    y.dims[columns] = other.dims[columns] = b->dims[attrs.transpose_b ? rows : columns];
    if (mx_shape_unify(&y, &other) != MX_OK)
        return mx_fail(MX_ERR_SHAPE, "expected equal batch dimensions, got %s and %s", MX_SHAPE_TEXT(a),
                       MX_SHAPE_TEXT(b));
    MX_TRY(mx_expect_output(s, 0, y));
    return s->num_in == 3 ? mx_expect_input(s, 2, s->out[0]) : MX_OK;
}

/* The axes before the rows make a batch of blocks. Those between rows and columns interleave matrices in a block. */
static mx_gemm_operand operand_of(const mx_tensor *t, int rows, int64_t interleaved, bool transposed) {
    const mx_shape *shape = &t->shape;
    return (mx_gemm_operand){mx_element(t, interleaved * shape->dims[shape->rank - 1]),
                             mx_shape_span(shape, rows + 1, shape->rank), mx_shape_span(shape, rows, shape->rank),
                             transposed, t->dtype};
}

static int row_axis(const gemm_attrs *attrs, const mx_shape *shape) {
    return (int)(attrs->axis < 0 ? attrs->axis + shape->rank : attrs->axis);
}

static mx_gemm_args stack_product(const mx_call *call, int64_t interleaved) {
    const gemm_attrs attrs = attrs_of(call->op, call->attrs);
    const mx_tensor *a = &call->in[0], *b = &call->in[1], *y = &call->out[0];
    const int columns = y->shape.rank - 1, rows = row_axis(&attrs, &y->shape);
    const mx_gemm_operand c = operand_of(y, rows, interleaved, false);
    return (mx_gemm_args){
        .dtype = y->dtype,
        .m = y->shape.dims[rows],
        .n = y->shape.dims[columns],
        .k = a->shape.dims[attrs.transpose_a ? rows : columns],
        .a = operand_of(a, rows, interleaved, attrs.transpose_a),
        .b = operand_of(b, rows, interleaved, attrs.transpose_b),
        .c = (void *)c.data,
        .ldc = c.ld,
        .stride_c = c.stride,
        .alpha = attrs.alpha,
        .beta = call->num_in == 3 ? attrs.beta : 0,
        .batches = mx_shape_span(&y->shape, 0, rows),
    };
}

static mx_status stack_kernel(const mx_call *call) {
    const gemm_attrs attrs = attrs_of(call->op, call->attrs);
    const mx_tensor *y = &call->out[0];
    if (call->num_in == 3) MX_TRY(mx_device_assign(call->ctx, y, &call->in[2]));
    for (int64_t i = 0; i < mx_shape_span(&y->shape, row_axis(&attrs, &y->shape) + 1, y->shape.rank - 1); i++) {
        const mx_gemm_args g = stack_product(call, i);
        MX_TRY(mx_device_gemm(call, &g));
    }
    return MX_OK;
}

static mx_value multiply(mx_builder *builder, const mx_grad *g, mx_value a, bool ta, mx_value b, bool tb) {
    if (g->op == &mx_op_batch_dot)
        return MX_APPLY(builder, batch_dot, (&(mx_dot_attrs){.transpose_a = ta, .transpose_b = tb}), a, b);
    const gemm_attrs *attrs = g->attrs;
    return MX_APPLY(builder, linalg_gemm2, (&(gemm_attrs){ta, tb, attrs->alpha, .axis = attrs->axis}), a, b);
}

static void stack_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const gemm_attrs attrs = attrs_of(g->op, g->attrs);
    const bool ta = attrs.transpose_a, tb = attrs.transpose_b;
    const mx_value a = g->in[0], b = g->in[1], dy = g->dy[0];
    dx[0] = ta ? multiply(builder, g, b, tb, dy, true) : multiply(builder, g, dy, false, b, !tb);
    dx[1] = tb ? multiply(builder, g, dy, true, a, ta) : multiply(builder, g, a, !ta, dy, false);
    if (g->num_in == 3) dx[2] = TIMES(dy, attrs.beta);
}

static double stack_flops(const mx_call *call) {
    const gemm_attrs attrs = attrs_of(call->op, call->attrs);
    const mx_shape *a = &call->in[0].shape;
    const int64_t summed = attrs.transpose_a ? attrs.axis : -1;
    return 2 * (double)mx_tensor_size(&call->out[0]) * (double)a->dims[summed < 0 ? summed + a->rank : summed];
}

static mx_gemm_args whole_product(const mx_call *call) { return stack_product(call, 0); }

static void stack_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    const gemm_attrs attrs = attrs_of(v->op, v->attrs);
    const mx_shape *y = &v->out_shapes[0];
    if (v->num_in == 2 && v->is_batched[0] != v->is_batched[1] && row_axis(&attrs, y) == y->rank - 2)
        out[0] = mx_b_batched_product(b, v, whole_product, mx_shape_span(y, 0, y->rank - 2));
    else
        mx_batch_stacked(b, v, out);
}

#define STACKS                                                                                                     \
    .infer_shape = stack_shape, .infer_dtype = mx_infer_same_float, .cpu = stack_kernel, .gpu = stack_kernel,      \
    .gpu_dtypes = MX_FLOATS, .keeps_bfloat16 = mx_gemm_keeps_bfloat16, .flops = stack_flops, .batch = stack_batch, \
    .grad = stack_grad

MX_OP(batch_dot) = {
    .name = "batch_dot",
    .family = "matrix",
    .doc = "Multiplies the matrices in the last two axes, for each position along the others.",
    .autocast = MX_AUTOCAST_NARROW,
    MX_SCHEMA(mx_dot_attrs, mx_dot_schema),
    .inputs = {"lhs", "rhs"},
    STACKS,
};

MX_OP(linalg_gemm2) = {
    .name = "_linalg_gemm2",
    .aliases = {"linalg_gemm2"},
    .family = "linalg",
    .doc = "alpha * A * B, for matrices or stacks of them.",
    .autocast = MX_AUTOCAST_NARROW,
    MX_SCHEMA(gemm_attrs, gemm2_schema),
    .inputs = {"A", "B"},
    STACKS,
};

MX_OP(linalg_gemm) = {
    .name = "_linalg_gemm",
    .aliases = {"linalg_gemm"},
    .family = "linalg",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "alpha * A * B + beta * C, for matrices or stacks of them.",
    MX_SCHEMA(gemm_attrs, gemm_schema),
    .inputs = {"A", "B", "C"},
    .in_place = MX_AT(2),
    STACKS,
};
