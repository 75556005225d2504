/* The affine int8 kernels, against plain sums. instructions_spec.lua runs this with each set of instructions. Scales
 * are powers of 2 and biases are whole, so results must be exact. */
#include <stdlib.h>

#include "check.h"
#include "ops/cpu/affine.h"

static uint64_t state = 1;

static int64_t between(int64_t low, int64_t high) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(state >> 33) % (high - low + 1);
}

static int32_t value_of(mx_dtype dtype, uint8_t byte) { return dtype == MX_INT8 ? (int8_t)byte : byte; }

static mx_affine draw_form(int exponent) {
    const mx_dtype dtype = between(0, 2) ? MX_UINT8 : MX_INT8;
    return (mx_affine){dtype, ldexpf(1, exponent), value_of(dtype, (uint8_t)between(0, 255))};
}

/* Each is an allocation of its exact size, so that the sanitizer sees a read past it. */
static uint8_t *draw_bytes(int64_t count, int low, int high) {
    uint8_t *bytes = malloc(count);
    for (int64_t i = 0; i < count; i++) bytes[i] = (uint8_t)between(low, high);
    return bytes;
}

static float *draw_floats(int64_t count, int low, int high) {
    float *floats = malloc(count * sizeof *floats);
    for (int64_t i = 0; i < count; i++) floats[i] = (float)between(low, high);
    return floats;
}

static double real_of(mx_affine form, const void *data, int64_t at) {
    if (form.dtype == MX_FLOAT32) return ((const float *)data)[at];
    return (value_of(form.dtype, ((const uint8_t *)data)[at]) - form.zero_point) * (double)form.scale;
}

static uint8_t byte_of(mx_affine form, double real) {
    const double least = form.dtype == MX_INT8 ? -128 : 0;
    return (uint8_t)(int)fmin(fmax(nearbyint(real / form.scale) + form.zero_point, least), least + 255);
}

static void halve(int64_t count, void *out, const void *in, const void *unused) {
    for (int64_t i = 0; i < count; i++) ((float *)out)[i] = ((const float *)in)[i] / 2;
}

static double sum_at(const mx_affine_conv *c, const mx_affine_weights *w, int64_t pixel, int64_t filter) {
    const mx_conv *conv = &c->conv;
    const mx_filter_layout layout = mx_conv_filter_layout(conv);
    const int64_t channels = conv->in_channels / conv->groups, group = filter / (conv->out_channels / conv->groups);
    const mx_affine form = {w->dtype, c->w_scales[c->has_one_w_scale ? 0 : filter],
                            value_of(w->dtype, w->zero_points[w->has_one_zero_point ? 0 : filter])};
    double sum = 0;
    for (int64_t tap = 0; tap < mx_conv_taps(conv); tap++) {
        int64_t source = 0, ld = 1, out = pixel, t = tap;
        bool is_inside = true;
        for (const mx_conv_axis *a = conv->axes + MX_CONV_AXES; a-- > conv->axes; ld *= a->in) {
            const int64_t at = out % a->out * a->stride - a->pad + t % a->kernel * a->dilate;
            is_inside &= at >= 0 && at < a->in;
            source += at * ld, out /= a->out, t /= a->kernel;
        }
        for (int64_t k = 0; is_inside && k < channels; k++)
            sum += real_of(c->x, conv->x, (source + out * ld) * conv->in_channels + group * channels + k) *
                   real_of(form, w->values, filter * layout.result + tap * layout.tap + k * layout.source);
    }
    return sum;
}

static void compare(const mx_affine_conv *c, const mx_affine_weights *w) {
    const mx_epilogue *e = &c->conv.epilogue;
    const int64_t filters = c->conv.out_channels;
    for (int64_t i = 0; i < mx_conv_out_pixels(&c->conv) * filters; i++) {
        float v = (float)sum_at(c, w, i / filters, i % filters) + (e->bias ? ((const float *)e->bias)[i % filters] : 0);
        if (mx_is_byte(c->rounded.dtype)) v = (float)real_of(c->rounded, &(uint8_t){byte_of(c->rounded, v)}, 0);
        if (e->residual) v += (float)real_of(c->residual, e->residual, i);
        if (e->relu) v = fminf(fmaxf(v, 0), e->ceiling != 0 ? e->ceiling : INFINITY);
        if (e->activation) v /= 2;
        if (c->y.dtype == MX_FLOAT32) {
            CHECK_NEAR(((const float *)c->conv.y)[i], v, 0);
        } else {
            const uint8_t byte = byte_of(c->y, v);
            CHECK_EQUAL(((const uint8_t *)c->conv.y)[i], c->table ? c->table[byte] : byte);
        }
    }
}

