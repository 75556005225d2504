#include "ops/attention/attention.h"

#include <string.h>

#include "ops/core/derivative.h"

const mx_attr mx_attention_schema[] = {
    {MX_FIELD(mx_attention_attrs, heads, INT), .bound = MX_POSITIVE, .doc = "How many heads share the units."},
    {MX_FIELD(mx_attention_attrs, causal, BOOL), .preset = "False",
     .doc = "A query sees no key after its own step. The last query's step is the last key within the length, unless "
            "that length is less than the number of queries, which are then padded as the keys are."},
    {MX_FIELD(mx_attention_attrs, masking, CHOICE), MX_CHOICES("none", "mask", "length"), .preset = "none",
     .doc = "Takes one more input: a (queries, keys) or (batch, queries, keys) mask of 1 for keys to see and 0 for "
            "keys to hide, where "
            "batch and queries may be 1; or the number of keys in each sample."},
    {0},
};

enum { OUTPUT, LOG_SUMS };

/* Products take sizes as 32-bit integers. */
enum { MOST = 1 << 30 };

static int count_masks(const void *attrs) { return ((const mx_attention_attrs *)attrs)->masking != MX_UNMASKED; }

static int64_t either(int64_t a, int64_t b) { return a == MX_UNKNOWN ? b : a; }

static mx_status check_array(const mx_shapes *s, int position, int64_t parts) {
    const int64_t *dims = s->in[position].dims, pieces = parts * ((const mx_attention_attrs *)s->attrs)->heads;
    const char *name = s->op->inputs[position];
    if (dims[1] > MOST || dims[2] > MOST)
        return mx_fail(MX_ERR_SHAPE, "expected '%s' with at most %d steps and units, got %s", name, MOST,
                       MX_SHAPE_TEXT(&s->in[position]));
    if (dims[2] == MX_UNKNOWN || (dims[2] > 0 && dims[2] % pieces == 0)) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected '%s' whose last axis is a positive multiple of %" PRId64 ", got %s", name,
                   pieces, MX_SHAPE_TEXT(&s->in[position]));
}

static bool stretches_to(int64_t length, int64_t whole) {
    return length == 1 || length == whole || length == MX_UNKNOWN || whole == MX_UNKNOWN;
}

/* What both operators do once the output is worked out. */
static mx_status finish_shapes(const mx_shapes *s, int64_t keys) {
    const mx_attention_attrs *a = s->attrs;
    const int64_t batch = s->out[OUTPUT].dims[0], queries = s->out[OUTPUT].dims[1];
    const int last = s->num_in - 1;
    const mx_shape *mask = &s->in[last];
    MX_TRY(mx_expect_output(s, LOG_SUMS, MX_SHAPE(batch, a->heads, queries)));
    if (a->masking == MX_BY_LENGTH) return mx_expect_input(s, last, MX_SHAPE(batch));
    if (a->masking == MX_UNMASKED || !mx_shape_has_rank(mask)) return MX_OK;
    const bool fits = mask->rank == 2 || (mask->rank == 3 && stretches_to(mask->dims[0], batch));
    if (!fits || !stretches_to(mask->dims[mask->rank - 2], queries))
        return mx_fail(MX_ERR_SHAPE, "expected a 'mask' of 2 or 3 axes that broadcasts to %s, got %s",
                       MX_SHAPE_TEXT(&MX_SHAPE(batch, queries, keys)), MX_SHAPE_TEXT(mask));
    mx_shape expected = *mask;
    expected.dims[mask->rank - 1] = keys;
    return mx_expect_input(s, last, expected);
}

static mx_status attention_shape(const mx_shapes *s) {
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) MX_TRY(mx_expect_input(s, i, mx_shape_of_rank(3)));
    const int64_t *q = s->in[MX_QUERY].dims, *k = s->in[MX_KEY].dims, *v = s->in[MX_VALUE].dims;
    MX_TRY(mx_expect_output(s, OUTPUT, MX_SHAPE(either(q[0], either(k[0], v[0])), q[1], v[2])));
    const int64_t *out = s->out[OUTPUT].dims, keys = either(k[1], v[1]), units = either(q[2], k[2]);
    MX_TRY(mx_expect_input(s, MX_QUERY, MX_SHAPE(out[0], out[1], units)));
    MX_TRY(mx_expect_input(s, MX_KEY, MX_SHAPE(out[0], keys, units)));
    MX_TRY(mx_expect_input(s, MX_VALUE, MX_SHAPE(out[0], keys, out[2])));
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) MX_TRY(check_array(s, i, 1));
    return finish_shapes(s, keys);
}

static mx_status self_attention_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(3)));
    MX_TRY(check_array(s, 0, MX_ATTENTION_PARTS));
    const int64_t *in = s->in[0].dims, *out = s->out[OUTPUT].dims;
    const int64_t units = in[2] == MX_UNKNOWN ? MX_UNKNOWN : in[2] / MX_ATTENTION_PARTS;
    MX_TRY(mx_expect_output(s, OUTPUT, MX_SHAPE(in[0], in[1], units)));
    MX_TRY(mx_expect_input(s, 0, MX_SHAPE(out[0], out[1], MX_UNKNOWN)));
    return finish_shapes(s, out[1]);
}

/* The logarithms stay in the dtype that the kernel computes in. */
static mx_status attention_dtype(const mx_types *t) {
    MX_TRY(mx_infer_same_float(t));
    if (t->in[0] == MX_DTYPE_UNKNOWN) return MX_OK;
    return mx_expect_output_dtype(t, LOG_SUMS, t->in[0] == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32);
}

