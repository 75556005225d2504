/* The layers that other operators and graph passes build on. */
#pragma once

#include <math.h>

#include "ops/core/op.h"

typedef struct mx_softmax_attrs {
    int64_t axis;
    double temperature; /* NaN means 1. */
    mx_dtype dtype;
    bool use_length;
} mx_softmax_attrs;

#define MX_SOFTMAX_ALONG(which) ((mx_softmax_attrs){.axis = (which), .temperature = NAN, .dtype = MX_DTYPE_UNKNOWN})

/* The backward operators take (dy, y), where y is what the forward one gave. */
extern const mx_op mx_op_softmax, mx_op_log_softmax, mx_op_backward_softmax, mx_op_backward_log_softmax;

typedef enum mx_activation { MX_RELU, MX_SIGMOID, MX_SOFTRELU, MX_SOFTSIGN, MX_TANH } mx_activation;

typedef struct mx_activation_attrs {
    mx_activation act_type;
} mx_activation_attrs;

extern const mx_op mx_op_activation;

typedef struct mx_dropout_attrs {
    double p;
    mx_ints axes;
    enum { MX_DROPS_ALWAYS, MX_DROPS_IN_TRAINING } mode;
} mx_dropout_attrs;

extern const mx_op mx_op_dropout;
