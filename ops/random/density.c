/* Probability densities. The samples have the axes of the parameters, and may have one more for several samples. As in
 * MXNet, the formulas are applied outside the distributions' supports too, and counts have a zero gradient. */
#include "ops/core/axes.h"
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/rules.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/reshape.h"

#define DIGAMMA(x) OF(polygamma, x)

enum { DENSITY_COST = 64 };

typedef struct density_attrs {
    bool is_log;
} density_attrs;

/* The logarithm of a density, and its slopes by the sample x and the parameters a and b. Each of the three is a vector
 * along the last axis if `is_joint`, and otherwise one number. */
typedef struct density {
    double (*log_of)(const double *x, const double *a, const double *b, int64_t length);
    void (*slopes)(mx_builder *builder, mx_value x, mx_value a, mx_value b, mx_value *slopes);
    bool is_joint;
} density;

static const mx_attr density_schema[] = {
    {MX_FIELD(density_attrs, is_log, BOOL), .preset = "False", .doc = "Gives the logarithm."},
    {0},
};

static mx_status density_shape(const mx_shapes *s) {
    const bool is_joint = ((const density *)s->op->variant)->is_joint;
    const mx_shape *x = &s->in[0], *a = &s->in[1];
    MX_TRY(mx_shape_unify(&s->in[1], &s->in[s->num_in - 1]));
    MX_TRY(mx_expect_rank_from(s, 1, is_joint));
    if (!mx_shape_has_rank(x) || !mx_shape_has_rank(a)) return MX_OK;
    mx_shape samples = *a;
    if (x->rank > a->rank) MX_TRY(mx_shape_insert(&samples, a->rank - is_joint, MX_UNKNOWN));
    MX_TRY(mx_expect_input(s, 0, samples));
    return mx_expect_output(s, 0, is_joint ? mx_reduced_shape(x, 1U << (x->rank - 1), false) : *x);
}

static void density_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const density *d = call->op->variant;
    const mx_shape *parameters = &call->in[1].shape;
    const int64_t length = d->is_joint ? parameters->dims[parameters->rank - 1] : 1;
    const int64_t samples =
        mx_tensor_size(&call->out[0]) / mx_shape_span(parameters, 0, parameters->rank - d->is_joint);
    const double *x = call->in[0].data, *a = call->in[1].data, *b = call->in[call->num_in - 1].data;
    for (int64_t i = begin; i < end; i++) {
        const double y = d->log_of(x + i * length, a + i / samples * length, b + i / samples * length, length);
        ((double *)call->out[0].data)[i] = ((const density_attrs *)call->attrs)->is_log ? y : exp(y);
    }
}

static mx_status density_cpu(const mx_call *call) {
    mx_parallel_ranges(mx_tensor_size(&call->out[0]), DENSITY_COST, 1, density_range, call);
    return MX_OK;
}

static const mx_attr per_sample_schema[] = {
    {MX_FIELD(mx_axis_attrs, axis, INT), .preset = "-1", .doc = "The axis of the samples, from the end."},
    {0},
};

static mx_status per_sample_shape(const mx_shapes *s) {
    mx_shape shape = s->in[0];
    const int rank = s->in[1].rank;
    if (!mx_shape_has_rank(&shape) || rank == MX_UNKNOWN) return MX_OK;
    if (shape.rank < rank) MX_TRY(mx_shape_insert(&shape, rank + (int)((const mx_axis_attrs *)s->attrs)->axis, 1));
    return mx_expect_output(s, 0, shape);
}

MX_OP(per_sample) = {
    .name = "_backward_pdf_parameter",
    .doc = "A parameter, shaped to broadcast against the samples.",
    .family = "random",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    MX_SCHEMA(mx_axis_attrs, per_sample_schema),
    .inputs = {"parameter", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = per_sample_shape,
    MX_COPY_KERNELS,
    .grad = mx_reshape_grad,
};

static void density_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const density *d = g->op->variant;
    mx_value in[3] = {g->in[0]}, slopes[3] = {{0}};
    mx_value dy = ((const density_attrs *)g->attrs)->is_log ? g->dy[0] : MUL(g->dy[0], g->out[0]);
    if (d->is_joint) dy = MX_APPLY(builder, keep_dims, (&(mx_reduce_attrs){.axis = {1, {-1}}}), dy, in[0]);
    for (int i = 1; i < g->num_in; i++)
        in[i] = MX_APPLY(builder, per_sample, &(mx_axis_attrs){-1 - d->is_joint}, g->in[i], in[0]);
    d->slopes(builder, in[0], in[1], in[2], slopes);
    for (int i = 0; i < g->num_in && i < MX_COUNT(slopes); i++) {
        if (!slopes[i].id) continue;
        const mx_value summed = MX_APPLY(builder, sum_like, NULL, CHAIN(dy, slopes[i]), in[i]);
        dx[i] = MX_APPLY(builder, reshape_like, NULL, summed, g->in[i]);
    }
}

/* x * log(y), and 0 where x is. */
static double times_log(double x, double y) { return x == 0 ? 0 : x * log(y); }

