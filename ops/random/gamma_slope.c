/* How a draw from a gamma distribution moves with the shape, while it stays at the same quantile. */
#include <float.h>
#include <math.h>

#include "ops/random/variate.h"

enum { LARGE_SHAPE = 10000 };

/* The slope is -(dP/da) / (dP/dx), where P is the distribution function. P is x^a exp(-x) / Gamma(a + 1) times the sum
 * of x^n / ((a + 1) ... (a + n)), which is differentiated term by term. That takes about sqrt(a) terms, so a large
 * shape uses the first two of an asymptotic series instead. */
static double slope_of(double a, double x, double digamma) {
    if (x == 0 || !isfinite(x) || !isfinite(a)) return x == 0 ? 0 : NAN;
    if (a > LARGE_SHAPE) return (x == a ? 1 : x * log1p((x - a) / a) / (x - a)) * (1 + 1 / (6 * a));
    double weight = log(x) - digamma, term = 1, total = 1, weighted = weight;
    for (int n = 1; n < LARGE_SHAPE && term > total * DBL_EPSILON; n++) {
        term *= x / (a + n);
        weight -= 1 / (a + n);
        total += term;
        weighted += term * weight;
    }
    return -x / a * weighted;
}

static void slope_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const double *shapes = call->in[0].data, *draws = call->in[1].data, *digammas = call->in[2].data;
    for (int64_t i = begin; i < end; i++) ((double *)call->out[0].data)[i] = slope_of(shapes[i], draws[i], digammas[i]);
}

static mx_status slope_cpu(const mx_call *call) {
    mx_parallel_ranges(mx_tensor_size(&call->out[0]), MX_VARIATE_COST, 1, slope_range, call);
    return MX_OK;
}

MX_OP(gamma_slope) = {
    .name = "_backward_npi_gamma",
    .family = "random",
    .doc = "The derivative of a standard gamma draw with respect to its shape.",
    .flags = MX_OP_INTERNAL,
    .inputs = {"shape", "draw", "digamma"},
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .independent_axes = mx_axes_of_first,
    .cpu = slope_cpu,
};
