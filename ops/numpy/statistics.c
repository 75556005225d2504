/* Reductions, after which no axis is left unless `keepdims` asks for it. Sums and means have kernels: see
 * ops/reduce/numpy.c. */
#include "ops/numpy/numpy.h"

typedef enum interpolation { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST } interpolation;

typedef struct statistic_attrs {
    mx_ints axis;
    mx_dtype dtype;
    bool keepdims, returned, weighted, keeps_dtype;
    int64_t ddof, one_axis;
    double initial, q_scalar;
    interpolation interpolation;
} statistic_attrs;

#define AXIS \
    { MX_FIELD(statistic_attrs, axis, INTS), .preset = "None", .doc = "The axes to reduce; by default all." }
#define DTYPE_ \
    { MX_FIELD(statistic_attrs, dtype, DTYPE), .preset = "None", .doc = "The dtype of the result." }
#define KEEPDIMS \
    { MX_FIELD(statistic_attrs, keepdims, BOOL), .preset = "False", .doc = "Leaves reduced axes in." }
#define INITIAL \
    { MX_FIELD(statistic_attrs, initial, REAL), .preset = "None", .doc = "Must be None, as in MXNet." }

static const mx_attr truth_schema[] = {AXIS, KEEPDIMS, {0}};
static const mx_attr extreme_schema[] = {AXIS, KEEPDIMS, INITIAL, {0}};
static const mx_attr product_schema[] = {AXIS, DTYPE_, KEEPDIMS, INITIAL, {0}};

static mx_mask axes_of(const mx_parts *p) {
    return mx_np_axes(p, ((const statistic_attrs *)p->attrs)->axis, RANK(p->in[0]));
}

static mx_value reduce(const mx_parts *p, const char *reduction, mx_value x) {
    return mx_np_reduce(p, reduction, x, axes_of(p), ((const statistic_attrs *)p->attrs)->keepdims);
}

static void fold(const mx_parts *p) {
    const statistic_attrs *a = p->attrs;
    if (!isnan(a->initial)) REFUSE("'initial' is not supported");
    const bool has_dtype = p->op->schema == product_schema && a->dtype != MX_DTYPE_UNKNOWN;
    p->out[0] = reduce(p, mx_main_part(p), has_dtype ? CAST(p->in[0], a->dtype) : p->in[0]);
}

static mx_status product_dtype(const mx_types *t) {
    const mx_dtype asked = ((const statistic_attrs *)t->attrs)->dtype;
    return mx_np_give_dtype(t, asked != MX_DTYPE_UNKNOWN ? asked : t->in[0] == MX_BOOL ? MX_INT64 : t->in[0]);
}

#define REDUCES(schema) .inputs = {"a"}, MX_SCHEMA(statistic_attrs, schema)

NUMPY(max, "_np_max", "The greatest element over some axes.", .aliases = {"_npi_max"}, REDUCES(extreme_schema),
      MX_COMPOSITE(fold, "max"));
NUMPY(min, "_np_min", "The least element over some axes.", .aliases = {"_npi_min"}, REDUCES(extreme_schema),
      MX_COMPOSITE(fold, "min"));
NUMPY(prod, "_np_prod", "The product over some axes.", .aliases = {"_npi_prod"}, REDUCES(product_schema),
      MX_COMPOSITE(fold, "prod"), .infer_dtype = product_dtype);

/* These two count the true or the false elements, since an empty axis has a sum but no extreme. */
static void any(const mx_parts *p) { p->out[0] = reduce(p, "sum", CAST(p->in[0], MX_BOOL)); }

static void all(const mx_parts *p) {
    p->out[0] = PART1(reduce(p, "sum", CAST(PART1(p->in[0], "logical_not"), MX_BOOL)), "logical_not");
}

NUMPY(any, "_np_any", "Whether any element is true, over some axes.", .aliases = {"_npi_any"}, REDUCES(truth_schema),
      MX_COMPOSITE(any), .infer_dtype = mx_np_bool_dtype);
NUMPY(all, "_np_all", "Whether every element is true, over some axes.", .aliases = {"_npi_all"}, REDUCES(truth_schema),
      MX_COMPOSITE(all), .infer_dtype = mx_np_bool_dtype);

static const mx_attr position_schema[] = {
    {.name = "axis",
     .offset = offsetof(statistic_attrs, one_axis),
     .kind = MX_ATTR_INT,
     .preset = "None",
     .doc = "The axis to search; by default all elements in a row."},
    KEEPDIMS,
    {MX_FIELD(statistic_attrs, keeps_dtype, BOOL), .preset = "False", .extension = true,
     .doc = "Gives the input's dtype, as MXNet 1.6 does, and not int64."},
    {0},
};

