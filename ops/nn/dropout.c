/* The mask has a bit for each decision, in plain order whatever the layout. A decision takes 16 random bits. */
#include "ops/nn/layers.h"

#include <string.h>

#include "ndarray/base/number.h"
#include "ops/core/like.h"
#include "ops/cpu/kernel.h"
#include "ops/elementwise/rules.h"
#include "ops/gpu/teams.h"
#include "ops/nn/dropout_shared.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/batch.h"

extern const char mx_cu_nn_dropout[];

static const mx_attr dropout_schema[] = {
    {MX_FIELD(mx_dropout_attrs, p, REAL), .preset = "0.5", .bound = MX_NON_NEGATIVE,
     .doc = "The chance of being dropped."},
    {MX_FIELD(mx_dropout_attrs, mode, CHOICE), MX_CHOICES("always", "training"), .preset = "training",
     .doc = "When to drop."},
    {MX_FIELD(mx_dropout_attrs, axes, INTS), .preset = "()", .doc = "Axes along which elements share one fate."},
    {MX_IGNORED(cudnn_off)},
    {0},
};

enum { WORD_BITS = 32, CHANCES = MX_DROPOUT_CHANCES };

static int32_t least_kept(const mx_dropout_attrs *a) { return (int32_t)(a->p * CHANCES + 0.5); }
static double scale_of(const mx_dropout_attrs *a) { return a->p < 1 ? 1 / (1 - a->p) : 0; }

static mx_status decisions_shape(const mx_dropout_attrs *a, const mx_shape *data, mx_shape *decisions) {
    mx_axes shared = 0;
    if (a->axes.count) MX_TRY(mx_reduce_axes(&(mx_reduce_attrs){.axis = a->axes}, data->rank, &shared));
    *decisions = mx_reduced_shape(data, shared, true);
    return MX_OK;
}

static mx_status dropout_shape(const mx_shapes *s) {
    const mx_dropout_attrs *a = s->attrs;
    if (a->p > 1) return mx_fail(MX_ERR_ARGUMENT, "expected 'p' from 0 to 1, got %s", MX_NUMBER_TEXT(a->p));
    MX_TRY(mx_infer_same_shape_as_first(s));
    if (!mx_shape_is_known(&s->in[0])) return MX_OK;
    mx_shape decisions;
    MX_TRY(decisions_shape(a, &s->in[0], &decisions));
    return mx_expect_output(s, 1, MX_SHAPE(mx_ceil_div(mx_shape_size(&decisions), WORD_BITS)));
}

static mx_status dropout_dtype(const mx_types *t) {
    MX_TRY(mx_expect_output_dtype(t, 1, MX_INT32));
    return mx_infer_same_float(t);
}

typedef struct job {
    const mx_call *call;
    const uint32_t *mask;
    double scale;
    mx_shape stored;  /* The data's axes in stored order, */
    mx_shape strides; /* and how many bits a step along each moves. */
} job;

static inline int64_t bit_of_row(const job *j, int64_t row) {
    int64_t bit = 0;
    for (int axis = j->stored.rank - 2; axis >= 0; row /= j->stored.dims[axis--])
        bit += row % j->stored.dims[axis] * j->strides.dims[axis];
    return bit;
}

#define MX_TEMPLATE "ops/nn/dropout_cpu.inc"
#include "ops/cpu/each_real.h"

static bool drops(const mx_call *call) {
    const mx_dropout_attrs *a = call->attrs;
    return a->p > 0 && (call->is_train || a->mode == MX_DROPS_ALWAYS);
}

static mx_status find_strides(const mx_dropout_attrs *a, const mx_tensor *data, mx_shape *stored) {
    mx_tensor strides = *data;
    mx_shape decisions;
    MX_TRY(decisions_shape(a, &data->shape, &decisions));
    for (int axis = 0; axis < decisions.rank; axis++)
        strides.shape.dims[axis] = decisions.dims[axis] == 1 ? 0 : mx_shape_span(&decisions, axis + 1, decisions.rank);
    *stored = mx_tensor_stored_shape(&strides);
    return MX_OK;
}

static mx_status apply_mask(const mx_call *call, const mx_tensor *mask) {
    const mx_dropout_attrs *a = call->attrs;
    const mx_tensor *data = &call->in[0];
    const int64_t size = mx_tensor_size(data);
    if (!drops(call) || size == 0) return mx_copy_kernel(call);
    job j = {call, mask->data, scale_of(a), .stored = mx_tensor_stored_shape(data)};
    if (data->layout == MX_PLAIN && a->axes.count == 0) {
        mx_parallel_ranges(size, 1, 64, MX_PICK_REAL(apply_in_order, data->dtype), &j);
        return MX_OK;
    }
    MX_TRY(find_strides(a, data, &j.strides));
    const int64_t width = j.stored.dims[j.stored.rank - 1];
    mx_parallel_ranges(size / width, 2 * width, 1, MX_PICK_REAL(apply_rows, data->dtype), &j);
    return MX_OK;
}

