/* Sums, products and concatenations of ranged tensors, whose ranges may differ. */
#include "ops/mkldnn/ranged.h"

typedef struct pair_attrs {
    mx_calibration range;
    bool enable_float_output;
} pair_attrs;

static const mx_attr add_schema[] = {CALIBRATION(pair_attrs), {0}};
static const mx_attr mul_schema[] = {
    CALIBRATION(pair_attrs),
    {MX_FIELD(pair_attrs, enable_float_output, BOOL), .preset = "False", .doc = "Gives reals, and no range."},
    {0},
};

/* uint8 only if all are. */
static mx_dtype common_byte(const mx_dtype *dtypes, int count) {
    mx_dtype common = MX_UINT8;
    for (int i = 0; i < count; i++) {
        if (dtypes[i] == MX_DTYPE_UNKNOWN) return MX_DTYPE_UNKNOWN;
        if (dtypes[i] != MX_UINT8) common = MX_INT8;
    }
    return common;
}

static mx_dtype pair_result(const mx_op *op, const pair_attrs *a, const mx_dtype *in) {
    if (a->enable_float_output) return MX_FLOAT32;
    return !mx_is_calibrated(a->range) ? MX_INT32 : op->schema == mul_schema ? MX_INT8 : common_byte(in, 2);
}

static mx_status pair_dtype(const mx_types *t) { return mx_ranged_dtypes(t, 2, pair_result(t->op, t->attrs, t->in)); }
static int pair_outputs(const void *attrs) { return ((const pair_attrs *)attrs)->enable_float_output ? 1 : 3; }

static void pair(const mx_parts *p) {
    const pair_attrs *a = p->attrs;
    const mx_ranged lhs = mx_ranged_input(p, 0, 2), rhs = mx_ranged_input(p, 1, 4);
    const mx_dtype dtype = pair_result(p->op, a, (mx_dtype[]){DTYPE(p->in[0]), DTYPE(p->in[1])});
    const bool is_exact_product = p->op->schema == mul_schema && dtype == MX_INT32;
    const mx_steps steps = is_exact_product ? MX_WHOLE_STEPS : MX_HALF_STEP_MORE;
    const mx_value reals = PART2(mx_ranged_reals(p, lhs, steps), mx_ranged_reals(p, rhs, steps), "%s", mx_main_part(p));
    if (dtype == MX_FLOAT32) {
        p->out[0] = reals;
    } else if (is_exact_product) {
        mx_ranged_output_product(p, reals, lhs, rhs);
    } else {
        const mx_value sum = PART2(mx_ranged_magnitude(p, lhs), mx_ranged_magnitude(p, rhs), "broadcast_add");
        const mx_ranged range = dtype == MX_INT32 ? mx_range_around_zero(p, sum) : mx_range_for(p, reals, a->range);
        mx_ranged_output(p, mx_ranged_of(p, reals, range, dtype, steps));
    }
}

#define PAIR                                                                                                           \
    .inputs = {"lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max"}, RANGED_OUTPUTS, .num_outputs = pair_outputs, \
    .infer_dtype = pair_dtype

RANGED(add, "_contrib_quantized_elemwise_add", "The sum of 8-bit tensors, in int32 unless it is calibrated.",
       .aliases = {"_npx_quantized_elemwise_add", "_contrib_quantized_npi_add", "_npx_quantized_npi_add"},
       MX_SCHEMA(pair_attrs, add_schema), PAIR, MX_COMPOSITE(pair, "broadcast_add"));

RANGED(mul, "_contrib_quantized_elemwise_mul", "The product of 8-bit tensors, in int32 unless it is calibrated.",
       .aliases = {"_npx_quantized_elemwise_mul"}, MX_SCHEMA(pair_attrs, mul_schema), PAIR,
       MX_COMPOSITE(pair, "broadcast_mul"));

typedef struct concat_attrs {
    int64_t num_args, dim;
} concat_attrs;

static const mx_attr concat_schema[] = {
    {MX_FIELD(concat_attrs, num_args, INT), .bound = MX_POSITIVE, .doc = "The number of tensors."},
    {MX_FIELD(concat_attrs, dim, INT), .preset = "1", .doc = "The axis."},
    {0},
};

static mx_status concat_dtype(const mx_types *t) {
    const int64_t count = ((const concat_attrs *)t->attrs)->num_args;
    if (t->num_in != 3 * count)
        return mx_fail(MX_ERR_ARGUMENT, "expected %" PRId64 " tensors and their ranges, got %d inputs", count,
                       t->num_in);
    return mx_ranged_dtypes(t, t->num_in / 3, common_byte(t->in, t->num_in / 3));
}

static void concat(const mx_parts *p) {
    const int count = p->num_in / 3;
    mx_value *parts = mx_parts_values(p, count);
    mx_ranged range = mx_range_for(p, p->in[0], (mx_calibration){0, 0}); /* It grows from [0, 0]. */
    mx_dtype dtype = MX_UINT8;
    for (int i = 0; parts && i < count; i++) {
        const mx_ranged x = mx_ranged_input(p, i, count + 2 * i);
        parts[i] = mx_ranged_reals(p, x, MX_HALF_STEP_MORE);
        range = (mx_ranged){.min = PART2(range.min, x.min, "broadcast_minimum"),
                            PART2(range.max, x.max, "broadcast_maximum")};
        dtype = common_byte((mx_dtype[]){dtype, DTYPE(x.integers)}, 2);
    }
    const mx_value joined = mx_part(p, parts, count, "Concat dim=%" PRId64, ((const concat_attrs *)p->attrs)->dim);
    mx_ranged_output(p, mx_ranged_of(p, joined, range, dtype, MX_HALF_STEP_MORE));
}

RANGED(concat, "_contrib_quantized_concat", "Joins 8-bit tensors in a range that holds theirs, which follow them.",
       MX_SCHEMA(concat_attrs, concat_schema), .inputs = {"data"}, .num_inputs = mx_any_count, RANGED_OUTPUTS,
       .infer_dtype = concat_dtype, MX_COMPOSITE(concat));
