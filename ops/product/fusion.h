/* What _fused_Convolution and _fused_FullyConnected add to the plain operators, for graph passes to use.
 *
 * Their inputs are data, weight, then the bias unless `no_bias`, then the residual if there is one. Their attributes
 * start with the plain operator's. They have no gradient, so they are put in after the Gradient pass. */
#pragma once

#include "ops/cpu/epilogue.h"

typedef enum mx_fused_activation {
    MX_FUSED_NONE,
    MX_FUSED_RELU,
    /* The rest are for the CPU only. */
    MX_FUSED_RELU6,
    MX_FUSED_GELU,
    MX_FUSED_GELU_TANH,
    MX_FUSED_SILU,
    MX_FUSED_SIGMOID,
    MX_FUSED_TANH,
    MX_FUSED_HARD_SWISH,
    MX_FUSED_ACTIVATIONS
} mx_fused_activation;

/* The formula of each, or NULL. */
extern const struct mx_formula *const mx_fused_formulas[MX_FUSED_ACTIVATIONS];

typedef struct mx_fusion {
    bool has_residual;              /* An input of the output's shape is added. */
    mx_fused_activation activation; /* After that. */
    /* The weight comes from the family's _pack operator, which constant folding then runs once. Only for float32
     * and bfloat16 on the CPU. A packed weight is flat, and must not outlive the process: its form follows the
     * processor. */
    bool is_packed;
} mx_fusion;

#define MX_FUSION_FLAG(type, field, text) \
    { .name = #field, .offset = offsetof(type, fusion.field), .kind = MX_ATTR_BOOL, .preset = "False", .doc = text }
#define MX_FUSION_ATTRS(type)                                                                               \
    MX_FUSION_FLAG(type, has_residual, "Adds the last input."),                                             \
        {.name = "activation",                                                                              \
         .offset = offsetof(type, fusion.activation),                                                       \
         .kind = MX_ATTR_CHOICE,                                                                            \
         MX_CHOICES("none", "relu", "relu6", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hard_swish"), \
         .preset = "none",                                                                                  \
         .doc = "Is applied last."},                                                                        \
        MX_FUSION_FLAG(type, is_packed, "The weight is in the kernel's own form.")

/* Infers as `plain` does, and the residual, but not a packed weight. Gives the shape of the weight before packing. */
mx_status mx_fusion_infer_shape(const mx_shapes *s, const mx_fusion *fusion, const mx_op *plain, mx_shape *weight);

mx_status mx_fusion_infer_dtype(const mx_types *t, const mx_fusion *fusion);

/* Everything is float32, or bfloat16. */
mx_status mx_infer_packed_dtype(const mx_types *t);

static inline bool mx_fusion_suits_gpu(const mx_fusion *fusion) {
    return !fusion->is_packed && fusion->activation <= MX_FUSED_RELU;
}

mx_epilogue mx_fusion_epilogue(const mx_call *call, const mx_fusion *fusion);
