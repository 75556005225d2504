#include "ops/attention/attention.h"

#include <math.h>

#include "ndarray/base/number.h"
#include "ops/core/derivative.h"

static const mx_attr attention_schema[] = {
    {MX_FIELD(mx_attention_attrs, heads, INT), .bound = MX_POSITIVE, .doc = "How many heads share the units."},
    {MX_FIELD(mx_attention_attrs, causal, BOOL), .preset = "False",
     .doc = "A query sees no key after its own step. The last query's step is the last key within the length, unless "
            "that length is less than the number of queries, which are then padded as the keys are."},
    {MX_FIELD(mx_attention_attrs, masking, CHOICE), MX_CHOICES("none", "mask", "length", "keys"), .preset = "none",
     .doc = "Takes one more input: a (queries, keys) or (batch, queries, keys) mask of 1 for keys to see and 0 for "
            "keys to hide, where batch and queries may be 1; or the number of keys in each sample; or a (batch, keys) "
            "mask, whose last 1 ends the sample's length."},
    {MX_FIELD(mx_attention_attrs, kv_heads, INT), .preset = "None", .bound = MX_POSITIVE,
     .doc = "How many heads the keys and values have, if fewer. Each serves a group of neighbouring heads."},
    {MX_FIELD(mx_attention_attrs, window, INT), .preset = "None", .bound = MX_POSITIVE,
     .doc = "A query sees only the keys that are fewer than this many steps from its own."},
    {MX_FIELD(mx_attention_attrs, scale, REAL), .preset = "None",
     .doc = "Multiplies the scores; by default 1 / sqrt(width)."},
    {MX_FIELD(mx_attention_attrs, dropout, REAL), .preset = "0", .bound = MX_NON_NEGATIVE,
     .doc = "While training, the chance that a weight is dropped."},
    {MX_FIELD(mx_attention_attrs, use_bias, BOOL), .preset = "False",
     .doc = "Takes a last input, which broadcasts to (batch, heads, queries, keys) and is added to the scaled scores. "
            "Minus infinity hides a key."},
    {0},
};

enum { OUTPUT, MEMO };

/* Steps and their sums fit 32-bit integers. */
enum { MOST = 1 << 29 };

static int count_options(const void *attrs) {
    const mx_attention_attrs *a = attrs;
    return (a->masking != MX_UNMASKED) + a->use_bias;
}

static int64_t either(int64_t a, int64_t b) { return a == MX_UNKNOWN ? b : a; }

/* The units of `to` heads that are as wide as those of `from` heads. */
static int64_t units_for(int64_t to, int64_t units, int64_t from) {
    return units == MX_UNKNOWN ? MX_UNKNOWN : units / from * to;
}

static mx_status check_attrs(const mx_attention_attrs *a) {
    if (a->dropout > 1)
        return mx_fail(MX_ERR_ARGUMENT, "expected 'dropout' from 0 to 1, got %s", MX_NUMBER_TEXT(a->dropout));
    if (isinf(a->scale)) return mx_fail(MX_ERR_ARGUMENT, "expected a finite 'scale', got %s", MX_NUMBER_TEXT(a->scale));
    if (a->heads % mx_kv_heads(a) == 0) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected 'kv_heads' that divides the %" PRId64 " heads, got %" PRId64, a->heads,
                   a->kv_heads);
}

static mx_status check_array(const mx_shapes *s, int position, int64_t heads) {
    MX_TRY(mx_expect_input(s, position, mx_shape_of_rank(3)));
    const int64_t *dims = s->in[position].dims;
    const char *name = s->op->inputs[position];
    if (dims[1] > MOST || dims[2] > MOST)
        return mx_fail(MX_ERR_SHAPE, "expected '%s' with at most %d steps and units, got %s", name, MOST,
                       MX_SHAPE_TEXT(&s->in[position]));
    if (dims[2] == MX_UNKNOWN || (dims[2] > 0 && dims[2] % heads == 0)) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected '%s' whose last axis is a positive multiple of %" PRId64 ", got %s", name,
                   heads, MX_SHAPE_TEXT(&s->in[position]));
}

static bool broadcasts_to(const mx_shape *shape, mx_shape whole) {
    bool fits = shape->rank <= whole.rank;
    for (int i = 0; fits && i < shape->rank; i++) {
        const int64_t length = shape->dims[i], wanted = whole.dims[whole.rank - shape->rank + i];
        fits = length == 1 || length == wanted || length == MX_UNKNOWN || wanted == MX_UNKNOWN;
    }
    return fits;
}

