/* Resizing whole images by a filter along each axis, from input 0 of a call to its output. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_filter {
    MX_FILTER_NEAREST, /* The first five are OpenCV's, by its numbers. */
    MX_FILTER_LINEAR,
    MX_FILTER_CUBIC,
    MX_FILTER_AREA,
    MX_FILTER_LANCZOS,
    MX_FILTER_CORNERS, /* Linear, with the first and last pixels of both images in line. */
    MX_FILTER_CENTRES  /* Linear, but an axis that shrinks to one pixel keeps its first. */
} mx_filter;

typedef struct mx_resampling {
    mx_filter filter;
    bool is_hwc;     /* The shapes are ([batch,] height, width, channels), not (batch, channels, height, width). */
    bool is_adjoint; /* Applies the transpose of the map from the output's size to the input's. */
} mx_resampling;

/* The tensors are float32, float64 or uint8, which is rounded. */
size_t mx_resample_workspace(const mx_call *call, mx_resampling how);
mx_status mx_resample(const mx_call *call, mx_resampling how);

/* Describes the gradient of input 0. */
mx_value mx_b_resample_back(mx_builder *builder, const mx_grad *g, mx_resampling how);