static double log_negative_binomial(double x, double k, double p) {
    return mx_log_gamma(x + k) - mx_log_gamma(x + 1) - mx_log_gamma(k) + k * log(p) + times_log(x, 1 - p);
}

#define DEFINE(id, joint, what, ...)                                     \
    MX_OP(pdf_##id) = {.name = "_random_pdf_" #id,                       \
                       .aliases = {"random_pdf_" #id},                   \
                       .family = "random",                               \
                       .autocast = MX_AUTOCAST_FLOAT32,                  \
                       .doc = "The density of " what " at each sample.", \
                       MX_SCHEMA(density_attrs, density_schema),         \
                       .inputs = {"sample", __VA_ARGS__},                \
                       .infer_shape = density_shape,                     \
                       .infer_dtype = mx_infer_same_float,               \
                       .dtypes = MX_DTYPE_BIT(MX_FLOAT64),               \
                       .cpu = density_cpu,                               \
                       .grad = density_grad,                             \
                       .variant = &(const density){id##_log, id##_slopes, joint}}

/* A density of one number: its logarithm in C, and then its three slopes in the words of rules.h. */
#define DENSITY(id, logarithm, by_x, by_a, by_b, what, ...)                                              \
    static double id##_log(const double *xs, const double *as, const double *bs, int64_t length) {       \
        __attribute__((unused)) const double x = *xs, a = *as, b = *bs;                                  \
        return logarithm;                                                                                \
    }                                                                                                    \
    static void id##_slopes(mx_builder *builder, mx_value x, mx_value a, mx_value b, mx_value *slopes) { \
        slopes[0] = by_x;                                                                                \
        slopes[1] = by_a;                                                                                \
        slopes[2] = by_b;                                                                                \
    }                                                                                                    \
    DEFINE(id, false, what, __VA_ARGS__)

#define INVERSE(x) OF(reciprocal, x)
#define RATIO(a, b) CHAIN(a, INVERSE(b))

/* The slope of the generalised form by its k, which is 1 / alpha. */
static mx_value generalized_by_k(mx_builder *builder, mx_value x, mx_value mu, mx_value k) {
    const mx_value from_gammas = SUB(DIGAMMA(ADD(x, k)), DIGAMMA(k));
    return ADD(SUB(from_gammas, OF(log1p, DIV(mu, k))), DIV(SUB(mu, x), ADD(mu, k)));
}

// clang-format off
DENSITY(uniform, -log(b - a),
        ZERO, INVERSE(SUB(b, a)), INVERSE(SUB(a, b)),
        "a uniform distribution", "low", "high");
DENSITY(normal, -(x - a) * (x - a) / (2 * b * b) - log(b / NORMAL_PEAK),
        DIV(SUB(a, x), SQUARE(b)), DIV(SUB(x, a), SQUARE(b)), DIV(PLUS(SQUARE(DIV(SUB(x, a), b)), -1), b),
        "a normal distribution", "mu", "sigma");
DENSITY(exponential, log(a) - a * x,
        NEG(a), SUB(INVERSE(a), x), ZERO,
        "an exponential distribution", "lam");
DENSITY(gamma, a * log(b) + times_log(a - 1, x) - b * x - mx_log_gamma(a),
        SUB(RATIO(PLUS(a, -1), x), b), SUB(OF(log, MUL(b, x)), DIGAMMA(a)), SUB(DIV(a, b), x),
        "a gamma distribution, whose beta is here the rate,", "alpha", "beta");
DENSITY(poisson, times_log(x, a) - a - mx_log_gamma(x + 1),
        ZERO, PLUS(RATIO(x, a), -1), ZERO,
        "a Poisson distribution", "lam");
DENSITY(negative_binomial, log_negative_binomial(x, a, b),
        ZERO, ADD(SUB(DIGAMMA(ADD(x, a)), DIGAMMA(a)), OF(log, b)), SUB(DIV(a, b), RATIO(x, FROM(1, b))),
        "a negative binomial distribution", "k", "p");
DENSITY(generalized_negative_binomial, log_negative_binomial(x, 1 / b, 1 / (1 + a * b)),
        ZERO, SUB(RATIO(x, a), DIV(PLUS(MUL(x, b), 1), PLUS(MUL(a, b), 1))),
        NEG(DIV(generalized_by_k(builder, x, a, INVERSE(b)), SQUARE(b))),
        "a negative binomial distribution of mean mu and dispersion alpha", "mu", "alpha");
// clang-format on

static double dirichlet_log(const double *x, const double *a, const double *unused, int64_t length) {
    double total = 0, sum = 0;
    for (int64_t k = 0; k < length; k++) {
        total += a[k];
        sum += times_log(a[k] - 1, x[k]) - mx_log_gamma(a[k]);
    }
    return sum + mx_log_gamma(total);
}

static void dirichlet_slopes(mx_builder *builder, mx_value x, mx_value a, mx_value unused, mx_value *slopes) {
    slopes[0] = RATIO(PLUS(a, -1), x);
    slopes[1] = ADD(OF(log, x), SUB(DIGAMMA(MX_APPLY(builder, sum, &MX_ALONG(-1), a)), DIGAMMA(a)));
}

DEFINE(dirichlet, true, "a Dirichlet distribution over the last axis", "alpha");
