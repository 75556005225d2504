/* The gamma function and its relatives. They have no vector form, and are all computed in float64. */
#include "ops/elementwise/elementwise.h"

#include "ops/elementwise/rules.h"

enum { MOST_ORDER = 16, ASYMPTOTIC_FROM = 20, COST = 8 * MX_TRANSCENDENTAL };

typedef struct polygamma_attrs {
    int64_t order;
} polygamma_attrs;

typedef struct special {
    double (*of)(double x, const void *attrs);
} special;

double mx_log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

static double log_gamma_of(double x, const void *attrs) { return mx_log_gamma(x); }
static double gamma_of(double x, const void *attrs) { return tgamma(x); }

/* The nth derivative of pi * cot(pi * x), which is a polynomial in the cotangent. */
static double cotangent_derivative(int n, double x) {
    double terms[MOST_ORDER + 3] = {0, M_PI}, sum = 0;
    for (int order = 0; order < n; order++) {
        double below = 0;
        for (int k = 0; k <= order + 2; k++) {
            const double slope = (k - 1) * below + (k + 1) * terms[k + 1];
            below = terms[k];
            terms[k] = -M_PI * slope;
        }
    }
    const double cotangent = 1 / tan(M_PI * (x - round(x)));
    for (int k = n + 1; k >= 0; k--) sum = sum * cotangent + terms[k];
    return sum;
}

/* Steps x up to where the asymptotic series holds. */
static double polygamma_of_positive(int n, double x) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
    double sum = 0, factorial = 1;
    for (int k = 2; k <= n; k++) factorial *= k;
    while (x < ASYMPTOTIC_FROM + n) sum += __builtin_powi(x++, -n - 1);
    const double power = __builtin_powi(x, -n);
    sum += (n ? power / n : -log(x)) + power / (2 * x);
    double term = power * (n + 1) / (2 * x * x);
    for (int k = 1; k <= MX_COUNT(bernoulli); k++) {
        sum += bernoulli[k - 1] * term;
        term *= (2. * k + n) * (2 * k + n + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
    }
    return (n % 2 ? factorial : -factorial) * sum;
}

static double polygamma_of(double x, const void *attrs) {
    const int n = (int)((const polygamma_attrs *)attrs)->order;
    if (!(x < 0)) return polygamma_of_positive(n, x);
    if (x == round(x)) return n % 2 ? INFINITY : NAN;
    return (n % 2 ? -1 : 1) * polygamma_of_positive(n, 1 - x) - cotangent_derivative(n, x);
}

static double digamma_of(double x, const void *attrs) { return polygamma_of(x, &(polygamma_attrs){0}); }

static void special_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const special *function = call->op->variant;
    const double *in = call->in[0].data;
    double *out = call->out[0].data;
    for (int64_t i = begin; i < end; i++) out[i] = function->of(in[i], call->attrs);
}

static mx_status special_cpu(const mx_call *call) {
    mx_parallel_ranges(mx_tensor_size(&call->out[0]), COST, 1, special_range, call);
    return MX_OK;
}

static void gamma_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = CHAIN(g->dy[0], MUL(g->out[0], OF(polygamma, g->in[0])));
}

static void gammaln_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = CHAIN(g->dy[0], OF(polygamma, g->in[0]));
}

static void polygamma_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const polygamma_attrs next = {((const polygamma_attrs *)g->attrs)->order + 1};
    if (next.order > MOST_ORDER) mx_b_refuse(builder, "the order is too high");
    dx[0] = CHAIN(g->dy[0], MX_APPLY(builder, polygamma, &next, g->in[0]));
}

#define SPECIAL(function)                                                                            \
    .family = "elementwise", .inputs = {"data"}, MX_ELEMENTWISE, .dtypes = MX_DTYPE_BIT(MX_FLOAT64), \
    .independent_axes = mx_axes_of_first, .cpu = special_cpu, .variant = (&(const special){function})

MX_OP(gamma) = {
    .name = "gamma",
    .aliases = {"_sparse_gamma"},
    .doc = "The gamma function, which is (x - 1)! for whole x.",
    .autocast = MX_AUTOCAST_FLOAT32,
    SPECIAL(gamma_of),
    .grad = gamma_grad,
};

MX_OP(gammaln) = {
    .name = "gammaln",
    .aliases = {"_sparse_gammaln"},
    .doc = "The logarithm of the size of the gamma function.",
    .autocast = MX_AUTOCAST_FLOAT32,
    SPECIAL(log_gamma_of),
    .grad = gammaln_grad,
};

static void digamma_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = CHAIN(g->dy[0], MX_APPLY(builder, polygamma, &(polygamma_attrs){1}, g->in[0]));
}

MX_OP(digamma) = {
    .name = "digamma",
    .doc = "The derivative of gammaln.",
    .extension = true,
    .autocast = MX_AUTOCAST_FLOAT32,
    SPECIAL(digamma_of),
    .grad = digamma_grad,
};

static const mx_attr polygamma_schema[] = {
    {MX_FIELD(polygamma_attrs, order, INT), .preset = "0", .doc = "Which derivative of the digamma function."},
    {0},
};

MX_OP(polygamma) = {
    .name = "_backward_gammaln",
    .doc = "A derivative of gammaln.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(polygamma_attrs, polygamma_schema),
    SPECIAL(polygamma_of),
    .grad = polygamma_grad,
};