static mx_status mask_shape(const mx_shapes *s, int64_t batch, int64_t queries, int64_t keys) {
    const mx_masking masking = ((const mx_attention_attrs *)s->attrs)->masking;
    const int position = mx_attention_arrays(s->op);
    if (masking == MX_UNMASKED) return MX_OK;
    if (masking == MX_BY_LENGTH) return mx_expect_input(s, position, MX_SHAPE(batch));
    if (masking == MX_BY_KEY_MASK) return mx_expect_input(s, position, MX_SHAPE(batch, keys));
    mx_shape mask = s->in[position];
    if (!mx_shape_has_rank(&mask)) return MX_OK;
    if (mask.rank < 2 || !broadcasts_to(&mask, MX_SHAPE(batch, queries, MX_UNKNOWN)))
        return mx_fail(MX_ERR_SHAPE, "expected a 'mask' of 2 or 3 axes that broadcasts to %s, got %s",
                       MX_SHAPE_TEXT(&MX_SHAPE(batch, queries, keys)), MX_SHAPE_TEXT(&mask));
    mask.dims[mask.rank - 1] = keys;
    return mx_expect_input(s, position, mask);
}

/* What both operators do once the output is worked out. */
static mx_status finish_shapes(const mx_shapes *s, int64_t keys) {
    const mx_attention_attrs *a = s->attrs;
    const int64_t batch = s->out[OUTPUT].dims[0], queries = s->out[OUTPUT].dims[1];
    const mx_shape *bias = &s->in[s->num_in - 1], scores = MX_SHAPE(batch, a->heads, queries, keys);
    MX_TRY(mask_shape(s, batch, queries, keys));
    if (a->use_bias && mx_shape_has_rank(bias) && !broadcasts_to(bias, scores))
        return mx_fail(MX_ERR_SHAPE, "expected a 'bias' that broadcasts to (batch, heads, queries, keys) = %s, got %s",
                       MX_SHAPE_TEXT(&scores), MX_SHAPE_TEXT(bias));
    if (batch == MX_UNKNOWN || queries == MX_UNKNOWN) return MX_OK;
    const int64_t logarithms = batch * a->heads * queries * (1 + a->use_bias);
    return mx_expect_output(s, MEMO, MX_SHAPE(logarithms + (a->dropout > 0 ? MX_DRAW_ELEMENTS : 0)));
}

static mx_status attention_shape(const mx_shapes *s) {
    const mx_attention_attrs *a = s->attrs;
    const int64_t heads = a->heads, kv_heads = mx_kv_heads(a);
    MX_TRY(check_attrs(a));
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) MX_TRY(check_array(s, i, i == MX_QUERY ? heads : kv_heads));
    const int64_t *q = s->in[MX_QUERY].dims, *k = s->in[MX_KEY].dims, *v = s->in[MX_VALUE].dims;
    MX_TRY(mx_expect_output(s, OUTPUT,
                            MX_SHAPE(either(q[0], either(k[0], v[0])), q[1], units_for(heads, v[2], kv_heads))));
    const int64_t *out = s->out[OUTPUT].dims, keys = either(k[1], v[1]);
    MX_TRY(mx_expect_input(s, MX_QUERY, MX_SHAPE(out[0], out[1], either(q[2], units_for(heads, k[2], kv_heads)))));
    MX_TRY(mx_expect_input(s, MX_KEY, MX_SHAPE(out[0], keys, units_for(kv_heads, q[2], heads))));
    MX_TRY(mx_expect_input(s, MX_VALUE, MX_SHAPE(out[0], keys, units_for(kv_heads, out[2], heads))));
    return finish_shapes(s, keys);
}

static mx_status self_attention_shape(const mx_shapes *s) {
    const mx_attention_attrs *a = s->attrs;
    const int64_t all_heads = a->heads + 2 * mx_kv_heads(a);
    MX_TRY(check_attrs(a));
    MX_TRY(check_array(s, 0, all_heads));
    const int64_t *in = s->in[0].dims, *out = s->out[OUTPUT].dims;
    MX_TRY(mx_expect_output(s, OUTPUT, MX_SHAPE(in[0], in[1], units_for(a->heads, in[2], all_heads))));
    MX_TRY(mx_expect_input(s, 0, MX_SHAPE(out[0], out[1], MX_UNKNOWN)));
    return finish_shapes(s, out[1]);
}

