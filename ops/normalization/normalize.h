/* The layers that bring data to zero mean and unit variance, then scale it by gamma and shift it by beta. They differ
 * only in which elements share statistics, so they have one set of attributes, kernels and gradients.
 *
 * Each takes (data, gamma, beta), then any running statistics, and gives (output, mean, spread). No gradient flows back
 * from the last two. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/normalization/normalize_shared.h"

/* What a layer's variant points to. */
typedef struct mx_norm_kind {
    enum { MX_PER_CHANNEL, MX_PER_INSTANCE, MX_PER_GROUP, MX_PER_LINE } scope;
    mx_norm_spread spread;
    bool has_relu, unused[3];
} mx_norm_kind;

/* A layer's schema lists the fields that apply to it. Attributes are compared as memory, and these are passed by value,
 * which would leave padding indeterminate: hence the unused fields. */
typedef struct mx_norm_attrs {
    double eps, momentum;
    double ceiling; /* Unless it is 0, the output is clipped between 0 and this, as by ReLU6. Only on the CPU. */
    int64_t axis, num_groups;
    bool fix_gamma, use_global_stats, output_mean_var, unused;
    mx_norm_kind kind; /* Only the backward operator's is set; see mx_norm_settings. */
} mx_norm_attrs;

extern const mx_op mx_op_batch_norm, mx_op_batch_norm_v1, mx_op_cudnn_batch_norm, mx_op_batch_norm_relu;
extern const mx_op mx_op_sync_batch_norm, mx_op_batch_norm_clip, mx_op_layer_norm;

/* (dy, data, gamma, beta, mean, spread) to the gradients of (data, gamma, beta). */
extern const mx_op mx_op_backward_norm;

/* 1 in training mode, and otherwise 0. */
extern const mx_op mx_op_is_training;

/* The attributes of a layer or of the backward operator, with `kind` and `axis` filled in. */
mx_norm_attrs mx_norm_settings(const mx_op *op, const void *attrs);

mx_status mx_norm_shape(const mx_shapes *s);
mx_status mx_norm_dtype(const mx_types *t);
bool mx_norm_wants_channels_last(const mx_call *call);
size_t mx_norm_workspace(const mx_call *call);
mx_status mx_norm_cpu(const mx_call *call);
mx_grad_rule mx_norm_grad;
void mx_norm_batch(mx_builder *builder, const struct mx_batching *v, mx_value *out); /* In both directions. */

/* A GPU's kernel serves both directions. */
bool mx_norm_gpu_accepts(const mx_call *call);
size_t mx_norm_gpu_workspace(const mx_call *call);
mx_status mx_norm_gpu(const mx_call *call);
#define MX_NORMALISES_ON_GPU                                                                             \
    .gpu_dtypes = MX_FLOATS, .gpu_accepts = mx_norm_gpu_accepts, .gpu_workspace = mx_norm_gpu_workspace, \
    .gpu = mx_norm_gpu
