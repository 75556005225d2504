/* The CPU's side of normalize.h: a few passes over the data, with small sums between them. */
#pragma once

#include "ops/cpu/kernel.h"
#include "ops/normalization/normalize.h"

/* The data, stored as (batches, outer, channels, inner). Each channel of each batch is a set, with statistics of its
 * own. LayerNorm has a kernel apart, in lines.h. */
typedef struct mx_norm_job {
    int64_t batches, outer, channels, inner;
    int64_t parts; /* How many pieces a sum is cut into. The shape alone decides, so that the team's size cannot. */
    bool is_bfloat16, has_relu;
    double eps, ceiling;
    const void *x, *dy; /* dy is NULL going forward. */
    void *out;
    /* For each set, in the dtype of the arithmetic. Forward, out = (x - center) * scale + shift.
     * Backward, out = dy * scale + (x - center) * slope + offset, with dy as 0 where a relu or clip cut it. */
    void *center, *scale, *shift, *slope, *offset;
    /* For each part and set: the sum of u, and of u * (x - center), where u is x - center forward and dy backward. */
    double *sums, *products;
} mx_norm_job;

typedef struct mx_norm_passes {
    void (*sum)(const mx_norm_job *job); /* Leaves the totals in part 0. */
    void (*apply)(const mx_norm_job *job);
} mx_norm_passes;

/* For MX_FLOAT32, which also serves bfloat16 data, or MX_FLOAT64. */
const mx_norm_passes *mx_norm_passes_for(mx_dtype dtype);

/* From the forward sums of `count` elements. Any center near the data keeps the difference from cancelling. */
static inline double mx_norm_variance(double sum, double product, int64_t count) {
    const double variance = (product - sum * sum / (double)count) / (double)count;
    return variance < 0 ? 0 : variance;
}

mx_status mx_norm_backward_cpu(const mx_call *call);
