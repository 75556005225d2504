/* The two products of attention as MXNet's transformers call them. Arrays are (time, batch, units), and each head's
 * share of the units holds its parts side by side: query, key and value; or key and value; or one alone. */
#include "ops/attention/rules.h"
#include "ops/core/like.h"
#include "ops/cpu/rows.h"
#include "ops/gpu/task.h"
#include "ops/shape/batch.h"
#include "ops/shape/concat.h"

typedef struct interleaved_attrs {
    int64_t heads;
} interleaved_attrs;

static const mx_attr interleaved_schema[] = {
    {MX_FIELD(interleaved_attrs, heads, INT), .bound = MX_POSITIVE, .doc = "How many heads share the units."},
    {0},
};

/* The variant: the number of parts in the array that holds keys and values, which are its last two. */
enum { MOST_PARTS = 3 };
static const int self_parts = MOST_PARTS, memory_parts = 2;

static int parts_of(const mx_op *op) { return *(const int *)op->variant; }
static int64_t heads_of(const void *attrs) { return ((const interleaved_attrs *)attrs)->heads; }

/* Checks an input, and gives (batch * heads, time, width), or an unknown shape. */
static mx_status matrices_of(const mx_shapes *s, int position, int parts, mx_shape *matrices) {
    const int64_t *dims = s->in[position].dims, heads = heads_of(s->attrs);
    *matrices = MX_UNKNOWN_SHAPE;
    MX_TRY(mx_expect_input(s, position, mx_shape_of_rank(3)));
    if (!mx_shape_is_known(&s->in[position])) return MX_OK;
    if (dims[2] == 0 || dims[2] % (parts * heads))
        return mx_fail(MX_ERR_SHAPE, "expected '%s' whose last axis is a positive multiple of %" PRId64 ", got %s",
                       s->op->inputs[position], parts * heads, MX_SHAPE_TEXT(&s->in[position]));
    *matrices = MX_SHAPE(dims[1] * heads, dims[0], dims[2] / (parts * heads));
    return MX_OK;
}

static mx_gemm_operand operand_of(const mx_tensor *array, int64_t heads, int parts, int part) {
    const int64_t *dims = array->shape.dims, stride = dims[2] / heads;
    return (mx_gemm_operand){mx_element(array, part * stride / parts), dims[1] * dims[2], stride,
                             .dtype = array->dtype};
}

/* In a rule: one part as (batch * heads, time, width). */
static mx_value take_part(mx_builder *builder, const mx_grad *g, mx_value array, int parts, int part) {
    const mx_value by_head =
        RESHAPED(RESHAPED(array, KEEP, KEEP, SPLIT, heads_of(g->attrs), -1), KEEP, JOIN, SPLIT, parts, -1);
    return SWAPPED(RESHAPED(PICKED(by_head, 2, part), KEEP, KEEP, JOIN), 0, 1);
}

static mx_value join_parts(mx_builder *builder, const mx_value *parts, int count, mx_value like) {
    const mx_value joined = mx_b_apply(builder, &mx_op_concat, &(mx_concat_attrs){2}, parts, count);
    return MX_APPLY(builder, reshape_like, NULL, SWAPPED(joined, 0, 1), like);
}

static int query_parts(const mx_op *op) { return parts_of(op) == MOST_PARTS ? MOST_PARTS : 1; }

static mx_status scores_shape(const mx_shapes *s) {
    const int last = s->num_in - 1;
    mx_shape queries, keys;
    MX_TRY(matrices_of(s, 0, query_parts(s->op), &queries));
    if (last && mx_shape_has_rank(&queries))
        MX_TRY(mx_expect_input(s, last, MX_SHAPE(MX_UNKNOWN, s->in[0].dims[1], memory_parts * s->in[0].dims[2])));
    MX_TRY(matrices_of(s, last, parts_of(s->op), &keys));
    if (!mx_shape_has_rank(&queries) || !mx_shape_has_rank(&keys)) return MX_OK;
    return mx_expect_output(s, 0, MX_SHAPE(queries.dims[0], queries.dims[1], keys.dims[1]));
}

static mx_status scores_kernel(const mx_call *call) {
    const int parts = parts_of(call->op);
    const int64_t heads = heads_of(call->attrs), *dims = call->out[0].shape.dims;
    mx_gemm_operand keys = operand_of(&call->in[call->num_in - 1], heads, parts, parts - 2);
    const int64_t width = keys.stride / parts;
    keys.transposed = true;
    return mx_device_gemm(call, &(mx_gemm_args){
                                    .dtype = call->out[0].dtype,
                                    .m = dims[1],
                                    .n = dims[2],
                                    .k = width,
                                    .a = operand_of(&call->in[0], heads, query_parts(call->op), 0),
                                    .b = keys,
                                    .c = call->out[0].data,
                                    .stride_c = dims[1] * dims[2],
                                    .alpha = 1 / sqrt((double)width),
                                    .batches = dims[0],
                                });
}

static void scores_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int parts = parts_of(g->op), last = g->num_in - 1;
    const mx_value queries = take_part(builder, g, g->in[0], query_parts(g->op), 0);
    const mx_value keys = take_part(builder, g, g->in[last], parts, parts - 2);
    mx_value grads[MOST_PARTS];
    grads[0] = DOT(g->dy[0], SCALED(keys));
    grads[1] = T_DOT(g->dy[0], SCALED(queries));
    grads[2] = OF(zeros_like, keys);
    if (last) dx[0] = join_parts(builder, grads, 1, g->in[0]);
    dx[last] = join_parts(builder, grads + MOST_PARTS - parts, parts, g->in[last]);
}

