/* Layers on ranged tensors. Each is its float operator between dequantizing and quantizing. */
#include <stdio.h>

#include "ops/convolution/schema.h"
#include "ops/index/take.h"
#include "ops/mkldnn/ranged.h"
#include "ops/nn/pooling.h"
#include "ops/product/product.h"

/* Calls the main part with all of the call's own attributes. */
static mx_value main_part(const mx_parts *p, const mx_value *inputs, int count) {
    char text[MX_MAX_ATTRS_BYTES] = "";
    size_t length = 0;
    for (const mx_attr *attr = p->op->schema; attr->name && length < sizeof text; attr++)
        if (attr->kind != MX_ATTR_IGNORED)
            length += (size_t)snprintf(text + length, sizeof text - length, " %s=%s", attr->name,
                                       mx_np_format(attr, p->attrs).text);
    return mx_part(p, inputs, count, "%s%s", mx_main_part(p), text);
}

/* Convolution and FullyConnected. The inputs are the tensors, and then the range of each. */

static void layer(const mx_parts *p) {
    const int count = p->num_in / 3;
    mx_value reals[3];
    for (int i = 0; i < count; i++) reals[i] = mx_ranged_reals(p, mx_ranged_input(p, i, count + 2 * i), MX_WHOLE_STEPS);
    mx_ranged_output_product(p, main_part(p, reals, count), mx_ranged_input(p, 0, count),
                             mx_ranged_input(p, 1, count + 2));
}

static mx_status layer_dtype(const mx_types *t) {
    for (int i = 1; i < t->num_in / 3; i++)
        if (t->in[i] == MX_DTYPE_UNKNOWN) t->in[i] = MX_INT8;
    return mx_ranged_dtypes(t, t->num_in / 3, MX_INT32);
}

static mx_status layer_shape(const mx_shapes *s, const mx_op *plain) {
    for (int i = s->num_in / 3; i < s->num_in; i++) MX_TRY(mx_expect_input(s, i, MX_SHAPE(1)));
    for (int i = 1; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, MX_SHAPE(1)));
    return plain->infer_shape(&(mx_shapes){plain, s->attrs, s->num_in / 3, 1, s->in, s->out});
}

static const mx_attr conv_schema[] = {CONVOLUTION, {0}};

static int conv_inputs(const void *attrs) { return ((const mx_conv_attrs *)attrs)->no_bias ? 6 : 9; }
static mx_status conv_shape(const mx_shapes *s) { return layer_shape(s, &mx_op_convolution); }

#define LAYER .inputs = {"data", "weight", "bias"}, RANGED_OUTPUTS, .infer_dtype = layer_dtype

RANGED(conv, "_contrib_quantized_conv",
       "Convolution of 8-bit tensors into int32. The least and greatest value of each follow.",
       .aliases = {"_npx_quantized_conv"}, MX_SCHEMA(mx_conv_attrs, conv_schema), LAYER, .num_inputs = conv_inputs,
       .infer_shape = conv_shape, MX_COMPOSITE(layer, "Convolution"));

static int dense_inputs(const void *attrs) { return ((const mx_dense_attrs *)attrs)->no_bias ? 6 : 9; }
static mx_status dense_shape(const mx_shapes *s) { return layer_shape(s, &mx_op_fully_connected); }

RANGED(fully_connected, "_contrib_quantized_fully_connected",
       "FullyConnected of 8-bit tensors into int32. The least and greatest value of each follow.",
       .aliases = {"_npx_quantized_fully_connected"}, MX_SCHEMA(mx_dense_attrs, mx_dense_schema), LAYER,
       .num_inputs = dense_inputs, .infer_shape = dense_shape, MX_COMPOSITE(layer, "FullyConnected"));

/* Operators that keep the range, and so work on the integers as they are. */

static mx_status kept_dtype(const mx_types *t) { return mx_ranged_dtypes(t, t->num_in - 2, t->in[t->num_in - 3]); }

static void give_with_range(const mx_parts *p, mx_value integers) {
    mx_ranged_output(p, (mx_ranged){integers, p->in[p->num_in - 2], p->in[p->num_in - 1]});
}

/* Runs the float operator on the integers themselves, and rounds its result. */
static void on_integers(const mx_parts *p) {
    const mx_value one = mx_np_constant(p, mx_number_of_integer(1), MX_FLOAT32),
                   zero = mx_ranged_zero(p, DTYPE(p->in[0]));
    const mx_value steps = PART3(p->in[0], one, zero, "_contrib_dequantize_linear");
    give_with_range(p, PART3(main_part(p, &steps, 1), one, zero, "_contrib_quantize_linear"));
}

#define KEEPS_RANGE .inputs = {"data", "min_data", "max_data"}, RANGED_OUTPUTS, .infer_dtype = kept_dtype

RANGED(pooling, "_contrib_quantized_pooling", "Pooling of 8-bit data. An average is rounded.",
       .aliases = {"_npx_quantized_pooling"}, MX_SCHEMA(mx_pooling_attrs, mx_pooling_schema), KEEPS_RANGE,
       MX_COMPOSITE(on_integers, "Pooling"));

typedef struct act_attrs {
    int act_type;
} act_attrs;

static const mx_attr act_schema[] = {
    {MX_FIELD(act_attrs, act_type, CHOICE), MX_CHOICES("relu"), .doc = "The only one that keeps a scale."},
    {0},
};

RANGED(act, "_contrib_quantized_act", "ReLU of 8-bit data.", .aliases = {"_npx_quantized_act"},
       MX_SCHEMA(act_attrs, act_schema), KEEPS_RANGE, MX_COMPOSITE(on_integers, "Activation"));

static void flatten(const mx_parts *p) { give_with_range(p, PART1(p->in[0], "Flatten")); }

RANGED(flatten, "_contrib_quantized_flatten", "Flatten of 8-bit data.", .aliases = {"_npx_quantized_flatten"},
       KEEPS_RANGE, MX_COMPOSITE(flatten));

static mx_status embedding_dtype(const mx_types *t) {
    if (t->in[1] == MX_DTYPE_UNKNOWN) t->in[1] = MX_INT8;
    return kept_dtype(t);
}

static mx_status embedding_shape(const mx_shapes *s) {
    MX_TRY(mx_op_embedding.infer_shape(&(mx_shapes){&mx_op_embedding, s->attrs, 2, 1, s->in, s->out}));
    return mx_infer_with_vectors(s, 2, 1);
}

static void embedding(const mx_parts *p) { give_with_range(p, main_part(p, p->in, 2)); }

RANGED(embedding, "_contrib_quantized_embedding", "Embedding with an 8-bit table.",
       .aliases = {"_npx_quantized_embedding"}, MX_SCHEMA(mx_embedding_attrs, mx_embedding_schema),
       .inputs = {"data", "weight", "min_weight", "max_weight"}, RANGED_OUTPUTS, .infer_dtype = embedding_dtype,
       .infer_shape = embedding_shape, MX_COMPOSITE(embedding, "Embedding"));
