/* Convolution and its transpose, for other operators and for graph passes. */
#pragma once

#include "ops/cpu/conv.h"
#include "ops/product/bilinear.h"
#include "ops/product/fusion.h"

typedef enum mx_conv_layout {
    MX_LAYOUT_NONE,
    MX_LAYOUT_NCW,
    MX_LAYOUT_NCHW,
    MX_LAYOUT_NCDHW,
    MX_LAYOUT_NWC,
    MX_LAYOUT_NHWC,
    MX_LAYOUT_NDHWC
} mx_conv_layout;

/* A tuple with no items means 1 for `stride` and `dilate`, and 0 for the others. */
typedef struct mx_conv_attrs {
    mx_ints kernel, stride, dilate, pad;
    mx_ints adj, target_shape; /* Deconvolution's alone. */
    int64_t num_filter, num_group;
    bool no_bias;
    mx_conv_layout layout;
} mx_conv_attrs;

/* Whether the shapes themselves, and so the weights too, have their channels last. */
static inline bool mx_conv_is_nhwc(const mx_conv_attrs *attrs) { return attrs->layout >= MX_LAYOUT_NWC; }

/* All with mx_conv_attrs. The gradients take (dy, data, weight), and read only the shape of the one that they match. */
extern const mx_op mx_op_convolution, mx_op_convolution_v1;
extern const mx_op mx_op_backward_convolution_data, mx_op_backward_convolution_weight;
extern const mx_op mx_op_deconvolution, mx_op_backward_deconvolution_data, mx_op_backward_deconvolution_weight;

/* See fusion.h. */
typedef struct mx_fused_conv_attrs {
    mx_conv_attrs conv;
    mx_fusion fusion;
    mx_dtype packed_dtype; /* Of a packed weight, whose shape depends on it. */
} mx_fused_conv_attrs;

typedef struct mx_conv_pack_attrs {
    mx_conv_attrs conv;
    mx_ints data_shape; /* The packed form suits data of this shape alone. */
    mx_dtype dtype;     /* Of both. */
} mx_conv_pack_attrs;

extern const mx_op mx_op_fused_convolution, mx_op_pack_convolution_weight;

/* The batching rule of all the operators with mx_conv_attrs. */
void mx_batch_convolution(mx_builder *b, const struct mx_batching *v, mx_value *out);

/* Infers (data, weight) and the output. `is_transposed` means a deconvolution. */
mx_status mx_conv_infer(const mx_shapes *s, const mx_conv_attrs *attrs, bool is_transposed);

/* The work of a call whose shapes have passed inference. A deconvolution's x is its output. */
mx_conv mx_conv_describe(const mx_conv_attrs *attrs, bool is_transposed, const mx_bilinear_call *tensors);

/* The hooks of an operator that describes its work like that. Images that come channels-first, as those of 1 and 3
 * dimensions do, are transposed in the workspace. */
bool mx_conv_wants_channels_last(const mx_call *call);
size_t mx_conv_call_workspace(const mx_call *call, const mx_conv *conv);
mx_status mx_conv_call_run(const mx_call *call, const mx_conv *conv);
