#pragma once

#include "ops/gpu/kernel.h"
#include "ops/nn/pool_shared.h"

typedef struct mx_pooling_attrs {
    mx_ints kernel, stride, pad;
    int64_t p_value;
    enum { MX_POOLING_AVG, MX_POOLING_MAX, MX_POOLING_SUM, MX_POOLING_LP } pool_type;
    enum { MX_POOLING_FULL, MX_POOLING_VALID, MX_POOLING_SAME } pooling_convention;
    enum {
        MX_POOLING_ANY,
        MX_POOLING_NCW,
        MX_POOLING_NCHW,
        MX_POOLING_NCDHW,
        MX_POOLING_NWC,
        MX_POOLING_NHWC,
        MX_POOLING_NDHWC
    } layout;
    bool global_pool, count_include_pad;
} mx_pooling_attrs;

extern const mx_attr mx_pooling_schema[];

/* Max pooling has a hidden second output, the choices described below, and its gradient is
 * _backward_max_pooling(dy, choices, data). That of the others is _backward_sum_pooling(dy, data). */
extern const mx_op mx_op_pooling, mx_op_backward_max_pooling, mx_op_backward_sum_pooling;

/* The kernels that every pooling operator shares. */

/* An axis of length 1, to stand in for one that the data lacks. */
#define MX_POOL_NO_AXIS ((mx_pool_axis){1, 1, 1, 1, 0})

/* A choice says which element of a window won, counting those inside the image. As uint8, it serves windows of up to
 * this many elements, and otherwise it is int32. */
enum { MX_POOL_SMALL_WINDOW = 255 };

/* Runs on the call's device; a GPU also takes 16-bit floats. `in` is the array before pooling and `out` the one after,
 * whichever of them is written. `choices` is NULL for sums, and its data may be for a maximum. */
mx_status mx_pool_run(const mx_call *call, mx_pool_pass pass, const mx_pool *pool, const mx_tensor *out,
                      const mx_tensor *in, const mx_tensor *choices);