static void attention_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int arrays = mx_attention_arrays(g->op);
    mx_value inputs[MX_MAX_NAMES] = {g->dy[OUTPUT], g->out[OUTPUT], g->out[LOG_SUMS]};
    for (int i = 0; i < g->num_in; i++) inputs[MX_ATTENTION_INPUTS + i] = g->in[i];
    const mx_op *backward = arrays == 1 ? &mx_op_backward_self_attention : &mx_op_backward_attention;
    const mx_value first = mx_b_apply(builder, backward, g->attrs, inputs, MX_ATTENTION_INPUTS + g->num_in);
    for (int i = 0; i < arrays; i++) dx[i] = mx_b_output(first, i);
}

static int attention_inputs(const void *attrs) { return MX_ATTENTION_PARTS + count_masks(attrs); }
static int self_attention_inputs(const void *attrs) { return 1 + count_masks(attrs); }

#define ANY_ATTENTION                                                                                               \
    .family = "attention", MX_SCHEMA(mx_attention_attrs, mx_attention_schema), .workspace = mx_attention_workspace, \
    .cpu = mx_attention_cpu, .gpu = mx_attention_gpu, .gpu_accepts = mx_attention_gpu_accepts,                      \
    .gpu_workspace = mx_attention_gpu_workspace, .gpu_dtypes = MX_FLOATS, .flops = mx_attention_flops

#define ATTENDS(arrays)                                                                                              \
    ANY_ATTENTION, .extension = true, .outputs = {"output", "log_sums"}, .num_visible = mx_just_one,                 \
                   .optional_outputs = MX_AT(LOG_SUMS), .raw_inputs = MX_AT(arrays), .raw_outputs = MX_AT(LOG_SUMS), \
                   .infer_dtype = attention_dtype, .autocast = MX_AUTOCAST_NARROW,                                   \
                   .decompose = mx_decompose_attention, .grad = attention_grad

MX_OP(attention) = {
    .name = "_contrib_attention",
    .doc = "softmax(query * key^T / sqrt(width)) * value for each head, on (batch, time, units) arrays, in memory that "
           "grows linearly with time. A query that sees no key gives zeros.",
    ATTENDS(MX_ATTENTION_PARTS),
    .inputs = {"query", "key", "value", "mask"},
    .num_inputs = attention_inputs,
    .infer_shape = attention_shape,
};

MX_OP(self_attention) = {
    .name = "_contrib_self_attention",
    .doc = "_contrib_attention on one (batch, time, 3 * units) array, with queries, keys and values side by side.",
    ATTENDS(1),
    .inputs = {"data", "mask"},
    .num_inputs = self_attention_inputs,
    .infer_shape = self_attention_shape,
};

static int backward_inputs(const void *attrs) { return MX_ATTENTION_INPUTS + attention_inputs(attrs); }
static int backward_self_inputs(const void *attrs) { return MX_ATTENTION_INPUTS + self_attention_inputs(attrs); }

static mx_status backward_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[MX_ATTENTION_INPUTS + i]));
    return MX_OK;
}

/* The backward operator is a first derivative, whose inputs are those of the forward call and then its gradient. */
static void second_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int count = g->num_in - MX_ATTENTION_INPUTS;
    const mx_op *forward = mx_attention_arrays(g->op) == 1 ? &mx_op_self_attention : &mx_op_attention;
    mx_derivative_attrs first = {.op = forward, .num_in = count, .num_out = 1, .order = 1};
    memcpy(first.forward, g->attrs, sizeof(mx_attention_attrs));
    mx_value in[MX_MAX_NAMES], dy[MX_MAX_NAMES] = {0}, grads[MX_MAX_NAMES] = {0};
    memcpy(in, g->in + MX_ATTENTION_INPUTS, (size_t)count * sizeof *in);
    memcpy(dy, g->dy, (size_t)g->num_out * sizeof *dy);
    in[count] = g->in[MX_ATTENTION_GRAD];
    mx_b_derivative(builder, &first, g->in[MX_ATTENTION_LOG_SUMS], in, dy, grads);
    memcpy(dx + MX_ATTENTION_INPUTS, grads, (size_t)g->num_out * sizeof *dx);
    dx[MX_ATTENTION_GRAD] = grads[count];
}

#define GOES_BACK(arrays)                                                                              \
    ANY_ATTENTION, .flags = MX_OP_INTERNAL,                                                            \
                   .raw_inputs = MX_AT(MX_ATTENTION_LOG_SUMS) | MX_AT(MX_ATTENTION_INPUTS + (arrays)), \
                   .infer_shape = backward_shape, .grad = second_grad

MX_OP(backward_attention) = {
    .name = "_backward_attention",
    .doc = "The gradients of the queries, keys and values.",
    GOES_BACK(MX_ATTENTION_PARTS),
    .inputs = {"grad", "output", "log_sums", "query", "key", "value", "mask"},
    .num_inputs = backward_inputs,
    .outputs = {"query_grad", "key_grad", "value_grad"},
};

MX_OP(backward_self_attention) = {
    .name = "_backward_self_attention",
    .doc = "The gradients of the queries, keys and values, side by side.",
    GOES_BACK(1),
    .inputs = {"grad", "output", "log_sums", "data", "mask"},
    .num_inputs = backward_self_inputs,
};
