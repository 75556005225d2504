/* Fused attention. cuDNN has no single operation for it that takes a causal mask; it recognises these two patterns,
 * step for step, so steps that look idle must stay. */
#include <math.h>

#include "ndarray/base/error.h"
#include "ndarray/gpu/cuda/dnn_graph.h"

enum { SCRATCH_ALIGNMENT = 256, FEATURE_MULTIPLE = 8, KEY_TILE = 128, NO_AXIS = -1 };

typedef struct value {
    mx_dnn_object tensor;
    mx_dnn_form form;
} value;

static const value none;

static value bound(mx_dnn_graph *g, mx_dnn_form form, mx_dnn_binding binding) {
    return (value){mx_dnn_tensor(g, form, binding), form};
}

static value temporary(mx_dnn_graph *g, mx_dnn_form form) {
    return bound(g, form, (mx_dnn_binding){.source = MX_DNN_VIRTUAL});
}

static value scalar(mx_dnn_graph *g, mx_dnn_source source, float constant) {
    return bound(g, (mx_dnn_form){CUDNN_DATA_FLOAT, 4, {1, 1, 1, 1}, {1, 1, 1, 1}},
                 (mx_dnn_binding){.source = source, .constant = constant});
}

static value scratch(mx_dnn_graph *g, mx_dnn_form form) {
    const size_t offset = g->scratch_bytes, bytes = (size_t)(form.dims[0] * form.strides[0]) * sizeof(float);
    g->scratch_bytes += (bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    return bound(g, form, (mx_dnn_binding){.source = MX_DNN_SCRATCH, .index = offset});
}

/* Dense float32, with the rows of `form`. */
static mx_dnn_form with_columns(mx_dnn_form form, int64_t columns) {
    form.type = CUDNN_DATA_FLOAT;
    form.dims[3] = columns;
    return mx_dnn_dense(form);
}

static mx_dnn_form with_type(mx_dnn_form form, cudnnDataType_t type) {
    form.type = type;
    return form;
}

static mx_dnn_form transposed(mx_dnn_form f) {
    return (mx_dnn_form){f.type,
                         4,
                         {f.dims[0], f.dims[1], f.dims[3], f.dims[2]},
                         {f.strides[0], f.strides[1], f.strides[3], f.strides[2]}};
}

static mx_dnn_form form_of(const mx_gpu_task *task, int index) {
    const mx_gpu_attention *a = &task->attention;
    if (index == MX_GPU_STATS)
        return mx_dnn_dense(
            (mx_dnn_form){.type = CUDNN_DATA_FLOAT, .rank = 4, .dims = {a->batch, a->heads, a->queries, 1}});
    int64_t positions;
    const mx_gpu_head_strides s = mx_gpu_attention_strides(a, index, &positions);
    return (mx_dnn_form){
        mx_dnn_type(task->dtype), 4, {a->batch, a->heads, positions, a->features}, {s.batch, s.head, s.position, 1}};
}

static value operand(mx_dnn_graph *g, const mx_gpu_task *task, int index) {
    return (value){mx_dnn_operand(g, form_of(task, index), index), form_of(task, index)};
}

static value transposed_operand(mx_dnn_graph *g, const mx_gpu_task *task, int index) {
    const mx_dnn_form form = transposed(form_of(task, index));
    return (value){mx_dnn_operand(g, form, index), form};
}

/* out = mode(x, b, t), where b and t may be `none`. */
static value pointwise(mx_dnn_graph *g, value out, cudnnPointwiseMode_t mode, int64_t axis, value x, value b, value t) {
    const cudnnDataType_t arithmetic = out.form.type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
    mx_dnn_object how = mx_dnn_create(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    mx_dnn_set(g, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    mx_dnn_set(g, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &arithmetic);
    if (axis != NO_AXIS) mx_dnn_set(g, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &axis);
    mx_dnn_object operation = mx_dnn_create(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, mx_dnn_finish(g, how));
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x.tensor);
    if (b.tensor) mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b.tensor);
    if (t.tensor) mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, t.tensor);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out.tensor);
    mx_dnn_add_operation(g, operation);
    return out;
}

