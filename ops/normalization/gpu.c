/* The GPU's side of normalize.h and lines.h. */
#include "ops/gpu/teams.h"
#include "ops/normalization/lines.h"

extern const char mx_cu_normalization_sets[], mx_cu_normalization_lines[];

typedef struct plan {
    mx_norm_arguments a;
    mx_kernel kernel;
    bool goes_back;
    size_t bytes;
} plan;

static void lay_out(mx_norm_arguments *a, const mx_norm_attrs *attrs, const mx_tensor *x) {
    const mx_axis_split s = mx_tensor_split(x, attrs->axis);
    const bool by_sample = attrs->kind.scope == MX_PER_INSTANCE || attrs->kind.scope == MX_PER_GROUP;
    a->batches = by_sample ? x->shape.dims[0] : 1;
    a->outer = s.outer / a->batches;
    a->channels = attrs->kind.scope == MX_PER_GROUP ? attrs->num_groups : s.length;
    a->inner = s.length / a->channels * s.inner;
}

static plan plan_sets(const mx_call *call) {
    const mx_norm_attrs attrs = mx_norm_settings(call->op, call->attrs);
    const bool goes_back = call->op == &mx_op_backward_norm, by_channel = attrs.kind.scope == MX_PER_CHANNEL;
    const mx_tensor *in = call->in + goes_back, *statistics = goes_back ? call->in + 4 : call->out + 1;
    plan p = {.a = {.x = in[0].data,
                    .gamma = in[1].data,
                    .beta = in[2].data,
                    .out = call->out[0].data,
                    .mean = statistics[0].data,
                    .spread = statistics[1].data,
                    .eps = attrs.eps,
                    .momentum = attrs.momentum,
                    .kind = attrs.kind.spread,
                    .has_relu = attrs.kind.has_relu,
                    .fixes_gamma = attrs.fix_gamma,
                    .is_frozen = by_channel && (!call->is_train || attrs.use_global_stats)},
              .kernel = {.types = {in[0].dtype, in[1].dtype, statistics[0].dtype}},
              .goes_back = goes_back};
    mx_norm_arguments *a = &p.a;
    lay_out(a, &attrs, in);
    if (goes_back) {
        a->dy = call->in[0].data;
        a->dgamma = call->out[1].data;
        a->dbeta = call->out[2].data;
    } else if (by_channel && (a->is_frozen || !call->is_repeat)) {
        a->running_mean = in[3].data;
        a->running_variance = in[4].data;
    }
    return p;
}

static plan plan_lines(const mx_call *call) {
    const mx_norm_lines l = mx_norm_lines_of(call);
    return (plan){.a = {.x = l.x.data,
                        .dy = l.dy.data,
                        .gamma = l.gamma.data,
                        .beta = l.beta.data,
                        .out = l.out.data,
                        .mean = l.mean.data,
                        .spread = l.spread.data,
                        .dgamma = l.dgamma.data,
                        .dbeta = l.dbeta.data,
                        .batches = 1,
                        .outer = l.split.outer,
                        .channels = l.split.length,
                        .inner = l.split.inner,
                        .eps = l.eps},
                  .kernel = {.types = {l.x.dtype, l.gamma.dtype, l.spread.dtype}, .constants = {[1] = l.is_centered}},
                  .goes_back = l.is_backward};
}

static plan make_plan(const mx_call *call, char *workspace) {
    const bool by_line = mx_norm_is_by_line(call);
    plan p = by_line ? plan_lines(call) : plan_sets(call);
    if (by_line && !p.goes_back) return p;

    mx_norm_arguments *a = &p.a;
    const mx_tensor *in = call->in;
    mx_carver carver = {.base = workspace};
    const size_t size = in->dtype == MX_FLOAT64 ? sizeof(double) : sizeof(float);
    const int64_t sets = a->batches * a->channels, partials = mx_gpu_most_partials(call, sets, mx_tensor_size(in));
    a->sums = mx_carve(&carver, partials, size);
    a->products = mx_carve(&carver, partials, size);
    a->slope = mx_carve(&carver, sets, size);
    a->offset = mx_carve(&carver, sets, size);
    p.bytes = carver.used;
    return p;
}

bool mx_norm_gpu_accepts(const mx_call *call) {
    return mx_tensor_size(&call->in[0]) > 0 && ((const mx_norm_attrs *)call->attrs)->ceiling == 0;
}
size_t mx_norm_gpu_workspace(const mx_call *call) { return make_plan(call, NULL).bytes; }

static mx_status launch(const mx_call *call, plan *p, const char *name, mx_gpu_geometry geometry) {
    p->kernel.name = name;
    return mx_gpu_launch(call->ctx.id, &p->kernel, geometry, &p->a, sizeof p->a);
}

static mx_status launch_groups(const mx_call *call, plan *p, const char *name, int64_t items, int64_t positions) {
    p->a.grouping = mx_gpu_grouping(items, positions);
    return launch(call, p, name, mx_gpu_groups(p->a.grouping));
}

/* The sums come first, since the gradient may take the place of what they read. */
static mx_status run_lines(const mx_call *call, plan *p) {
    mx_norm_arguments *a = &p->a;
    const int width =
        a->inner > 1 ? 1 : MX_WIDTH(p->kernel.types[0], a->channels, a->x, a->dy, a->out, a->gamma, a->beta);
    const int64_t lines = a->outer * a->inner, vectors = a->channels / width;
    p->kernel.source = mx_cu_normalization_lines;
    p->kernel.constants[0] = width;
    if (a->dgamma) {
        a->tiling = mx_gpu_tiling(call, vectors, lines, a->inner == 1, MX_FOLDING_BLOCKS);
        a->parts = a->tiling.parts;
        MX_TRY(launch(call, p, "sum", mx_gpu_tiles(a->tiling)));
        MX_TRY(launch_groups(call, p, "join", a->channels, a->parts));
    }
    return launch_groups(call, p, p->goes_back ? "backward" : "forward", lines, vectors);
}

static mx_status run_sets(const mx_call *call, plan *p) {
    mx_norm_arguments *a = &p->a;
    const bool side_by_side = a->inner == 1;
    const int width =
        MX_WIDTH(p->kernel.types[0], side_by_side ? a->channels : a->inner, a->x, a->dy, a->out, a->beta, a->mean);
    const int64_t sets = a->batches * a->channels, items = side_by_side ? sets / width : sets;
    const int64_t positions = side_by_side ? a->outer : a->outer * a->inner / width;
    p->kernel.source = mx_cu_normalization_sets;
    p->kernel.constants[0] = width;
    p->kernel.constants[1] = side_by_side;
    p->kernel.constants[2] = p->goes_back;
    if (p->goes_back || !a->is_frozen) {
        a->tiling = mx_gpu_tiling(call, items, positions, side_by_side, MX_FOLDING_BLOCKS);
        a->parts = a->tiling.parts;
        MX_TRY(launch(call, p, "sum", mx_gpu_tiles(a->tiling)));
    }
    MX_TRY(launch_groups(call, p, "join", p->goes_back ? a->channels : sets, a->parts));
    a->tiling = mx_gpu_tiling(call, items, positions, side_by_side, 2 * MX_FOLDING_BLOCKS);
    return launch(call, p, "apply", mx_gpu_tiles(a->tiling));
}

mx_status mx_norm_gpu(const mx_call *call) {
    plan p = make_plan(call, call->workspace);
    return mx_norm_is_by_line(call) ? run_lines(call, &p) : run_sets(call, &p);
}
