#include "ops/normalization/kernel.h"

#include "ndarray/core/scalar.h"
#include "ops/normalization/lines.h"

enum { MAX_PARTS = 64, PART_WORK = 16384, PART_ROWS = 16 };

/* The operands of either direction, and the scratch memory that goes with them. */
typedef struct plan {
    mx_norm_attrs a;
    mx_norm_job job;
    const mx_tensor *x, *gamma, *beta, *mean, *spread;
    mx_dtype dtype; /* Of the arithmetic. */
    bool is_frozen; /* The statistics are given, and do not depend on the data. */
    int64_t sets;
    mx_axis_split split;
    size_t bytes;
} plan;

static void lay_out(plan *p) {
    const mx_axis_split s = p->split;
    const int64_t samples = p->x->shape.dims[0], groups = p->a.num_groups;
    mx_norm_job *j = &p->job;
    switch (p->a.kind.scope) {
    case MX_PER_CHANNEL: *j = (mx_norm_job){1, s.outer, s.length, .inner = s.inner}; break;
    case MX_PER_INSTANCE: *j = (mx_norm_job){samples, s.outer / mx_max(samples, 1), s.length, .inner = s.inner}; break;
    default: *j = (mx_norm_job){samples, 1, groups, .inner = s.length / groups * s.inner}; break;
    }
    const int64_t worthwhile = mx_min(mx_tensor_size(p->x) / PART_WORK, MAX_PARTS) / mx_max(j->batches, 1);
    j->parts = mx_max(1, mx_min(worthwhile, j->outer / PART_ROWS));
    p->sets = j->batches * j->channels;
}

static plan make_plan(const mx_call *call, char *workspace) {
    const bool backward = call->op == &mx_op_backward_norm;
    const mx_tensor *in = call->in + backward, *statistics = backward ? call->in + 4 : call->out + 1;
    plan p = {mx_norm_settings(call->op, call->attrs),
              .x = in,
              .gamma = in + 1,
              .beta = in + 2,
              .mean = statistics,
              .spread = statistics + 1,
              .dtype = in->dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32};
    p.is_frozen = p.a.kind.scope == MX_PER_CHANNEL && (!call->is_train || p.a.use_global_stats);
    p.split = mx_tensor_split(in, p.a.axis);
    lay_out(&p);

    mx_norm_job *j = &p.job;
    j->is_bfloat16 = in->dtype == MX_BFLOAT16;
    j->has_relu = p.a.kind.has_relu;
    j->ceiling = p.a.ceiling;
    j->eps = p.a.eps;
    j->x = in->data;
    j->dy = backward ? call->in[0].data : NULL;
    j->out = call->out[0].data;

    mx_carver carver = {.base = workspace};
    j->center = mx_carve(&carver, p.sets, mx_dtype_size(p.dtype));
    j->scale = mx_carve(&carver, p.sets, mx_dtype_size(p.dtype));
    j->shift = mx_carve(&carver, p.sets, mx_dtype_size(p.dtype));
    j->slope = mx_carve(&carver, p.sets, mx_dtype_size(p.dtype));
    j->offset = mx_carve(&carver, p.sets, mx_dtype_size(p.dtype));
    j->sums = mx_carve(&carver, j->parts * p.sets, sizeof(double));
    j->products = mx_carve(&carver, j->parts * p.sets, sizeof(double));
    p.bytes = carver.used;
    return p;
}

size_t mx_norm_workspace(const mx_call *call) {
    return mx_norm_is_by_line(call) ? mx_norm_lines_workspace(call) : make_plan(call, NULL).bytes;
}

