/* Into ranged tensors and out of them. */
#include "ops/cpu/affine.h"
#include "ops/mkldnn/ranged.h"

static mx_status converted_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    return mx_infer_with_vectors(s, 1, 1);
}

typedef struct quantize_attrs {
    enum { AUTOMATIC, SIGNED, UNSIGNED, WIDE } out_type;
    mx_calibration range;
} quantize_attrs;

#define OUT_TYPE(its_preset)                                                                                       \
    {                                                                                                              \
        MX_FIELD(quantize_attrs, out_type, CHOICE), MX_CHOICES("auto", "int8", "uint8", "int32"),                  \
            .preset = (its_preset), .doc = "auto is uint8 if the calibrated range has no negatives, or else int8." \
    }

static const mx_attr quantize_schema[] = {OUT_TYPE("uint8"), {0}};
static const mx_attr calibrated_schema[] = {OUT_TYPE("int8"), CALIBRATION(quantize_attrs), {0}};

static mx_dtype out_dtype(const mx_op *op, const quantize_attrs *a) {
    const bool is_positive =
        op->schema == calibrated_schema && mx_is_calibrated(a->range) && a->range.min_calib_range >= 0;
    if (a->out_type == WIDE) return MX_INT32;
    return a->out_type == UNSIGNED || (a->out_type == AUTOMATIC && is_positive) ? MX_UINT8 : MX_INT8;
}

/* A signed range is reported as symmetric. */
static void give_quantized(const mx_parts *p, mx_value reals, mx_ranged range, mx_steps steps) {
    const mx_dtype dtype = out_dtype(p->op, p->attrs);
    if (dtype != MX_UINT8) range = mx_range_around_zero(p, mx_ranged_magnitude(p, range));
    mx_ranged_output(p, mx_ranged_of(p, reals, range, dtype, steps));
}

static mx_status quantize_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 1, out_dtype(t->op, t->attrs)); }

static void quantize(const mx_parts *p) {
    give_quantized(p, CAST(p->in[0], MX_FLOAT32), mx_ranged_input(p, 0, 1), MX_WHOLE_STEPS);
}

RANGED(quantize, "_contrib_quantize", "Rounds reals to integers within a given range.",
       .aliases = {"_npx_contrib_quantize"}, MX_SCHEMA(quantize_attrs, quantize_schema),
       .inputs = {"data", "min_range", "max_range"}, RANGED_OUTPUTS, .infer_dtype = quantize_dtype,
       .infer_shape = converted_shape, MX_COMPOSITE(quantize));

static mx_status quantize_v2_dtype(const mx_types *t) {
    if (t->in[0] == MX_DTYPE_UNKNOWN) return mx_ranged_dtypes(t, 1, MX_DTYPE_UNKNOWN);
    return mx_is_byte(t->in[0]) ? mx_ranged_dtypes(t, 1, t->in[0]) : quantize_dtype(t);
}

static void quantize_v2(const mx_parts *p) {
    const mx_value data = p->in[0];
    mx_calibration range = ((const quantize_attrs *)p->attrs)->range;
    if (!mx_is_byte(DTYPE(data))) {
        const mx_value reals = CAST(data, MX_FLOAT32);
        give_quantized(p, reals, mx_range_for(p, reals, range), MX_HALF_STEP_MORE);
        return;
    }
    if (!mx_is_calibrated(range))
        range = DTYPE(data) == MX_UINT8 ? (mx_calibration){0, 255} : (mx_calibration){-127, 127};
    mx_ranged_output(p, mx_range_for(p, data, range));
    p->out[0] = data;
}

RANGED(quantize_v2, "_contrib_quantize_v2",
       "Rounds reals to integers within a calibrated range, or their own. Bytes pass.",
       .aliases = {"_npx_contrib_quantize_v2"}, MX_SCHEMA(quantize_attrs, calibrated_schema), .inputs = {"data"},
       RANGED_OUTPUTS, .infer_dtype = quantize_v2_dtype, .infer_shape = converted_shape, MX_COMPOSITE(quantize_v2));

static void requantize(const mx_parts *p) {
    const mx_value reals = mx_ranged_reals(p, mx_ranged_input(p, 0, 1), MX_WHOLE_STEPS);
    give_quantized(p, reals, mx_range_for(p, reals, ((const quantize_attrs *)p->attrs)->range), MX_WHOLE_STEPS);
}

RANGED(requantize, "_contrib_requantize", "Rounds int32 to 8 bits, within a calibrated range or the data's own.",
       .aliases = {"_npx_requantize"}, MX_SCHEMA(quantize_attrs, calibrated_schema),
       .inputs = {"data", "min_range", "max_range"}, RANGED_OUTPUTS, .infer_dtype = quantize_dtype,
       .infer_shape = converted_shape, MX_COMPOSITE(requantize));

static const mx_attr dequantize_schema[] = {
    {MX_FIELD(quantize_attrs, out_type, CHOICE), MX_CHOICES("float32"), .preset = "float32",
     .doc = "The result's dtype."},
    {0},
};

static mx_status dequantize_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 1, MX_FLOAT32); }
static void dequantize(const mx_parts *p) {
    p->out[0] = mx_ranged_reals(p, mx_ranged_input(p, 0, 1), MX_HALF_STEP_MORE);
}

RANGED(dequantize, "_contrib_dequantize", "The reals that integers stand for, given their range.",
       MX_SCHEMA(quantize_attrs, dequantize_schema), .inputs = {"data", "min_range", "max_range"},
       .infer_dtype = dequantize_dtype, .infer_shape = converted_shape, MX_COMPOSITE(dequantize));
