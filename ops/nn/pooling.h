#pragma once

#include "ops/nn/pool.h"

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

/* Max pooling has a hidden second output, the choices of pool.h, and its gradient is
 * _backward_max_pooling(dy, choices, data). That of the others is _backward_sum_pooling(dy, data). */
extern const mx_op mx_op_pooling, mx_op_backward_max_pooling, mx_op_backward_sum_pooling;