/* Elements of the small arrays, in whichever of the kernel's dtypes they come. */
static inline double get(const void *data, mx_dtype dtype, int64_t i) {
    if (dtype == MX_BFLOAT16) return mx_from_bfloat16(((const uint16_t *)data)[i]);
    return dtype == MX_FLOAT32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static inline void put(void *data, mx_dtype dtype, int64_t i, double value) {
    if (dtype == MX_BFLOAT16)
        ((uint16_t *)data)[i] = mx_to_bfloat16((float)value);
    else if (dtype == MX_FLOAT32)
        ((float *)data)[i] = (float)value;
    else
        ((double *)data)[i] = value;
}

#define GET(tensor, i) get((tensor)->data, (tensor)->dtype, i)
#define PUT(tensor, i, value) put((tensor)->data, (tensor)->dtype, i, value)

static double spread_of(const plan *p, double variance) {
    if (p->a.kind.spread == MX_VARIANCE) return variance;
    return p->a.kind.spread == MX_STD ? sqrt(variance + p->a.eps) : 1 / sqrt(variance + p->a.eps);
}

static double inverse_std(const plan *p, int64_t set) {
    const double spread = GET(p->spread, set);
    if (p->a.kind.spread == MX_INVERSE_STD) return spread;
    return 1 / (p->a.kind.spread == MX_STD ? spread : sqrt(spread + p->a.eps));
}

/* From the saved statistics in both directions, so that backward finds the relu where forward did. */
static void set_coefficients(const plan *p) {
    const mx_norm_job *j = &p->job;
    for (int64_t set = 0; set < p->sets; set++) {
        const int64_t channel = set % j->channels;
        put(j->center, p->dtype, set, GET(p->mean, set));
        put(j->scale, p->dtype, set, inverse_std(p, set) * (p->a.fix_gamma ? 1 : GET(p->gamma, channel)));
        put(j->shift, p->dtype, set, GET(p->beta, channel));
    }
}

/* One pass, centered on each set's first element. `running` is the running mean and variance, or NULL. */
static void measure(const plan *p, const mx_tensor *running) {
    const mx_norm_job *j = &p->job;
    const int64_t count = j->outer * j->inner;
    for (int64_t set = 0; set < p->sets; set++) {
        const int64_t first = (set / j->channels * j->outer * j->channels + set % j->channels) * j->inner;
        put(j->center, p->dtype, set, count ? GET(p->x, first) : 0);
    }
    mx_norm_passes_for(p->dtype)->sum(j);
    for (int64_t set = 0; set < p->sets; set++) {
        const double found[] = {get(j->center, p->dtype, set) + j->sums[set] / (double)count,
                                mx_norm_variance(j->sums[set], j->products[set], count)};
        PUT(p->mean, set, found[0]);
        PUT(p->spread, set, spread_of(p, found[1]));
        for (int i = 0; running && count && i < 2; i++)
            PUT(&running[i], set, GET(&running[i], set) * p->a.momentum + found[i] * (1 - p->a.momentum));
    }
}

mx_status mx_norm_cpu(const mx_call *call) {
    if (mx_norm_is_by_line(call)) return mx_norm_lines_cpu(call);
    const plan p = make_plan(call, call->workspace);
    const mx_tensor *running = call->in + 3;
    if (!p.is_frozen) measure(&p, p.a.kind.scope == MX_PER_CHANNEL && !call->is_repeat ? running : NULL);
    for (int64_t set = 0; p.is_frozen && set < p.sets; set++) {
        PUT(p.mean, set, GET(&running[0], set));
        PUT(p.spread, set, spread_of(&p, GET(&running[1], set)));
    }
    set_coefficients(&p);
    mx_norm_passes_for(p.dtype)->apply(&p.job);
    return MX_OK;
}

/* Turns the backward sums into the last two coefficients, and into the gradients of gamma and beta. */
static void use_sums(const plan *p, const mx_tensor *dgamma, const mx_tensor *dbeta) {
    const mx_norm_job *j = &p->job;
    for (int64_t channel = 0; channel < j->channels; channel++) {
        double gamma_total = 0, beta_total = 0;
        for (int64_t set = channel; set < p->sets; set += j->channels) {
            const double inverse = inverse_std(p, set), overlap = j->products[set] * inverse;
            const double share = -get(j->scale, p->dtype, set) / (double)(j->outer * j->inner);
            put(j->slope, p->dtype, set, p->is_frozen ? 0 : share * overlap * inverse);
            put(j->offset, p->dtype, set, p->is_frozen ? 0 : share * j->sums[set]);
            gamma_total += overlap;
            beta_total += j->sums[set];
        }
        PUT(dgamma, channel, p->a.fix_gamma ? 0 : gamma_total);
        PUT(dbeta, channel, beta_total);
    }
}

mx_status mx_norm_backward_cpu(const mx_call *call) {
    if (mx_norm_is_by_line(call)) return mx_norm_lines_cpu(call);
    const plan p = make_plan(call, call->workspace);
    const mx_tensor *dgamma = &call->out[1], *dbeta = &call->out[2];
    if (mx_tensor_size(p.x) == 0) {
        mx_tensor_fill(dgamma, 0);
        mx_tensor_fill(dbeta, 0);
    } else {
        set_coefficients(&p);
        mx_norm_passes_for(p.dtype)->sum(&p.job);
        use_sums(&p, dgamma, dbeta);
        mx_norm_passes_for(p.dtype)->apply(&p.job);
    }
    return MX_OK;
}
