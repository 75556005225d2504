/* The one engine behind every reduction: any axes, either layout, threaded, and with no workspace.
 *
 * Totals are float64, but int64 from integers to integers unless a root is taken. The shape alone decides how
 * work is cut up and in which order the pieces are joined, so a result does not depend on the number of threads. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/reduce/engine_shared.h"

/* A set of axes: a bit for each, in the order that users see. */
typedef unsigned mx_axes;

typedef struct mx_reduction {
    mx_fold fold;
    mx_finish finish;
    mx_axes axes;
    const double *centers; /* For MX_FOLD_SQUARE_SUM: one for each result, in float64. NULL means zeros. */
} mx_reduction;

/* `in` may be empty. `out` is plain and not empty; only its size and dtype matter. Both have any dtype. */
void mx_reduce(mx_reduction reduction, const mx_tensor *out, const mx_tensor *in);

/* The same on the call's device. A GPU sums and compares float32 and the 16-bit floats in float32. It
 * shares a long fold among blocks only if it has `scratch`, of mx_reduce_gpu_workspace bytes. */
mx_status mx_reduce_on(const mx_call *call, mx_reduction reduction, const mx_tensor *out, const mx_tensor *in,
                       void *scratch);

/* For reducing an array of the size of input 0. */
size_t mx_reduce_gpu_workspace(const mx_call *call);

/* The part of a descriptor whose kernel passes its workspace as `scratch`. */
#define MX_REDUCES_ON_ANY_DEVICE(kernel) MX_ON_ANY_DEVICE(kernel), .gpu_workspace = mx_reduce_gpu_workspace