static bool has_16_bits(mx_dtype dtype) { return dtype == MX_FLOAT16 || dtype == MX_BFLOAT16; }

/* Keys and values may be a 16-bit cache for queries of another dtype. A bias may be any float. */
static mx_status attention_dtype(const mx_types *t) {
    const bool has_cache = mx_attention_arrays(t->op) > 1 && t->in[MX_QUERY] != MX_FLOAT64 &&
                           t->in[MX_QUERY] != MX_DTYPE_UNKNOWN && has_16_bits(t->in[MX_KEY]);
    mx_types alike = *t;
    alike.num_in = has_cache ? 1 : mx_attention_arrays(t->op);
    MX_TRY(mx_infer_same_float(&alike));
    if (has_cache) MX_TRY(mx_expect_input_dtype(t, MX_VALUE, t->in[MX_KEY]));
    if (t->in[0] == MX_DTYPE_UNKNOWN) return MX_OK;
    if (((const mx_attention_attrs *)t->attrs)->use_bias) {
        mx_dtype *bias = &t->in[t->num_in - 1];
        if (*bias == MX_DTYPE_UNKNOWN) *bias = t->in[0];
        if (!mx_dtype_is_float(*bias))
            return mx_fail(MX_ERR_DTYPE, "expected a floating-point 'bias', got %s", mx_dtype_name(*bias));
    }
    return mx_expect_output_dtype(t, MEMO, t->in[0] == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32);
}

extern const mx_op mx_op_backward_attention, mx_op_backward_self_attention;
extern const mx_op mx_op_backward_attention_bias, mx_op_backward_self_attention_bias;

static void attention_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int arrays = mx_attention_arrays(g->op), count = MX_ATTENTION_INPUTS + g->num_in;
    mx_value inputs[MX_MAX_NAMES] = {g->dy[OUTPUT], g->out[OUTPUT], g->out[MEMO]};
    for (int i = 0; i < g->num_in; i++) inputs[MX_ATTENTION_INPUTS + i] = g->in[i];
    const mx_op *backward = arrays == 1 ? &mx_op_backward_self_attention : &mx_op_backward_attention;
    const mx_value first = mx_b_apply(builder, backward, g->attrs, inputs, count);
    for (int i = 0; i < arrays; i++) dx[i] = mx_b_output(first, i);
    if (!((const mx_attention_attrs *)g->attrs)->use_bias) return;
    backward = arrays == 1 ? &mx_op_backward_self_attention_bias : &mx_op_backward_attention_bias;
    dx[g->num_in - 1] = mx_b_apply(builder, backward, g->attrs, inputs, count);
}

static int attention_inputs(const void *attrs) { return MX_ATTENTION_PARTS + count_options(attrs); }
static int self_attention_inputs(const void *attrs) { return 1 + count_options(attrs); }

static bool has_dropout(const void *attrs) { return ((const mx_attention_attrs *)attrs)->dropout > 0; }

#define ANY_ATTENTION(pass, arrays)                                                                                \
    .family = "attention", MX_SCHEMA(mx_attention_attrs, attention_schema), .dtypes = MX_FLOATS,                   \
    .batch = mx_batch_attention, .workspace = mx_attention_workspace, .cpu = mx_attention_cpu,                     \
    .gpu = mx_attention_gpu, .gpu_accepts = mx_attention_gpu_accepts, .gpu_workspace = mx_attention_gpu_workspace, \
    .flops = mx_attention_flops, .variant = (&(const mx_attention_variant){pass, arrays})

/* The mask and the bias, which start at this position. */
#define OPTIONS(position) (MX_AT(position) | MX_AT((position) + 1))

#define ATTENDS(arrays)                                                                                \
    ANY_ATTENTION(MX_ATTENDS, arrays),                                                                 \
        .flags = MX_OP_RANDOM, .draws = has_dropout, .extension = true, .outputs = {"output", "memo"}, \
        .num_visible = mx_just_one, .optional_outputs = MX_AT(MEMO), .raw_inputs = OPTIONS(arrays),    \
        .raw_outputs = MX_AT(MEMO), .infer_dtype = attention_dtype, .autocast = MX_AUTOCAST_NARROW,    \
        .decompose = mx_decompose_attention, .grad = attention_grad