static mx_status values_shape(const mx_shapes *s) {
    mx_shape values;
    MX_TRY(matrices_of(s, 0, parts_of(s->op), &values));
    if (!mx_shape_has_rank(&values)) return MX_OK;
    const int64_t keys = values.dims[1], *dims = s->in[0].dims;
    MX_TRY(mx_expect_input(s, 1, MX_SHAPE(values.dims[0], parts_of(s->op) == MOST_PARTS ? keys : MX_UNKNOWN, keys)));
    return mx_expect_output(s, 0, MX_SHAPE(s->in[1].dims[1], dims[1], dims[2] / parts_of(s->op)));
}

static mx_status values_kernel(const mx_call *call) {
    const int parts = parts_of(call->op);
    const int64_t heads = heads_of(call->attrs), *dims = call->in[1].shape.dims;
    const mx_gemm_operand output = operand_of(&call->out[0], heads, 1, 0);
    return mx_device_gemm(call, &(mx_gemm_args){
                                    .dtype = call->out[0].dtype,
                                    .m = dims[1],
                                    .n = output.stride,
                                    .k = dims[2],
                                    .a = {.data = call->in[1].data, .stride = dims[1] * dims[2]},
                                    .b = operand_of(&call->in[0], heads, parts, parts - 1),
                                    .c = call->out[0].data,
                                    .ldc = output.ld,
                                    .stride_c = output.stride,
                                    .alpha = 1,
                                    .batches = dims[0],
                                });
}

static void values_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int parts = parts_of(g->op);
    const mx_value dy = take_part(builder, g, g->dy[0], 1, 0), values_grad = T_DOT(g->in[1], dy);
    const mx_value zeros = OF(zeros_like, values_grad), grads[MOST_PARTS] = {zeros, zeros, values_grad};
    dx[0] = join_parts(builder, grads + MOST_PARTS - parts, parts, g->in[0]);
    dx[1] = DOT_T(dy, take_part(builder, g, g->in[0], parts, parts - 1));
}

/* Each score takes a multiply-add for each element of one head's part. */
static double flops_of(const mx_call *call, const mx_tensor *scores, const mx_tensor *memory) {
    const int64_t width = memory->shape.dims[2] / (heads_of(call->attrs) * parts_of(call->op));
    return 2 * (double)mx_tensor_size(scores) * (double)width;
}

static double scores_flops(const mx_call *call) { return flops_of(call, call->out, &call->in[call->num_in - 1]); }
static double values_flops(const mx_call *call) { return flops_of(call, &call->in[1], &call->in[0]); }

static mx_value join_batches(mx_builder *b, const mx_batching *v, int input) {
    const int64_t *dims = v->shapes[input].dims;
    return mx_b_members_inside(b, v, input, dims[0], MX_SHAPE(dims[0], v->size * dims[1], dims[2]));
}

static void scores_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_b_call(b, v, v->attrs, (mx_value[]){join_batches(b, v, 0), join_batches(b, v, v->num_in - 1)}, out);
}

static void values_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_value weights = mx_b_input(b, v, 1, mx_folded(v, &v->shapes[1]));
    mx_b_call(b, v, v->attrs, (mx_value[]){join_batches(b, v, 0), weights}, out);
    out[0] = mx_b_members_outside(b, v, out[0], 0, v->out_shapes[0].dims[0]);
}

#define INTERLEAVES(product, parts)                                                                          \
    .family = "attention", .autocast = MX_AUTOCAST_NARROW, MX_SCHEMA(interleaved_attrs, interleaved_schema), \
    .infer_shape = product##_shape, .infer_dtype = mx_infer_same_float, .cpu = product##_kernel,             \
    .gpu = product##_kernel, .gpu_dtypes = MX_FLOATS, .flops = product##_flops, .grad = product##_grad,      \
    .batch = product##_batch, .variant = &(parts)

MX_OP(interleaved_selfatt_qk) = {
    .name = "_contrib_interleaved_matmul_selfatt_qk",
    .doc = "The scaled (batch * heads, time, time) scores of self-attention, from (time, batch, heads * 3 * width).",
    .inputs = {"queries_keys_values"},
    INTERLEAVES(scores, self_parts),
};

MX_OP(interleaved_selfatt_valatt) = {
    .name = "_contrib_interleaved_matmul_selfatt_valatt",
    .doc = "Mixes the values in (time, batch, heads * 3 * width) by (batch * heads, time, time) weights.",
    .inputs = {"queries_keys_values", "attention"},
    INTERLEAVES(values, self_parts),
};

MX_OP(interleaved_encdec_qk) = {
    .name = "_contrib_interleaved_matmul_encdec_qk",
    .doc = "The scaled (batch * heads, queries, keys) scores of (queries, batch, heads * width) against the keys in "
           "(keys, batch, heads * 2 * width).",
    .inputs = {"queries", "keys_values"},
    INTERLEAVES(scores, memory_parts),
};

MX_OP(interleaved_encdec_valatt) = {
    .name = "_contrib_interleaved_matmul_encdec_valatt",
    .doc = "Mixes the values in (keys, batch, heads * 2 * width) by (batch * heads, queries, keys) weights.",
    .inputs = {"keys_values", "attention"},
    INTERLEAVES(values, memory_parts),
};
