/* Turns a call's scales and zero points into the numbers that the epilogue applies, and hands it to a method. They are
 * found anew at each call, so a scale may change with the data. */
#include <math.h>

#include "ops/cpu/affine_methods.h"

typedef struct filter_terms {
    int32_t *offsets;
    float *gains, *biases;
} filter_terms;

static filter_terms carve_terms(const mx_conv *conv, mx_carver *carver) {
    const int64_t padded = conv->out_channels + MX_AFFINE_LANES;
    filter_terms terms;
    terms.offsets = mx_carve(carver, padded, sizeof(int32_t));
    terms.gains = mx_carve(carver, padded, sizeof(float));
    terms.biases = mx_carve(carver, padded, sizeof(float));
    return terms;
}

static void find_terms(const mx_affine_conv *c, const mx_affine_packed *w, float unit, filter_terms terms) {
    const int64_t filters = c->conv.out_channels, step = !c->has_one_w_scale;
    const int32_t zero = c->x.zero_point + mx_affine_flip(c->x.dtype);
    const float *bias = c->conv.epilogue.bias, scale = c->x.scale;
    MX_SIMD
    for (int64_t j = 0; j < filters; j++) terms.offsets[j] = -zero * w->totals[j];
    for (int64_t j = 0; j < filters; j++) terms.gains[j] = scale * c->w_scales[j * step] / unit;
    for (int64_t j = 0; j < filters; j++) terms.biases[j] = bias ? bias[j] / unit : 0;
    for (int64_t j = filters; j < filters + MX_AFFINE_LANES; j++) {
        terms.offsets[j] = 0;
        terms.gains[j] = terms.biases[j] = 0;
    }
}

/* What a tensor can hold, in multiples of its scale. */
static void set_limits(float range[2], mx_affine form) {
    const float least = form.dtype == MX_INT32 ? -0x1p31F : -(float)mx_affine_flip(form.dtype);
    range[0] = form.dtype == MX_FLOAT32 ? -INFINITY : least - (float)form.zero_point;
    range[1] = form.dtype == MX_FLOAT32 ? INFINITY : range[0] + (form.dtype == MX_INT32 ? 0x1p32F : 255);
}

static mx_affine_stage stage_making(mx_affine y) {
    mx_affine_stage stage = {mx_is_byte(y.dtype) ? MX_STEP_MAKES_BYTES : 0, .gain = 1 / y.scale,
                             .y_zero = y.zero_point};
    set_limits(stage.clip, y);
    return stage;
}

/* Up to the activation, whose input is `y`. */
static mx_affine_stage first_stage(const mx_affine_conv *c, const mx_affine_packed *w, mx_affine y) {
    const mx_epilogue *e = &c->conv.epilogue;
    mx_affine_stage stage = stage_making(y);
    stage.steps |= MX_STEP_SCALES | (w->kernel ? MX_STEP_INTEGERS : 0) | (*w->has_zero_points ? MX_STEP_ROW_SUMS : 0);
    if (c->rounded.dtype != MX_FLOAT32) {
        stage.steps |= MX_STEP_ROUNDS;
        stage.gain = c->rounded.scale / y.scale;
        set_limits(stage.rounded, c->rounded);
    }
    if (e->residual) {
        stage.steps |= mx_is_byte(c->residual.dtype) ? MX_STEP_ADDS_BYTES : MX_STEP_ADDS_FLOATS;
        stage.residual_gain = c->residual.scale / y.scale;
        stage.residual_flip = mx_affine_flip(c->residual.dtype);
        stage.residual_zero = c->residual.zero_point + stage.residual_flip;
    }
    if (e->relu) {
        const float ceiling = (e->ceiling != 0 ? e->ceiling : INFINITY) / y.scale; /* A scale may be negative. */
        stage.clip[0] = fmaxf(stage.clip[0], fminf(0, ceiling));
        stage.clip[1] = fminf(stage.clip[1], fmaxf(0, ceiling));
    }
    return stage;
}

size_t mx_affine_workspace(const mx_conv *conv) {
    const mx_affine_packed w = mx_affine_packed_of(conv, &(mx_carver){0});
    mx_carver carver = {0};
    carve_terms(conv, &carver);
    (w.kernel ? mx_affine_multiply : mx_affine_depthwise)(conv, &w, NULL, &carver);
    return carver.used;
}

void mx_affine_run(const mx_affine_conv *c, char *workspace) {
    const mx_affine_packed w = mx_affine_packed_of(&c->conv, &(mx_carver){.base = c->conv.w});
    const mx_affine early = c->conv.epilogue.activation ? MX_AFFINE_FLOATS : c->y;
    mx_carver carver = {.base = workspace};
    const filter_terms terms = carve_terms(&c->conv, &carver);
    find_terms(c, &w, c->rounded.dtype != MX_FLOAT32 ? c->rounded.scale : early.scale, terms);
    const mx_affine_epilogue e = {
        c, terms.offsets, w.zero_points, terms.gains, terms.biases, first_stage(c, &w, early), stage_making(c->y)};
    (w.kernel ? mx_affine_multiply : mx_affine_depthwise)(&c->conv, &w, &e, &carver);
}