static value apply_into(mx_dnn_graph *g, value out, cudnnPointwiseMode_t mode, value x, value b) {
    return pointwise(g, out, mode, NO_AXIS, x, b, none);
}

static value apply(mx_dnn_graph *g, cudnnPointwiseMode_t mode, value x, value b) {
    return apply_into(g, temporary(g, with_columns(x.form, x.form.dims[3])), mode, x, b);
}

static value reduce_rows(mx_dnn_graph *g, cudnnReduceTensorOp_t mode, value x) {
    const value out = temporary(g, with_columns(x.form, 1));
    mx_dnn_object how = mx_dnn_create(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    mx_dnn_set(g, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &mode);
    mx_dnn_set(g, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &out.form.type);
    mx_dnn_object operation = mx_dnn_create(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, mx_dnn_finish(g, how));
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.tensor);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out.tensor);
    mx_dnn_add_operation(g, operation);
    return out;
}

static value dot_into(mx_dnn_graph *g, value out, value a, value b) {
    mx_dnn_object how = mx_dnn_create(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    mx_dnn_set(g, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    mx_dnn_object operation = mx_dnn_create(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, mx_dnn_finish(g, how));
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.tensor);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.tensor);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, out.tensor);
    mx_dnn_add_operation(g, operation);
    return out;
}

static value dot(mx_dnn_graph *g, value a, value b) {
    return dot_into(g, temporary(g, with_columns(a.form, b.form.dims[3])), a, b);
}

static value transpose(mx_dnn_graph *g, value x, cudnnDataType_t type) {
    const value out = temporary(g, with_type(transposed(x.form), type));
    mx_dnn_object operation = mx_dnn_create(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.tensor);
    mx_dnn_link(g, operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out.tensor);
    mx_dnn_add_operation(g, operation);
    return out;
}

static value index_along(mx_dnn_graph *g, value x, int64_t axis) {
    return pointwise(g, temporary(g, with_type(x.form, CUDNN_DATA_INT32)), CUDNN_POINTWISE_GEN_INDEX, axis, x, none,
                     none);
}

static value hide_future(mx_dnn_graph *g, value scores) {
    const value query = index_along(g, scores, 2), key = index_along(g, scores, 3);
    const value seen = temporary(g, with_type(scores.form, CUDNN_DATA_BOOLEAN));
    apply_into(g, seen, CUDNN_POINTWISE_CMP_GE, query, key);
    const value hidden = scalar(g, MX_DNN_CONSTANT, -INFINITY);
    return pointwise(g, temporary(g, scores.form), CUDNN_POINTWISE_BINARY_SELECT, NO_AXIS, scores, hidden, seen);
}

static void write_forward(mx_dnn_graph *g, const mx_gpu_task *task) {
    const value q = operand(g, task, MX_GPU_Q), k_transposed = transposed_operand(g, task, MX_GPU_K);
    const value v = operand(g, task, MX_GPU_V), o = operand(g, task, MX_GPU_O), scale = scalar(g, MX_DNN_ALPHA, 0);
    value scores = apply(g, CUDNN_POINTWISE_MUL, dot(g, q, k_transposed), scale);
    if (task->attention.causal) scores = hide_future(g, scores);
    const value highest = reduce_rows(g, CUDNN_REDUCE_TENSOR_MAX, scores);
    const value powers = apply(g, CUDNN_POINTWISE_EXP, apply(g, CUDNN_POINTWISE_SUB, scores, highest), none);
    const value total = reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, powers);
    const value log_total = apply(g, CUDNN_POINTWISE_LOG, total, none);
    apply_into(g, operand(g, task, MX_GPU_STATS), CUDNN_POINTWISE_ADD, highest, log_total);
    const value weights = temporary(g, with_type(scores.form, q.form.type));
    dot_into(g, o, apply_into(g, weights, CUDNN_POINTWISE_DIV, powers, total), v);
}

