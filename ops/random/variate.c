#include "ops/random/variate.h"

#include <math.h>

#include "ops/elementwise/elementwise.h"

/* Each further block of an element comes from another key. */
double mx_draw_unit(mx_source *s) {
    s->has_spare = !s->has_spare;
    if (!s->has_spare) return mx_random_unit_double(s->block.v[2], s->block.v[3]);
    s->block = mx_random_block(s->draw, s->element);
    s->draw.seed += 0xD1B54A32D192ED03;
    return mx_random_unit_double(s->block.v[0], s->block.v[1]);
}

double mx_draw_open_unit(mx_source *s) { return fmax(mx_draw_unit(s), 0x1p-54); }

static double standard_exponential(mx_source *s) { return 0 - log(1 - mx_draw_unit(s)); }

double mx_draw_normal(mx_source *s) {
    const double radius = sqrt(2 * standard_exponential(s));
    return radius * cos(2 * M_PI * mx_draw_unit(s));
}

/* Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the result scaled back. */
double mx_draw_gamma(mx_source *s, double shape) {
    if (shape == 0) return 0;
    const double boost = shape < 1 ? exp(-standard_exponential(s) / shape) : 1;
    const double d = shape + (shape < 1) - 1. / 3, c = 1 / sqrt(9 * d);
    if (isinf(d)) return d;
    for (;;) {
        const double z = mx_draw_normal(s), root = 1 + c * z;
        if (root <= 0) continue;
        const double v = root * root * root, u = 1 - mx_draw_unit(s);
        if (u < 1 - 0.0331 * z * z * z * z || log(u) < z * z / 2 + d * (1 - v + log(v))) return boost * d * v;
    }
}

static double poisson_by_inversion(mx_source *s, double mean) {
    double left = mx_draw_unit(s), chance = exp(-mean);
    int count = 0;
    while (left >= chance && chance > 0) {
        left -= chance;
        chance *= mean / ++count;
    }
    return count;
}

/* Hoermann's transformed rejection with a squeeze, for a mean of 10 or more. */
static double poisson_by_rejection(mx_source *s, double mean) {
    const double b = 0.931 + 2.53 * sqrt(mean), a = 0.02483 * b - 0.059;
    const double hat = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
    for (;;) {
        const double u = mx_draw_unit(s) - 0.5, v = 1 - mx_draw_unit(s), margin = 0.5 - fabs(u);
        const double count = floor((2 * a / margin + b) * u + mean + 0.43);
        if (margin >= 0.07 && v <= squeeze) return count;
        if (count < 0 || (margin < 0.013 && v > margin)) continue;
        if (log(v * hat / (a / (margin * margin) + b)) <= count * log(mean) - mean - mx_log_gamma(count + 1))
            return count;
    }
}

/* Past 1e10 the test of rejection loses its digits, and the distribution is as good as normal. */
static double poisson(mx_source *s, double mean, double unused) {
    if (mean < 10) return poisson_by_inversion(s, mean);
    if (mean < 1e10) return poisson_by_rejection(s, mean);
    return isfinite(mean) ? round(mean + sqrt(mean) * mx_draw_normal(s)) : mean;
}

static double binomial_by_inversion(mx_source *s, double trials, double p) {
    double left = mx_draw_unit(s), chance = exp(trials * log1p(-p));
    int count = 0;
    for (; left >= chance && chance > 0 && count < trials; count++) {
        left -= chance;
        chance *= (trials - count) / (count + 1) * p / (1 - p);
    }
    return count;
}

/* Devroye's method. The count is of uniform numbers below p. The ith least of them has a beta distribution, and drawing
 * it settles all on one side of it. With i near the mean, few successes or few failures are left after a few rounds. */
double mx_draw_binomial(mx_source *s, double trials, double p) {
    enum { SMALL_MEAN = 32 };
    double count = 0, sign = 1;
    for (;;) {
        if (p > 0.5) { /* Counts the failures instead. */
            count += sign * trials;
            sign = -sign;
            p = 1 - p;
        }
        const double i = floor(trials * p);
        if (i < SMALL_MEAN) return count + sign * binomial_by_inversion(s, trials, p);
        const double below = mx_draw_gamma(s, i), ith = below / (below + mx_draw_gamma(s, trials + 1 - i));
        count += ith <= p ? sign * i : 0;
        trials = ith <= p ? trials - i : i - 1;
        p = ith <= p ? (p - ith) / (1 - ith) : p / ith;
    }
}

static double uniform(mx_source *s, double low, double high) { return low + (high - low) * mx_draw_unit(s); }
static double normal(mx_source *s, double mean, double deviation) { return mean + deviation * mx_draw_normal(s); }
static double exponential(mx_source *s, double rate, double unused) { return standard_exponential(s) / rate; }
static double scaled_gamma(mx_source *s, double shape, double scale) { return scale * mx_draw_gamma(s, shape); }

static double negative_binomial(mx_source *s, double k, double p) {
    return poisson(s, scaled_gamma(s, k, (1 - p) / p), 0);
}

static double generalized_negative_binomial(mx_source *s, double mean, double dispersion) {
    return poisson(s, isinf(1 / dispersion) ? mean : scaled_gamma(s, 1 / dispersion, mean * dispersion), 0);
}

static bool any(double a, double b) { return true; }
static bool second_not_negative(double a, double b) { return b >= 0; }
static bool first_positive(double a, double b) { return a > 0; }
static bool both_positive(double a, double b) { return a > 0 && b > 0; }
static bool neither_negative(double a, double b) { return a >= 0 && b >= 0; }
static bool count_and_chance(double a, double b) { return a > 0 && b > 0 && b <= 1; }
static bool trials_and_chance(double a, double b) { return a >= 0 && a <= 0x1p53 && a == floor(a) && b >= 0 && b <= 1; }

const mx_distribution mx_distribution_binomial = {mx_draw_binomial, trials_and_chance,
                                                  "a whole n from 0 to 2^53, and p in [0, 1]"};
const mx_distribution mx_distribution_uniform = {uniform, any, "any bounds"};
const mx_distribution mx_distribution_normal = {normal, second_not_negative, "sigma of 0 or more"};
const mx_distribution mx_distribution_exponential = {exponential, first_positive, "lam above 0"};
const mx_distribution mx_distribution_gamma = {scaled_gamma, both_positive, "alpha and beta above 0"};
const mx_distribution mx_distribution_poisson = {poisson, neither_negative, "lam of 0 or more"};
const mx_distribution mx_distribution_negative_binomial = {negative_binomial, count_and_chance,
                                                           "k above 0, and p in (0, 1]"};
const mx_distribution mx_distribution_generalized_negative_binomial = {generalized_negative_binomial, neither_negative,
                                                                       "mu and alpha of 0 or more"};