static void run(mx_affine_conv c, const mx_affine_weights *w) {
    CHECK_OK(mx_set_num_threads((int)between(1, 4)));
    char *scratch = malloc(mx_affine_pack_workspace(&c.conv) + 1), *workspace = malloc(mx_affine_workspace(&c.conv));
    c.conv.w = malloc(mx_affine_packed_bytes(&c.conv));
    c.conv.y = malloc(mx_conv_out_pixels(&c.conv) * c.conv.out_channels * mx_dtype_size(c.y.dtype));
    mx_affine_pack(&c.conv, w, c.conv.w, scratch);
    mx_affine_run(&c, workspace);
    compare(&c, w);
    free(scratch), free(workspace), free(c.conv.w), free(c.conv.y);
}

/* The weights have any reach, so that AVX2 meets every span, with and without outliers. */
static void check(mx_conv conv) {
    const int64_t filters = conv.out_channels, results = mx_conv_out_pixels(&conv) * filters;
    const int reach = (1 << between(3, 7)) + (int)between(-1, 4), middle = between(0, 2) ? 0 : 128;
    const int spread = between(0, 2) ? 0 : 100;
    uint8_t *values = draw_bytes(mx_conv_weight_size(&conv), middle - reach, middle + reach);
    uint8_t *zero_points = draw_bytes(filters, middle - spread, middle + spread), *table = draw_bytes(256, 0, 255);
    float *scales = draw_floats(filters, 1, 2), *bias = draw_floats(filters, -20, 20);
    mx_affine_conv c = {conv,
                        draw_form(-8),
                        between(0, 2) ? MX_AFFINE_FLOATS : draw_form(1),
                        between(0, 2) ? draw_form(-1) : MX_AFFINE_FLOATS,
                        between(0, 1) ? draw_form((int)between(-1, 2)) : MX_AFFINE_FLOATS,
                        scales,
                        .has_one_w_scale = between(0, 1)};
    void *residual = mx_is_byte(c.residual.dtype) ? (void *)draw_bytes(results, 0, 255) : draw_floats(results, -9, 9);
    c.table = mx_is_byte(c.y.dtype) && between(0, 2) == 0 ? table : NULL;
    c.conv.x = draw_bytes(mx_conv_in_pixels(&conv) * conv.in_channels, 0, 255);
    c.conv.epilogue = (mx_epilogue){between(0, 3) ? bias : NULL, between(0, 1) ? residual : NULL, between(0, 2) == 0,
                                    6.F * (float)between(0, 1), between(0, 4) ? NULL : halve};
    run(c, &(mx_affine_weights){values, zero_points, middle ? MX_UINT8 : MX_INT8, between(0, 1)});
    free(values), free(zero_points), free(table), free(scales), free(bias), free(residual), free(c.conv.x);
}

static mx_conv dense(int64_t rows, int64_t columns, int64_t depth) {
    const mx_conv_axis none = {1, 1, 1, 1, 1, 0};
    return (mx_conv){.batch = rows, .groups = 1, depth, columns, {none, none, none}};
}

static mx_conv draw_conv(int64_t groups, int64_t channels, int64_t filters, int64_t longest) {
    mx_conv conv = dense(between(1, 2), groups * filters, groups * channels);
    conv.groups = groups;
    conv.weights_last = between(0, 1);
    const int64_t first = between(0, MX_CONV_AXES - 1);
    for (mx_conv_axis *a = conv.axes + first; a < conv.axes + MX_CONV_AXES; a++) {
        *a = (mx_conv_axis){.kernel = between(1, 3), between(1, 2), between(0, 3) ? 1 : 2, between(0, 2)};
        const int64_t reach = (a->kernel - 1) * a->dilate + 1;
        a->in = mx_max(between(1, first ? longest : 3), reach - 2 * a->pad);
        a->out = (a->in + 2 * a->pad - reach) / a->stride + 1;
    }
    return conv;
}

