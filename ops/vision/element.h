/* Elements of a float32 or float64 tensor, for loops that are not worth a template. */
#pragma once

#include "ops/core/op.h"

static inline double mx_real_at(const mx_tensor *t, int64_t at) {
    return t->dtype == MX_FLOAT32 ? ((const float *)t->data)[at] : ((const double *)t->data)[at];
}

static inline void mx_set_real_at(const mx_tensor *t, int64_t at, double value) {
    if (t->dtype == MX_FLOAT32)
        ((float *)t->data)[at] = (float)value;
    else
        ((double *)t->data)[at] = value;
}