static mx_status dropout_cpu(const mx_call *call) {
    const mx_tensor *mask = &call->out[1];
    if (drops(call))
        mx_parallel_ranges((int64_t)mx_tensor_bytes(mask), 16, 64, MX_PICK_REAL(draw_mask, MX_FLOAT32), call);
    else
        mx_tensor_fill(mask, -1);
    return apply_mask(call, mask);
}

static mx_status backward_cpu(const mx_call *call) { return apply_mask(call, &call->in[1]); }

/* In either direction. Where the mask is in the order of the data, one kernel draws and applies it. */
static mx_status dropout_gpu(const mx_call *call) {
    const mx_dropout_attrs *attrs = call->attrs;
    const bool draws = call->num_out > 1;
    const mx_tensor *data = &call->in[0], *mask = draws ? &call->out[1] : &call->in[1];
    if (!drops(call)) {
        if (draws) MX_TRY(mx_device_fill(mask, call->ctx, -1));
        return mx_copy_kernel(call);
    }
    const bool in_order = data->layout == MX_PLAIN && attrs->axes.count == 0;
    mx_dropout_arguments a = {call->out[0].data,
                              data->data,
                              mask->data,
                              in_order ? mx_tensor_size(data) : 0,
                              (int64_t)mx_tensor_bytes(mask),
                              scale_of(attrs),
                              mx_gpu_draw_of(call),
                              (uint32_t)least_kept(attrs),
                              draws,
                              .takes_vectors = MX_WIDTH(data->dtype, 0, call->out[0].data, data->data) > 1,
                              .rank = data->shape.rank};
    if (in_order || draws)
        MX_TRY(MX_LAUNCH(call, mx_gpu_grid(a.mask_bytes), a, mx_cu_nn_dropout, "in_order", .types = {data->dtype}));
    if (in_order) return MX_OK;
    mx_shape strides, stored = mx_tensor_stored_shape(data);
    MX_TRY(find_strides(attrs, data, &strides));
    memcpy(a.dims, stored.dims, sizeof a.dims);
    memcpy(a.strides, strides.dims, sizeof a.strides);
    a.size = mx_tensor_size(data);
    return MX_LAUNCH(call, mx_gpu_grid(a.size), a, mx_cu_nn_dropout, "apply", .types = {data->dtype});
}

extern const mx_op mx_op_backward_dropout;

static void dropout_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_dropout, g->attrs, g->dy[0], g->num_in == 1 ? g->out[1] : g->in[1]);
}

/* Each member's mask must start on a word. Unless it does so anyway, the operator is applied to whole words of ones,
 * which gives the factors for the data. */
static void dropout_batch(mx_builder *builder, const mx_batching *v, mx_value *out) {
    const mx_dropout_attrs *a = v->attrs;
    mx_shape decisions;
    if (decisions_shape(a, &v->shapes[0], &decisions) != MX_OK) return;
    const int64_t count = mx_shape_size(&decisions), words = mx_ceil_div(count, WORD_BITS);
    if (!a->axes.count && count % WORD_BITS == 0) {
        mx_batch_rows(builder, v, out);
        return;
    }
    mx_dropout_attrs each;
    memcpy(&each, a, sizeof each);
    each.axes = (mx_ints){0};
    mx_value in[2] = {OF(ones_like, mx_b_like(builder, v->in[0], MX_SHAPE(v->size, words * WORD_BITS)))};
    if (v->num_in > 1) in[1] = mx_b_input(builder, v, 1, MX_SHAPE(v->size * words));
    mx_b_call(builder, v, &each, in, out);
    const mx_value factors = MX_APPLY(builder, slice_axis, (&(mx_slice_axis_attrs){1, 0, count}), out[0]);
    out[0] = CHAIN(mx_b_shaped(builder, factors, mx_stacked(v, &decisions)), v->in[0]);
}

#define MASKS                                                                                                     \
    .family = "nn", MX_SCHEMA(mx_dropout_attrs, dropout_schema), .in_place = MX_AT(0), .layout_inputs = MX_AT(0), \
    .layout_outputs = MX_AT(0), .gpu = dropout_gpu, .gpu_dtypes = MX_FLOATS, .batch = dropout_batch,              \
    .grad = dropout_grad

MX_OP(dropout) = {
    .name = "Dropout",
    .doc = "While training, zeroes elements at random and scales the rest by 1 / (1 - p).",
    .flags = MX_OP_RANDOM,
    MASKS,
    .inputs = {"data"},
    .outputs = {"output", "mask"},
    .num_visible = mx_just_one,
    .raw_outputs = MX_AT(1),
    .infer_shape = dropout_shape,
    .infer_dtype = dropout_dtype,
    .cpu = dropout_cpu,
};

MX_OP(backward_dropout) = {
    .name = "_backward_Dropout",
    .doc = "Dropout with a mask that is already drawn.",
    .flags = MX_OP_INTERNAL,
    MASKS,
    .inputs = {"grad", "mask"},
    .raw_inputs = MX_AT(1),
    .infer_shape = mx_infer_same_shape_as_first,
    .cpu = backward_cpu,
};
