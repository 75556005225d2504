/* Reads a call of any attention operator into the one description that all its kernels use. */
#include <math.h>

#include "ops/attention/attention.h"

/* `axes` says which axis of the scores each of the last four axes of the tensor is. */
static mx_score_operand score_operand(const mx_tensor *tensor, const int *axes) {
    mx_score_operand operand = {.tensor = tensor};
    const mx_shape *shape = &tensor->shape;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            operand.strides[axes[MX_SCORE_AXES - shape->rank + i]] = mx_shape_span(shape, i + 1, shape->rank);
    return operand;
}

static void read_parts(mx_attention *a, const mx_tensor *in, int arrays) {
    const int64_t heads[] = {a->heads, a->kv_heads, a->kv_heads};
    int64_t column = 0;
    for (int part = 0; part < MX_ATTENTION_PARTS; part++) {
        const int64_t units = in[part % arrays].shape.dims[2];
        a->widths[part] = units / (arrays == 1 ? a->heads + 2 * a->kv_heads : heads[part]);
        a->parts[part] = mx_rows_in(&in[part % arrays], column, units);
        if (a->pass == MX_FINDS_GRADS) a->grads[part] = mx_rows_in(&a->call->out[part % arrays], column, units);
        if (arrays == 1) column += heads[part] * a->widths[part];
    }
}

static void read_memo(mx_attention *a, const mx_tensor *memo) {
    const int64_t first = a->attrs->dropout > 0 ? MX_DRAW_ELEMENTS : 0;
    if (a->drops) a->draw = memo->data;
    a->log_sums = mx_element(memo, first);
    if (a->attrs->use_bias) a->rests = mx_element(memo, first + a->batch * a->heads * a->queries);
}

mx_attention mx_attention_of(const mx_call *call) {
    static const int mask_axes[][MX_SCORE_AXES] = {[MX_BY_MASK] = {0, MX_BY_SAMPLE, MX_BY_QUERY, MX_BY_KEY},
                                                   [MX_BY_LENGTH] = {0, 0, 0, MX_BY_SAMPLE},
                                                   [MX_BY_KEY_MASK] = {0, 0, MX_BY_SAMPLE, MX_BY_KEY}};
    static const int bias_axes[] = {MX_BY_SAMPLE, MX_BY_HEAD, MX_BY_QUERY, MX_BY_KEY};
    const mx_attention_attrs *attrs = call->attrs;
    const mx_attention_variant *variant = call->op->variant;
    const bool attends = variant->pass == MX_ATTENDS;
    const mx_tensor *in = call->in + (attends ? 0 : MX_ATTENTION_INPUTS);
    const mx_tensor *output = attends ? &call->out[0] : &call->in[MX_ATTENTION_OUTPUT];
    mx_attention a = {.call = call,
                      .attrs = attrs,
                      .pass = variant->pass,
                      .dtype = in->dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32,
                      .batch = in->shape.dims[0],
                      .heads = attrs->heads,
                      .kv_heads = mx_kv_heads(attrs),
                      .queries = in->shape.dims[1],
                      .keys = in[variant->arrays - 1].shape.dims[1],
                      .group = attrs->heads / mx_kv_heads(attrs),
                      .output = mx_rows_in(output, 0, output->shape.dims[2]),
                      .drops = attrs->dropout > 0 && call->is_train};
    read_parts(&a, in, variant->arrays);
    read_memo(&a, attends ? &call->out[1] : &call->in[MX_ATTENTION_MEMO]);
    if (!attends) a.output_grad = mx_rows_in(&call->in[MX_ATTENTION_GRAD], 0, a.output.ld);
    if (attrs->masking != MX_UNMASKED) a.mask = score_operand(&in[variant->arrays], mask_axes[attrs->masking]);
    if (attrs->use_bias) a.bias = score_operand(&call->in[call->num_in - 1], bias_axes);
    const int64_t farthest = mx_max(a.queries, a.keys);
    a.behind = attrs->window == MX_NONE ? farthest : mx_min(attrs->window - 1, farthest);
    a.ahead = attrs->causal ? 0 : a.behind;
    a.scale = isnan(attrs->scale) ? 1 / sqrt((double)a.widths[MX_QUERY]) : attrs->scale;
    return a;
}

double mx_attention_flops(const mx_call *call) {
    const mx_attention a = mx_attention_of(call);
    const bool is_causal = a.attrs->causal;
    const double queries = (double)(is_causal ? mx_min(a.keys, a.queries) : a.queries);
    const double keys = fmin((double)a.keys - (is_causal ? (queries - 1) / 2 : 0), (double)(a.behind + 1 + a.ahead));
    const int64_t depth = a.pass == MX_FINDS_GRADS ? 3 * a.widths[MX_KEY] + 2 * a.widths[MX_VALUE]
                                                   : a.widths[MX_KEY] + a.widths[MX_VALUE];
    return 2 * (double)(a.batch * a.heads) * queries * keys * (double)depth;
}
