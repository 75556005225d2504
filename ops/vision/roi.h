/* Pooling regions of images into bins. The operators differ in where a region's bins lie and in how a bin weighs its
 * pixels; one walker serves them all. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_roi_kind { MX_ROI_MAX, MX_ROI_ALIGN, MX_ROI_AVERAGE, MX_ROI_DEFORMABLE } mx_roi_kind;

enum { MX_ROI_MOST_SAMPLES = 1024 }; /* That an attribute may ask for along a bin's side. */

typedef struct mx_roi_walk {
    mx_roi_kind kind;
    int64_t bins[2], groups[2]; /* Along y and x. Each group of bins reads input channels of its own. */
    int64_t samples;            /* Along a bin's side. Unless positive, about one a pixel. */
    bool is_aligned;
    float scale;
    double shift_unit;
} mx_roi_walk;

typedef enum mx_roi_pass {
    MX_ROI_POOL,   /* (data, rois, shifts) to the bins. */
    MX_ROI_SPREAD, /* (dy, data, rois, shifts) to the gradient of the data, which only maxima read. */
    MX_ROI_SHIFT,  /* The same to the gradient of the shifts. */
    MX_ROI_PICK    /* (values, data, rois) to the values that are where the data has its maxima. */
} mx_roi_pass;

/* Images and bins are channels-last. The shifts may be left out. */
size_t mx_roi_workspace(const mx_call *call);
void mx_roi_run(const mx_call *call, mx_roi_pass pass, const mx_roi_walk *walk);
