/* A dense layer and the cross-entropy of its scores in one operator, which never stores all the scores. */
#pragma once

#include "ndarray/core/quantized.h"
#include "ops/core/op.h"

typedef struct mx_linear_loss_attrs {
    int64_t ignore_label;
    double label_smoothing;
    int format; /* 0 for floats, or else an mx_quant plus 1. */
    bool no_bias;
} mx_linear_loss_attrs;

static inline mx_quant mx_linear_loss_quant(const mx_linear_loss_attrs *a) { return (mx_quant)(a->format - 1); }

enum { MX_LOSS_DATA, MX_LOSS_WEIGHT, MX_LOSS_LABEL, MX_LOSS_BIAS };

/* The last two are hidden: the gradient of each loss by its row of the data, and the logarithm of each softmax's
 * denominator. All three are in the dtype of the arithmetic. */
enum { MX_LOSSES, MX_LOSS_SLOPES, MX_LOSS_LOG_SUMS };

/* A backward operator takes the losses' gradient, one hidden output, and then the forward inputs. */
enum { MX_LOSS_GRAD, MX_LOSS_MEMO, MX_LOSS_INPUTS };

/* For the forward operator, and for the one that gives the gradients of any float weight and of any bias. */
size_t mx_linear_loss_workspace(const mx_call *call);
double mx_linear_loss_flops(const mx_call *call);
mx_status mx_linear_loss_kernel(const mx_call *call);
