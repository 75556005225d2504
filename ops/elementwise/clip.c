#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

extern const mx_op mx_op_backward_clip;

static const mx_attr clip_schema[] = {
    {MX_FIELD(mx_clip_attrs, a_min, NUMBER), .doc = "The lowest value."},
    {MX_FIELD(mx_clip_attrs, a_max, NUMBER), .doc = "The highest value."},
    {0},
};

#define MX_TEMPLATE "ops/elementwise/clip_cpu.inc"
#include "ops/cpu/each_number.h"

static mx_status clip_cpu(const mx_call *call) {
    mx_parallel_ranges(mx_tensor_size(&call->out[0]), 1, 64, MX_PICK_NUMBER(clip_range, call->out[0].dtype), call);
    return MX_OK;
}

static mx_status clip_gpu(const mx_call *call) {
    const mx_clip_attrs *a = call->attrs;
    const char *forward = "out[0] = in[0] > number[1] ? number[1] : in[0] < number[0] ? number[0] : in[0]";
    const char *backward = "out[0] = in[1] > number[1] || in[1] < number[0] ? 0 : in[0]";
    return MX_MAP_CALL(call, call->num_in == 1 ? forward : backward, a->a_min, a->a_max);
}

static void clip_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_clip, g->attrs, g->dy[0], g->in[g->num_in - 1]);
}

#define CLIPS                                                                                             \
    .family = "elementwise", MX_SCHEMA(mx_clip_attrs, clip_schema), MX_ELEMENTWISE, .dtypes = MX_NUMBERS, \
    .independent_axes = mx_axes_of_first, .cpu = clip_cpu, .gpu_dtypes = MX_ALL_DTYPES, .gpu = clip_gpu,  \
    .grad = clip_grad

MX_OP(clip) = {
    .name = "clip",
    .aliases = {"_sparse_clip"},
    .doc = "Limits each element to a range. The gradient passes at the bounds.",
    .inputs = {"data"},
    CLIPS,
};

MX_OP(backward_clip) = {
    .name = "_backward_clip",
    .doc = "The gradient where the data was within the range, and 0 elsewhere.",
    .flags = MX_OP_INTERNAL,
    .inputs = {"grad", "data"},
    CLIPS,
};
