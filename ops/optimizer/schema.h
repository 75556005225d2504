/* The attributes that updates share. Each is a field of the mx_hyper that an operator's attributes start with. */
#pragma once

#include "ops/optimizer/rule.h"

#define REAL_AS(label, field, value) \
    .name = #label, .offset = offsetof(mx_hyper, field), .kind = MX_ATTR_REAL, .preset = (value)

#define LR REAL_AS(lr, lr, NULL), .doc = "The learning rate."
#define WD REAL_AS(wd, wd, "0"), .doc = "Weight decay: this multiple of the weight joins the gradient."
#define RESCALE REAL_AS(rescale_grad, rescale_grad, "1"), .doc = "Multiplies the gradient first."
#define CLIP_GRADIENT_AS(label) \
    REAL_AS(label, clip_gradient, "-1"), .doc = "Limits each element of the gradient, unless negative."
#define CLIP_GRADIENT CLIP_GRADIENT_AS(clip_gradient)
#define CLIP_WEIGHTS REAL_AS(clip_weights, clip_weights, "-1"), .doc = "Limits each new weight, unless negative."
#define MOMENTUM REAL_AS(momentum, decay1, "0"), .doc = "The share of the last step that is kept."
#define BETA1 REAL_AS(beta1, decay1, "0.9"), .doc = "The decay of the gradient's running mean."
#define BETA2 REAL_AS(beta2, decay2, "0.999"), .doc = "The decay of the squared gradient's running mean."
#define GAMMA1 REAL_AS(gamma1, decay1, "0.95"), .doc = "The decay of the running means."
#define GAMMA2 REAL_AS(gamma2, decay2, "0.9"), .doc = "The share of the last step that is kept."
#define EPSILON_OF(preset) REAL_AS(epsilon, epsilon, preset), .doc = "Keeps the divisor above zero."
#define EPSILON EPSILON_OF("1e-08")
#define STEP_NUMBER MX_FIELD(mx_hyper, t, INT), .doc = "The number of this update, from 1."
#define ETA REAL_AS(eta, eta, NULL), .doc = "Multiplies the whole step, decay included."
#define DECOUPLED_WD REAL_AS(wd, wd, "0"), .doc = "Weight decay: this multiple of the weight joins the step."
#define LAZY                                                 \
    MX_FIELD(mx_hyper, lazy_update, BOOL), .preset = "True", \
                                           .doc = "Leaves alone the rows that a sparse gradient lacks."

#define SCHEMA_OF(type, ...) .schema = (const mx_attr[]){__VA_ARGS__, {0}}, .attrs_size = sizeof(type)
#define SCHEMA(...) SCHEMA_OF(mx_hyper, __VA_ARGS__)

#define ON_A_MASTER_COPY ", applied to weight32: the float32 master copy of a 16-bit weight. States are float32 too."