/* No tile is taller than 32, wider than 64 or deeper than 64. */
TEST(products_are_exact_at_every_size_modulo_a_tile) {
    for (int64_t size = 1; size <= 65; size++) {
        check(dense(size, between(1, 20), between(1, 70)));
        check(dense(between(1, 8), size, between(1, 70)));
        check(dense(between(1, 8), between(1, 20), 48 + size));
    }
    check(dense(410, 40, 64));
    check(dense(9, 150, 500));
}

TEST(products_do_not_saturate) {
    static const int ends[] = {-128, -64, -32, -16, 16, 17, 32, 33, 64, 65, 127};
    for (int i = 0; i < MX_COUNT(ends); i++) {
        mx_affine_conv c = {dense(5, 17, 260), {MX_UINT8, 1, 0},  MX_AFFINE_FLOATS,       MX_AFFINE_FLOATS,
                            MX_AFFINE_FLOATS,  &(const float){1}, .has_one_w_scale = true};
        uint8_t *values = draw_bytes(mx_conv_weight_size(&c.conv), ends[i], ends[i]);
        c.conv.x = draw_bytes(c.conv.batch * c.conv.in_channels, 255, 255);
        run(c, &(mx_affine_weights){values, &(uint8_t){0}, MX_INT8, true});
        free(values), free(c.conv.x);
    }
}

TEST(convolutions_are_exact_with_any_windows_and_groups) {
    for (int i = 0; i < 40; i++) check(draw_conv(1, between(1, 20), between(1, 20), 5));
    for (int i = 0; i < 30; i++) check(draw_conv(between(2, 6), between(1, 9), between(1, 9), 4));
}

TEST(depthwise_convolutions_are_exact) {
    for (int64_t channels = 2; channels <= 35; channels++) check(draw_conv(channels, 1, 1, 6));
    for (int i = 0; i < 4; i++) check(draw_conv(18, 1, 1, 40));
}

TEST(runs_of_any_length_are_converted_looked_up_and_compared) {
    const mx_byte_loops *loops = mx_byte_loops_for_cpu();
    for (int64_t count = 1; count <= 130; count++) {
        const mx_affine form = draw_form(1);
        float *reals = draw_floats(count, -600, 600), *back = draw_floats(count, 0, 0), range[2] = {0, 0},
              ends[2] = {0, 0};
        uint8_t *bytes = draw_bytes(count, 0, 0), *other = draw_bytes(count, 0, 255), *table = draw_bytes(256, 0, 255);
        uint8_t *found = draw_bytes(count, 0, 0), *best = draw_bytes(count, 0, 0);
        loops->quantize(bytes, reals, count, form);
        loops->dequantize(back, other, count, form);
        loops->look_up(found, other, count, table);
        loops->maximum(best, (const uint8_t *[]){bytes, other}, 2, count, mx_affine_flip(form.dtype));
        loops->widen_range(range, reals, count);
        for (int64_t i = 0; i < count; i++) {
            CHECK_EQUAL(bytes[i], byte_of(form, reals[i]));
            CHECK_NEAR(back[i], real_of(form, other, i), 0);
            CHECK_EQUAL(found[i], table[other[i]]);
            CHECK_NEAR(real_of(form, best, i), fmax(real_of(form, bytes, i), back[i]), 0);
            ends[0] = fminf(ends[0], reals[i]), ends[1] = fmaxf(ends[1], reals[i]);
        }
        CHECK(range[0] == ends[0] && range[1] == ends[1]);
        reals[between(0, count - 1)] = NAN;
        loops->widen_range(range, reals, count);
        CHECK(isnan(range[0]));
        free(reals), free(back), free(bytes), free(other), free(table), free(found), free(best);
    }
}