static mx_status position_dtype(const mx_types *t) {
    return mx_np_give_dtype(t, ((const statistic_attrs *)t->attrs)->keeps_dtype ? t->in[0] : MX_INT64);
}

static void find_extreme(const mx_parts *p) {
    const statistic_attrs *a = p->attrs;
    const bool is_flat = a->one_axis == MX_NONE;
    const int rank = RANK(p->in[0]), axis = is_flat ? 0 : mx_np_axis(p, a->one_axis, rank);
    const mx_value x = is_flat ? mx_np_vector(p, p->in[0]) : p->in[0];
    const mx_value kept = PART1(x, "%s axis=%d keepdims=True dtype=int64", mx_main_part(p), axis);
    const mx_value dropped = PART1(kept, "_np_squeeze axis=%d", axis);
    p->out[0] = !a->keepdims ? dropped : is_flat ? mx_np_expand(p, dropped, rank) : kept;
}

NUMPY(argmax, "_npi_argmax", "The position of the greatest element.", REDUCES(position_schema),
      MX_COMPOSITE(find_extreme, "argmax"), .infer_dtype = position_dtype);
NUMPY(argmin, "_npi_argmin", "The position of the least element.", REDUCES(position_schema),
      MX_COMPOSITE(find_extreme, "argmin"), .infer_dtype = position_dtype);

static const mx_attr spread_schema[] = {
    AXIS,
    DTYPE_,
    {MX_FIELD(statistic_attrs, ddof, INT), .preset = "0", .doc = "Taken from the count, to give the divisor."},
    KEEPDIMS,
    {0},
};

static mx_status spread_dtype(const mx_types *t) {
    const mx_dtype asked = ((const statistic_attrs *)t->attrs)->dtype;
    return mx_np_give_dtype(t, asked != MX_DTYPE_UNKNOWN ? asked : t->in[0]);
}

/* 16-bit floats overflow when they are squared or counted. */
static mx_value widened(const mx_parts *p, mx_value x) {
    return CAST(x, mx_dtype_is_float(DTYPE(x)) && DTYPE(x) != MX_FLOAT64 ? MX_FLOAT32 : MX_FLOAT64);
}

static void variance(const mx_parts *p) {
    const int64_t ddof = ((const statistic_attrs *)p->attrs)->ddof;
    const mx_value x = widened(p, p->in[0]);
    const mx_value squares = PART1(PART2(x, mx_np_reduce(p, "mean", x, axes_of(p), true), "broadcast_sub"), "square");
    p->out[0] = reduce(p, ddof ? "sum" : "mean", squares);
    if (!ddof) return;
    const mx_value count = reduce(p, "sum", PART1(x, "ones_like"));
    p->out[0] = PART2(p->out[0], PART1(count, "_minus_scalar scalar=%" PRId64, ddof), "elemwise_div");
}

static void deviation(const mx_parts *p) {
    variance(p);
    p->out[0] = PART1(p->out[0], "sqrt");
}

NUMPY(var, "_npi_var", "The variance over some axes.", REDUCES(spread_schema), MX_COMPOSITE(variance),
      .infer_dtype = spread_dtype);
NUMPY(std, "_npi_std", "The standard deviation over some axes.", REDUCES(spread_schema), MX_COMPOSITE(deviation),
      .infer_dtype = spread_dtype);

static const mx_attr average_schema[] = {
    AXIS,
    {MX_FIELD(statistic_attrs, returned, BOOL), .preset = "False", .doc = "Also gives the sum of the weights."},
    {MX_FIELD(statistic_attrs, weighted, BOOL), .preset = "True", .doc = "Whether weights are given."},
    {0},
};

static int average_inputs(const void *attrs) { return 1 + ((const statistic_attrs *)attrs)->weighted; }
static int average_outputs(const void *attrs) { return 1 + ((const statistic_attrs *)attrs)->returned; }

/* The weights have the data's shape, or are a vector along its one reduced axis. Without any, MXNet gives one count. */
static void average(const mx_parts *p) {
    const mx_value x = widened(p, p->in[0]);
    const mx_mask axes = axes_of(p);
    mx_value weights = p->num_in == 2 ? CAST(p->in[1], DTYPE(x)) : PART1(x, "ones_like");
    if (RANK(weights) == 1 && __builtin_popcount(axes) == 1) {
        const int last = RANK(x) - 1;
        weights = mx_np_move_axis(p, mx_np_expand(p, weights, RANK(x)), last, __builtin_ctz(axes));
        weights = PART2(weights, x, "broadcast_like");
    }
    const mx_value total = reduce(p, "sum", weights);
    p->out[0] = PART2(reduce(p, "sum", PART2(x, weights, "elemwise_mul")), total, "elemwise_div");
    if (p->num_out == 2) p->out[1] = PART1(p->num_in == 2 ? total : PART1(total, "_npi_mean"), "BlockGrad");
}

