#include "ops/attention/mask.h"

#include <math.h>
#include <string.h>

#include "ops/elementwise/checked.h"

mx_status mx_mask_check(const mx_attention *a) {
    const bool is_mask = a->attrs->masking != MX_BY_LENGTH;
    if (!a->mask.tensor || (is_mask && a->mask.tensor->dtype == MX_BOOL)) return MX_OK;
    double found;
    if (!mx_find_out_of_bounds(a->mask.tensor, (mx_bounds){0, is_mask ? 1 : (double)a->keys, true}, &found))
        return MX_OK;
    if (is_mask) return mx_fail(MX_ERR_ARGUMENT, MX_EXPECTED_MASK ", got %.9g", found);
    return mx_fail(MX_ERR_ARGUMENT, "expected whole lengths from 0 to %" PRId64 ", got %.9g", a->keys, found);
}

static void read_run(const mx_score_operand *operand, int64_t sample, int64_t head, int64_t query, int64_t key,
                     int64_t count, void *to, mx_dtype dtype) {
    const int64_t *strides = operand->strides;
    const int64_t at = sample * strides[MX_BY_SAMPLE] + head * strides[MX_BY_HEAD] + query * strides[MX_BY_QUERY] +
                       key * strides[MX_BY_KEY];
    const size_t size = mx_dtype_size(dtype);
    mx_convert(to, dtype, mx_element(operand->tensor, at), operand->tensor->dtype, strides[MX_BY_KEY] ? count : 1);
    for (int64_t i = 1; !strides[MX_BY_KEY] && i < count; i++) memcpy((char *)to + i * size, to, size);
}

static int64_t length_of(const mx_attention *a, int64_t sample) {
    int64_t length = a->keys;
    if (a->attrs->masking == MX_BY_LENGTH) read_run(&a->mask, sample, 0, 0, 0, 1, &length, MX_INT64);
    while (a->attrs->masking == MX_BY_KEY_MASK && length > 0) {
        uint8_t shown[MX_KEYS_AT_ONCE];
        const int64_t first = mx_max(length - MX_KEYS_AT_ONCE, 0);
        read_run(&a->mask, sample, 0, 0, first, length - first, shown, MX_BOOL);
        for (; length > first; length--)
            if (shown[length - first - 1]) return length;
    }
    return length;
}

/* The queries are the last steps within the length, as new tokens are over a cache. If the keys have room for them
 * and the length does not, both are one right-padded sequence, and start together. */
mx_sight mx_sight_of(const mx_attention *a, int64_t sample) {
    const int64_t length = length_of(a, sample), step = length - a->queries;
    return (mx_sight){a, sample, length, a->queries <= a->keys ? mx_max(step, 0) : step};
}

void mx_sight_offsets(const mx_sight *s, int64_t head, int64_t query, int64_t key, int64_t count, void *offsets) {
    const mx_attention *a = s->a;
    if (a->bias.tensor)
        read_run(&a->bias, s->sample, head, query, key, count, offsets, a->dtype);
    else
        memset(offsets, 0, (size_t)count * mx_dtype_size(a->dtype));
    if (!a->mask.tensor || a->attrs->masking == MX_BY_LENGTH) return;
    uint8_t shown[MX_KEYS_AT_ONCE];
    read_run(&a->mask, s->sample, head, query, key, count, shown, MX_BOOL);
    float *floats = offsets;
    double *doubles = offsets;
    if (a->dtype == MX_FLOAT32)
        for (int64_t k = 0; k < count; k++) floats[k] = shown[k] ? floats[k] : -INFINITY;
    else
        for (int64_t k = 0; k < count; k++) doubles[k] = shown[k] ? doubles[k] : -INFINITY;
}

uint32_t mx_dropout_least(const mx_attention_attrs *attrs) {
    return (uint32_t)lround(attrs->dropout * (UINT16_MAX + 1));
}
double mx_dropout_factor(const mx_attention_attrs *attrs) { return attrs->dropout < 1 ? 1 / (1 - attrs->dropout) : 0; }

void mx_sight_dropout(const mx_sight *s, int64_t head, int64_t query, int64_t key, int64_t count,
                      mx_dropout_bits *bits) {
    const mx_attention *a = s->a;
    mx_draw draw = a->call->draw;
    if (a->pass != MX_ATTENDS) memcpy(&draw, a->draw, sizeof draw);
    const int64_t blocks = mx_ceil_div(a->queries, MX_QUERIES_PER_BLOCK);
    const int64_t row = (s->sample * a->heads + head) * blocks + query / MX_QUERIES_PER_BLOCK;
    bits->least = mx_dropout_least(a->attrs);
    bits->factor = mx_dropout_factor(a->attrs);
    mx_random_blocks(draw, (uint64_t)(row * a->keys + key), count, bits->words);
}

static mx_status factors_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[1]); }

static mx_status factors_cpu(const mx_call *call) {
    const int64_t *dims = call->out[0].shape.dims;
    const mx_attention a = {call,
                            call->attrs,
                            MX_FINDS_GRADS,
                            .heads = dims[MX_BY_HEAD],
                            .queries = dims[MX_BY_QUERY],
                            .keys = dims[MX_BY_KEY],
                            .draw = call->in[0].data};
    double *factors = call->out[0].data;
    mx_dropout_bits bits;
    for (int64_t row = 0; row < dims[MX_BY_SAMPLE] * a.heads * a.queries; row++) {
        const int64_t head = row / a.queries, query = row % a.queries;
        for (int64_t key = 0; key < a.keys; key += MX_KEYS_AT_ONCE) {
            const int64_t count = mx_min(MX_KEYS_AT_ONCE, a.keys - key);
            mx_sight_dropout(&(mx_sight){&a, .sample = head / a.heads}, head % a.heads, query, key, count, &bits);
            for (int64_t k = 0; k < count; k++)
                *factors++ = bits.at[k][query % MX_QUERIES_PER_BLOCK] >= bits.least ? bits.factor : 0;
        }
    }
    return MX_OK;
}

const mx_op mx_op_attention_dropout = {
    .name = "_dropped_by_attention",
    .family = "attention",
    .doc = "What dropout multiplied attention's weights by.",
    .flags = MX_OP_INTERNAL,
    .attrs_size = sizeof(mx_attention_attrs),
    .inputs = {"memo", "weights"},
    .shape_inputs = MX_AT(1),
    .raw_inputs = MX_AT(0),
    .infer_shape = mx_infer_shape_of_last,
    .infer_dtype = factors_dtype,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .cpu = factors_cpu,
    .grad = mx_zero_grad,
};