static void write_backward(mx_dnn_graph *g, const mx_gpu_task *task) {
    const value q = operand(g, task, MX_GPU_Q), o = operand(g, task, MX_GPU_O), d_o = operand(g, task, MX_GPU_DO);
    const value k_transposed = transposed_operand(g, task, MX_GPU_K),
                v_transposed = transposed_operand(g, task, MX_GPU_V);
    const value d_q = operand(g, task, MX_GPU_DQ), d_k = operand(g, task, MX_GPU_DK), d_v = operand(g, task, MX_GPU_DV);
    const value stats = operand(g, task, MX_GPU_STATS);
    const value scale = scalar(g, MX_DNN_ALPHA, 0), share_kept_by_dropout = scalar(g, MX_DNN_CONSTANT, 1);
    const cudnnDataType_t type = q.form.type;

    const value overlap = scratch(g, stats.form);
    apply_into(g, overlap, CUDNN_POINTWISE_MUL,
               reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, apply(g, CUDNN_POINTWISE_MUL, d_o, o)), share_kept_by_dropout);

    value scores = apply(g, CUDNN_POINTWISE_SUB, apply(g, CUDNN_POINTWISE_MUL, dot(g, q, k_transposed), scale), stats);
    if (task->attention.causal) scores = hide_future(g, scores);
    const value weights = apply(g, CUDNN_POINTWISE_EXP, scores, none);
    dot_into(g, d_v, transpose(g, weights, type), d_o);

    const value centred = apply(g, CUDNN_POINTWISE_SUB, dot(g, d_o, v_transposed), overlap);
    const value d_scores = apply(g, CUDNN_POINTWISE_MUL, apply(g, CUDNN_POINTWISE_MUL, centred, weights), scale);
    dot_into(g, d_k, transpose(g, d_scores, type), q);

    const value wide_d_q = scratch(g, with_columns(q.form, q.form.dims[3]));
    dot_into(g, wide_d_q, d_scores, transpose(g, k_transposed, type));
    apply_into(g, d_q, CUDNN_POINTWISE_IDENTITY, wide_d_q, none);
}

/* What cuDNN does not have, or accepts and gets wrong. */
static mx_status check_support(const mx_gpu_task *task) {
    const mx_gpu_attention *a = &task->attention;
    if (MX_REALS & MX_DTYPE_BIT(task->dtype)) return mx_fail(MX_ERR_UNSUPPORTED, "cuDNN fuses only 16-bit dtypes");
    if (task->deterministic && task->kind == MX_GPU_ATTENTION_BACKWARD)
        return mx_fail(MX_ERR_UNSUPPORTED, "cuDNN adds up the queries' gradient in no fixed order");
    if (a->keys == 1) return mx_fail(MX_ERR_UNSUPPORTED, "cuDNN needs more than one key");
    int64_t strides = a->features;
    for (int index = MX_GPU_Q; index <= MX_GPU_O; index++) {
        const mx_dnn_form form = form_of(task, index);
        strides |= form.strides[0] | form.strides[1] | form.strides[2];
    }
    if (strides % FEATURE_MULTIPLE || task->alignment < 2 * FEATURE_MULTIPLE)
        return mx_fail(MX_ERR_UNSUPPORTED, "cuDNN needs every head's features to start and end on 16 bytes");
    if (mx_dnn.GetVersion() < 91400) return mx_fail(MX_ERR_UNSUPPORTED, "needs cuDNN 9.14 or later");
    if (mx_dnn.GetVersion() < 91600 && task->kind == MX_GPU_ATTENTION_BACKWARD && a->keys % KEY_TILE)
        return mx_fail(MX_ERR_UNSUPPORTED, "needs cuDNN 9.16 or later, or keys in multiples of %d", KEY_TILE);
    return MX_OK;
}

void mx_dnn_write_attention(mx_dnn_graph *g, const mx_gpu_task *task) {
    g->status = check_support(task);
    (task->kind == MX_GPU_ATTENTION ? write_forward : write_backward)(g, task);
}
