/* The runs of attributes that convolutions share. */
#pragma once

#include "ops/convolution/convolution.h"

#define FIELD(name, kind) MX_FIELD(mx_conv_attrs, name, kind)

// clang-format off
#define STEPS \
    {FIELD(stride, INTS), .preset = "()", .bound = MX_POSITIVE, .doc = "The step between windows; by default 1."}, \
    {FIELD(dilate, INTS), .preset = "()", .bound = MX_POSITIVE, .doc = "The step within a window; by default 1."}

#define WINDOW \
    {FIELD(kernel, INTS), .bound = MX_POSITIVE, .doc = "The size of a filter: (w), (h, w) or (d, h, w)."}, \
    STEPS

#define PADDING \
    {FIELD(pad, INTS), .preset = "()", .bound = MX_NON_NEGATIVE, .doc = "Zeros added at both ends of each axis."}

#define GROUPS \
    {FIELD(num_filter, INT), .bound = MX_POSITIVE, .doc = "The number of output channels."}, \
    {FIELD(num_group, INT), .preset = "1", .bound = MX_POSITIVE, \
     .doc = "Splits input and output channels into this many independent groups."}

#define FILTERS(no_bias_preset) \
    GROUPS, \
    {MX_IGNORED(workspace)}, \
    {FIELD(no_bias, BOOL), .preset = no_bias_preset, .doc = "Leaves out the bias."}, \
    {MX_IGNORED(cudnn_tune)}, \
    {MX_IGNORED(cudnn_off)}, \
    {FIELD(layout, CHOICE), MX_CHOICES("None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"), .preset = "None", \
     .doc = "The order of the axes in data, weight and output; by default channels are second."}

#define CONVOLUTION WINDOW, PADDING, FILTERS("False")
// clang-format on
