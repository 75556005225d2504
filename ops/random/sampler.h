/* What the operators that draw from a distribution share. */
#pragma once

#include "ops/core/op.h"

typedef struct mx_sampler_attrs {
    union {
        struct {
            double low, high;
        };
        struct {
            double loc, scale;
        };
        struct {
            int64_t first, limit;
        };
        double parameters[2];
    };
    mx_ints shape;
    mx_dtype dtype;
} mx_sampler_attrs;

#define MX_SAMPLER_SHAPE \
    MX_FIELD(mx_sampler_attrs, shape, INTS), .preset = "None", .doc = "By default that of `out`, or else (1,)."
#define MX_SAMPLER_DTYPE(usual) \
    MX_FIELD(mx_sampler_attrs, dtype, DTYPE), .preset = "None", .doc = "By default that of `out`, or else " usual "."

/* Inference from the attributes, and from an input that lends its shape and dtype. The dtypes are floats. */
mx_status mx_sampler_shape(const mx_shapes *s);
mx_status mx_sampler_dtype(const mx_types *t);
mx_status mx_sampler_like_dtype(const mx_types *t);

void mx_sampler_batch(mx_builder *b, const struct mx_batching *v, mx_value *out);

/* A ceiling that stays below `high` when it is rounded to the dtype. */
double mx_uniform_top(double low, double high, mx_dtype dtype);

#define MX_SAMPLER(table)                                                                                  \
    .family = "random", .autocast = MX_AUTOCAST_FLOAT32, .flags = MX_OP_RANDOM, .batch = mx_sampler_batch, \
    MX_SCHEMA(mx_sampler_attrs, table)
#define MX_SAMPLES_LIKE \
    .inputs = {"data"}, .shape_inputs = MX_AT(0), .infer_dtype = mx_sampler_like_dtype, .grad = mx_zero_grad
