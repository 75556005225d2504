#include "ops/mkldnn/ranged.h"

#include "ops/cpu/affine.h"

mx_value mx_ranged_magnitude(const mx_parts *p, mx_ranged x) {
    return PART2(PART1(x.min, "abs"), PART1(x.max, "abs"), "broadcast_maximum");
}

mx_value mx_ranged_scale(const mx_parts *p, mx_ranged x, mx_dtype dtype, mx_steps steps) {
    /* While only shapes are inferred, every value is float32. */
    if (dtype != MX_FLOAT32 && dtype != MX_INT32 && !mx_is_byte(dtype))
        REFUSE("expected integers in uint8, int8 or int32, got %s", mx_dtype_name(dtype));
    const char *whole = dtype == MX_UINT8 ? "255" : dtype == MX_INT8 ? "127" : "2147483647";
    return PART1(mx_ranged_magnitude(p, x), "_div_scalar scalar=%s%s", whole, steps == MX_HALF_STEP_MORE ? ".5" : "");
}

mx_value mx_ranged_zero(const mx_parts *p, mx_dtype dtype) { return mx_np_constant(p, mx_number_of_integer(0), dtype); }

mx_value mx_ranged_reals(const mx_parts *p, mx_ranged x, mx_steps steps) {
    const mx_dtype dtype = DTYPE(x.integers);
    return PART3(x.integers, mx_ranged_scale(p, x, dtype, dtype == MX_INT32 ? MX_WHOLE_STEPS : steps),
                 mx_ranged_zero(p, dtype), "_contrib_dequantize_linear");
}

mx_ranged mx_ranged_of(const mx_parts *p, mx_value reals, mx_ranged range, mx_dtype dtype, mx_steps steps) {
    range.integers = PART3(reals, mx_ranged_scale(p, range, dtype, dtype == MX_INT32 ? MX_WHOLE_STEPS : steps),
                           mx_ranged_zero(p, dtype), "_contrib_quantize_linear");
    return range;
}

mx_ranged mx_range_around_zero(const mx_parts *p, mx_value magnitude) {
    return (mx_ranged){.min = PART1(magnitude, "negative"), .max = magnitude};
}

static mx_value bound(const mx_parts *p, double value) {
    return mx_np_vector(p, mx_np_constant(p, mx_number_of_real(value), MX_FLOAT32));
}

static mx_value extreme(const mx_parts *p, const char *reduction, mx_value x) {
    return mx_np_vector(p, mx_np_reduce(p, reduction, x, MX_AT(RANK(x)) - 1, false));
}

mx_ranged mx_range_for(const mx_parts *p, mx_value reals, mx_calibration range) {
    if (!mx_is_calibrated(range)) return (mx_ranged){.min = extreme(p, "min", reals), .max = extreme(p, "max", reals)};
    return (mx_ranged){.min = bound(p, range.min_calib_range), .max = bound(p, range.max_calib_range)};
}

void mx_ranged_output_product(const mx_parts *p, mx_value reals, mx_ranged a, mx_ranged b) {
    const mx_value step = PART2(mx_ranged_scale(p, a, DTYPE(a.integers), MX_WHOLE_STEPS),
                                mx_ranged_scale(p, b, DTYPE(b.integers), MX_WHOLE_STEPS), "broadcast_mul");
    const mx_ranged range = mx_range_around_zero(p, PART1(step, "_mul_scalar scalar=%d", INT32_MAX));
    mx_ranged_output(p, mx_ranged_of(p, reals, range, MX_INT32, MX_WHOLE_STEPS));
}

mx_status mx_ranged_dtypes(const mx_types *t, int first_range, mx_dtype output) {
    for (int i = first_range; i < t->num_in; i++) MX_TRY(mx_expect_input_dtype(t, i, MX_FLOAT32));
    for (int i = 1; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, MX_FLOAT32));
    return mx_expect_output_dtype(t, 0, output);
}

mx_status mx_infer_with_vectors(const mx_shapes *s, int first, int64_t length) {
    for (int i = first; i < s->num_in; i++)
        if (!mx_shape_is_known(&s->in[i])) MX_TRY(mx_expect_input(s, i, MX_SHAPE(length)));
    return mx_infer_composite_shape(s);
}
