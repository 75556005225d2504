/* The layers and functions that MXNet 2.0 added or changed. Their rules read no shapes or dtypes, so any graph of them
 * can be saved for 1.9.1. */
#include "ops/numpy/numpy.h"

#define UNTYPED(...) SINCE_2_0, MX_COMPOSITE(__VA_ARGS__, .is_untyped = true)

static mx_value softplus(const mx_parts *p, mx_value x) { return PART1(x, "Activation act_type=softrelu"); }

static void mish(const mx_parts *p) {
    p->out[0] = PART2(p->in[0], PART1(softplus(p, p->in[0]), "tanh"), "elemwise_mul");
}
static void log_sigmoid(const mx_parts *p) { p->out[0] = PART1(softplus(p, PART1(p->in[0], "negative")), "negative"); }

#define ACTIVATION(rule) .inputs = {"data"}, UNTYPED(rule), .infer_shape = mx_infer_same_shape

NUMPY(mish, "mish", "x * tanh(log(1 + exp(x))).", ACTIVATION(mish));
NUMPY(log_sigmoid, "log_sigmoid", "log(sigmoid(x)).", ACTIVATION(log_sigmoid));

typedef struct masked_attrs {
    int64_t axis;
    double temperature;
} masked_attrs;

static const mx_attr masked_schema[] = {
    {MX_FIELD(masked_attrs, axis, INT), .preset = "-1", .doc = "The axis to normalise along."},
    {MX_FIELD(masked_attrs, temperature, REAL), .preset = "None", .doc = "Divides the data first."},
    {MX_IGNORED(normalize)},
    {0},
};

/* A line that is wholly masked takes zeros in place of minus infinity, so that it gives no NaN. */
static void masked(const mx_parts *p, const char *elsewhere) {
    const masked_attrs *a = p->attrs;
    const mx_value x = p->in[0], mask = p->in[1], zeros = PART1(x, "zeros_like");
    const mx_value is_live =
        PART1(PART3(mask, PART1(x, "ones_like"), zeros, "_npi_where"), "max axis=%" PRId64 " keepdims=True", a->axis);
    const mx_value floor = PART3(is_live, PART1(zeros, "_plus_scalar scalar=-inf"), zeros, "_npi_where");
    const mx_value y = PART1(PART3(mask, x, floor, "_npi_where"), "%s axis=%" PRId64 " temperature=%s", mx_main_part(p),
                             a->axis, isnan(a->temperature) ? "None" : MX_NUMBER_TEXT(a->temperature));
    p->out[0] = PART3(mask, y, PART1(zeros, "_plus_scalar scalar=%s", elsewhere), "_npi_where");
}

static void masked_softmax(const mx_parts *p) { masked(p, "0"); }
static void masked_log_softmax(const mx_parts *p) { masked(p, "-inf"); }

#define MASKED(...)                                                                           \
    .inputs = {"data", "mask"}, MX_SCHEMA(masked_attrs, masked_schema), UNTYPED(__VA_ARGS__), \
    .infer_dtype = mx_np_dtype_of_first

NUMPY(masked_softmax, "masked_softmax", "The softmax of the elements that a mask selects, and 0 elsewhere.",
      MASKED(masked_softmax, "softmax"));
NUMPY(masked_log_softmax, "masked_log_softmax", "Its logarithm, which is minus infinity elsewhere.",
      MASKED(masked_log_softmax, "log_softmax"));

typedef struct group_attrs {
    int64_t num_groups;
    double eps;
    bool output_mean_var;
} group_attrs;

static const mx_attr group_schema[] = {
    {MX_FIELD(group_attrs, num_groups, INT), .preset = "1", .bound = MX_POSITIVE, .doc = "How many groups there are."},
    {MX_FIELD(group_attrs, eps, REAL), .preset = "1e-05", .bound = MX_NON_NEGATIVE, .doc = "Added to the variance."},
    {MX_FIELD(group_attrs, output_mean_var, BOOL), .preset = "False", .doc = "Also gives the statistics."},
    {0},
};

static int group_outputs(const void *attrs) { return ((const group_attrs *)attrs)->output_mean_var ? 3 : 1; }

static mx_status group_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_rank_from(s, 0, 3));
    for (int i = 1; i < 3 && mx_shape_has_rank(&s->in[0]); i++)
        MX_TRY(mx_expect_input(s, i, MX_SHAPE(s->in[0].dims[1])));
    return mx_infer_composite_shape(s);
}

static void group_norm(const mx_parts *p) {
    const group_attrs *a = p->attrs;
    const mx_value some = mx_np_slice(p, p->in[1], 0, 0, a->num_groups);
    const mx_value first = PART3(p->in[0], PART1(some, "ones_like"), PART1(some, "zeros_like"),
                                 "GroupNorm num_groups=%" PRId64 " eps=%s output_mean_var=%d", a->num_groups,
                                 MX_NUMBER_TEXT(a->eps), a->output_mean_var);
    const mx_value scaled =
        PART2(PART1(first, "Reshape shape=(0,0,-1)"), PART1(p->in[1], "Reshape shape=(1,-1,1)"), "broadcast_mul");
    p->out[0] = PART2(PART2(scaled, PART1(p->in[2], "Reshape shape=(1,-1,1)"), "broadcast_add"), first, "reshape_like");
    for (int i = 1; i < p->num_out; i++) p->out[i] = mx_b_output(first, i);
}

NUMPY(group_norm, "_npx_group_norm", "MXNet 2.0's GroupNorm, with a gamma and a beta for each channel.",
      .inputs = {"data", "gamma", "beta"}, MX_SCHEMA(group_attrs, group_schema), .num_outputs = group_outputs,
      UNTYPED(group_norm), .infer_shape = group_shape);