NUMPY(average, "_npi_average", "The weighted mean over some axes.", .inputs = {"a", "weights"},
      MX_SCHEMA(statistic_attrs, average_schema), .num_inputs = average_inputs, .num_outputs = average_outputs,
      MX_COMPOSITE(average), .infer_dtype = mx_np_dtype_of_first);

static const mx_attr percentile_schema[] = {
    AXIS,
    {MX_FIELD(statistic_attrs, interpolation, CHOICE), MX_CHOICES("linear", "lower", "higher", "midpoint", "nearest"),
     .preset = "linear", .doc = "What lies between two elements."},
    KEEPDIMS,
    {MX_FIELD(statistic_attrs, q_scalar, REAL), .preset = "None", .doc = "The percentage, if it is not an input."},
    {0},
};

static int percentile_inputs(const void *attrs) { return 1 + !!isnan(((const statistic_attrs *)attrs)->q_scalar); }

static mx_status percentile_dtype(const mx_types *t) {
    return mx_np_give_dtype(t, t->in[0] == MX_DTYPE_UNKNOWN || mx_dtype_is_float(t->in[0]) ? t->in[0] : MX_FLOAT64);
}

/* Gives x with the reduced axes merged into a first one, and sorted along it. */
static mx_value sorted_samples(const mx_parts *p, mx_value x) {
    const bool keeps = ((const statistic_attrs *)p->attrs)->keepdims;
    const mx_mask axes = axes_of(p);
    const mx_shape shape = mx_part_shape(p, x);
    mx_ints merged = {1, {1}};
    for (int axis = 0; axis < shape.rank; axis++) {
        const bool is_reduced = mx_mask_has(axes, axis);
        if (is_reduced) x = mx_np_move_axis(p, x, axis, 0);
        if (is_reduced) merged.at[0] *= shape.dims[axis];
        if (keeps || !is_reduced) merged.at[merged.count++] = is_reduced ? 1 : shape.dims[axis];
    }
    return PART1(PART1(x, "_np_reshape newshape=%s", TUPLE(merged)), "sort axis=0");
}

/* Reads sorted samples at fractional places. */
static mx_value interpolated(const mx_parts *p, mx_value samples, mx_value place) {
    const mx_value floor = PART1(place, "floor");
    const mx_value low = PART2(samples, floor, "take"), high = PART2(samples, PART1(place, "ceil"), "take");
    mx_value fraction = CAST(PART2(place, floor, "elemwise_sub"), DTYPE(samples));
    for (int axis = 1; axis < RANK(samples); axis++) fraction = PART1(fraction, "expand_dims axis=-1");
    return PART2(low, PART2(PART2(high, low, "elemwise_sub"), fraction, "broadcast_mul"), "elemwise_add");
}

static void percentile(const mx_parts *p) {
    const statistic_attrs *a = p->attrs;
    const mx_value samples = sorted_samples(p, widened(p, p->in[0]));
    const mx_value q =
        p->num_in == 2 ? CAST(p->in[1], MX_FLOAT64) : mx_np_constant(p, mx_number_of_real(a->q_scalar), MX_FLOAT64);
    const mx_value share = PART1(mx_np_vector(p, q), "_div_scalar scalar=100");
    mx_value place =
        PART1(PART1(share, "_contrib_checked expect=quantiles"), "_mul_scalar scalar=%" PRId64, LENGTH(samples, 0) - 1);
    if (RANK(q) > 1) REFUSE("expected one percentage or a vector of them, got %d axes", RANK(q));
    if (a->interpolation == MIDPOINT)
        place = PART1(PART2(PART1(place, "floor"), PART1(place, "ceil"), "elemwise_add"), "_div_scalar scalar=2");
    /* An element that is picked passes through no arithmetic, which would make NaN of an infinity. */
    static const char *const rounding[] = {[LOWER] = "floor", [HIGHER] = "ceil", [NEAREST] = "_contrib_round_even"};
    const mx_value y = rounding[a->interpolation]
                           ? PART2(samples, PART1(place, "%s", rounding[a->interpolation]), "take")
                           : interpolated(p, samples, place);
    p->out[0] = RANK(q) ? y : PART1(y, "_np_squeeze axis=0");
}

NUMPY(percentile, "_npi_percentile", "Percentiles over some axes.", .inputs = {"a", "q"},
      MX_SCHEMA(statistic_attrs, percentile_schema), .num_inputs = percentile_inputs, MX_COMPOSITE(percentile),
      .infer_dtype = percentile_dtype);