MX_OP(attention) = {
    .name = "_contrib_attention",
    .doc = "softmax(scale * query * key^T + bias) * value for each head, on (batch, time, units) arrays, in memory "
           "that grows linearly with time. A query that sees no key gives zeros.",
    ATTENDS(MX_ATTENTION_PARTS),
    .inputs = {"query", "key", "value", "mask", "bias"},
    .num_inputs = attention_inputs,
    .infer_shape = attention_shape,
};

MX_OP(self_attention) = {
    .name = "_contrib_self_attention",
    .doc = "_contrib_attention on one array, whose units are the queries, keys and values side by side.",
    ATTENDS(1),
    .inputs = {"data", "mask", "bias"},
    .num_inputs = self_attention_inputs,
    .infer_shape = self_attention_shape,
};

static int backward_inputs(const void *attrs) { return MX_ATTENTION_INPUTS + attention_inputs(attrs); }
static int backward_self_inputs(const void *attrs) { return MX_ATTENTION_INPUTS + self_attention_inputs(attrs); }

/* The input whose gradient is output 0. */
static int first_differentiated(const mx_op *op, int num_in) {
    return ((const mx_attention_variant *)op->variant)->pass == MX_FINDS_GRADS ? MX_ATTENTION_INPUTS : num_in - 1;
}

static mx_status backward_shape(const mx_shapes *s) {
    const mx_shape *in = s->in + first_differentiated(s->op, s->num_in);
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, in[i]));
    return MX_OK;
}

static mx_status backward_dtype(const mx_types *t) {
    const mx_dtype *in = t->in + first_differentiated(t->op, t->num_in);
    for (int i = 0; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, in[i]));
    return mx_expect_input_dtype(t, MX_ATTENTION_GRAD, t->in[MX_ATTENTION_OUTPUT]);
}

static void second_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    _Static_assert(sizeof(mx_attention_attrs) <= MX_MAX_DECOMPOSED_ATTRS_BYTES, "a derivative holds the attributes");
    const mx_op *forward = mx_attention_arrays(g->op) == 1 ? &mx_op_self_attention : &mx_op_attention;
    const mx_mask given = (MX_AT(g->num_out) - 1) << (first_differentiated(g->op, g->num_in) - MX_ATTENTION_INPUTS);
    const mx_fused_backward fused = {forward, MX_ATTENTION_MEMO, MX_ATTENTION_INPUTS, g->num_in - MX_ATTENTION_INPUTS,
                                     ~given};
    mx_b_second_derivative(builder, g, fused, dx);
}

#define GOES_BACK(pass, arrays)                                                                                    \
    ANY_ATTENTION(pass, arrays), .flags = MX_OP_INTERNAL,                                                          \
                                 .raw_inputs = MX_AT(MX_ATTENTION_MEMO) | OPTIONS(MX_ATTENTION_INPUTS + (arrays)), \
                                 .infer_shape = backward_shape, .infer_dtype = backward_dtype, .grad = second_grad
#define APART(pass)                      \
    GOES_BACK(pass, MX_ATTENTION_PARTS), \
        .inputs = {"grad", "output", "memo", "query", "key", "value", "mask", "bias"}, .num_inputs = backward_inputs
#define SIDE_BY_SIDE(pass) \
    GOES_BACK(pass, 1), .inputs = {"grad", "output", "memo", "data", "mask", "bias"}, .num_inputs = backward_self_inputs

MX_OP(backward_attention) = {
    .name = "_backward_attention",
    .doc = "The gradients of the queries, keys and values.",
    APART(MX_FINDS_GRADS),
    .outputs = {"query_grad", "key_grad", "value_grad"},
};

MX_OP(backward_self_attention) = {
    .name = "_backward_self_attention",
    .doc = "The gradients of the queries, keys and values, side by side.",
    SIDE_BY_SIDE(MX_FINDS_GRADS),
};

MX_OP(backward_attention_bias) = {
    .name = "_backward_attention_bias",
    .doc = "The gradient of attention's bias.",
    APART(MX_FINDS_BIAS_GRAD),
};

MX_OP(backward_self_attention_bias) = {
    .name = "_backward_self_attention_bias",
    .doc = "The gradient of self-attention's bias.",
    SIDE_BY_SIDE(MX_FINDS_BIAS_GRAD),
};
