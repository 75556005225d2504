/* Changes to the colours of one image of shape (height, width, channels), which is grey or RGB. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_color_kind {
    MX_COLOR_NONE,
    MX_COLOR_BRIGHTNESS, /* The next three scale by a factor: from black, the mean grey and each pixel's grey. */
    MX_COLOR_CONTRAST,
    MX_COLOR_SATURATION,
    MX_COLOR_HUE,   /* Turns by a fraction of the circle. */
    MX_COLOR_OFFSET /* Adds an amount to each channel. */
} mx_color_kind;

/* All numbers, so that an array of float64 can carry a list of them to the gradient. */
typedef struct mx_color_change {
    double kind, amounts[3];
} mx_color_change;

/* The tensors have one shape and any dtypes, and are the same bytes or share none. Bytes saturate, and are rounded
 * down. A grey image has no saturation, hue or offset to change. */
void mx_color_apply(const mx_color_change *change, const mx_tensor *to, const mx_tensor *from);

/* Turns the gradient of a change's result into that of its input, in place. Only a hue reads `input`. */
void mx_color_apply_back(const mx_color_change *change, const mx_tensor *gradient, const mx_tensor *input);
