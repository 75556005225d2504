/* Resizing images, in fixed point. */
#pragma once

#include "ndarray/image/image.h"

typedef enum mx_filter {
    /* OpenCV's, under MXNet's numbers and to within 1. Only the area filter smooths when it shrinks. */
    MX_FILTER_NEAREST,
    MX_FILTER_LINEAR,
    MX_FILTER_CUBIC,
    MX_FILTER_AREA,
    MX_FILTER_LANCZOS,
    /* Pillow's, to the bit. They widen as the image shrinks, which is antialiasing. */
    MX_FILTER_SMOOTH_BOX,
    MX_FILTER_SMOOTH_LINEAR,
    MX_FILTER_SMOOTH_CUBIC,
    MX_FILTER_SMOOTH_LANCZOS,
    MX_FILTERS
} mx_filter;

/* The inputs that one output of an OpenCV filter reads along an axis. A tap past an edge stands for the edge. */
typedef struct mx_footprint {
    mx_filter filter;
    int64_t low, high;
    double begin, end, total; /* What the output covers, and the sum of the weights before they are scaled. */
} mx_footprint;

/* Of output `position`, where an axis goes from one length to another. `shrinks` says that neither axis grows. */
mx_footprint mx_footprint_of(mx_filter filter, int64_t from, int64_t to, bool shrinks, int64_t position);

/* The weights sum to one. */
double mx_footprint_weight(const mx_footprint *footprint, int64_t tap);

/* Scales an image to `width` x `height`, and computes only the part of that in `window`. */
typedef struct mx_resize {
    int width, height;
    mx_filter filter;
    mx_rectangle window;
} mx_resize;

/* In bytes. It looks only at the size and channels of `from`. */
size_t mx_resize_workspace(const mx_resize *resize, const mx_image *from);

/* `to` has the window's size, and rows without gaps. */
void mx_resize_into(const mx_image *to, const mx_resize *resize, const mx_image *from, void *workspace);

/* Replaces the image, which is left alone on failure. */
mx_status mx_image_resize(mx_image *image, const mx_resize *resize);
