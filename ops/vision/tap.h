/* Linear interpolation along one axis. Any position is safe: both pixels lie in [0, length), which is not empty. */
#pragma once

#include <math.h>

#include "ops/core/op.h"

/* A position that is NaN gives NaN for every weight and slope. */
typedef struct mx_tap {
    int64_t pixel[2];
    double weight[2];
    double slope[2]; /* Of the weights, as the position grows. */
} mx_tap;

/* Past either end, the end's pixel repeats. */
static inline mx_tap mx_tap_clamped(double position, int64_t length) {
    if (isnan(position)) return (mx_tap){.weight = {NAN, NAN}, .slope = {NAN, NAN}};
    if (position < 0) return (mx_tap){.weight = {1, 0}};
    if (position >= (double)(length - 1)) return (mx_tap){{length - 1, length - 1}, {1, 0}, {0, 0}};
    const int64_t low = (int64_t)position;
    const double fraction = position - (double)low;
    return (mx_tap){{low, low + 1}, {1 - fraction, fraction}, {-1, 1}};
}

/* Past either end, there are zeros. */
static inline mx_tap mx_tap_padded(double position, int64_t length) {
    if (position <= -1 || position >= (double)length) return (mx_tap){0};
    if (position < 0) return (mx_tap){{0, 0}, {0, 1 + position}, {0, 1}};
    if (position >= (double)(length - 1))
        return (mx_tap){{length - 1, length - 1}, {(double)length - position, 0}, {-1, 0}};
    return mx_tap_clamped(position, length);
}

/* Refuses an input whose axes `first` and `first + 1` are known to leave no pixel to read. */
static inline mx_status mx_check_has_pixels(const mx_shape *shape, int first) {
    if (shape->dims[first] != 0 && shape->dims[first + 1] != 0) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected images of at least one pixel, got %s", MX_SHAPE_TEXT(shape));
}
