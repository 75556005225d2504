/* Making quantized weights. */

#include <stdatomic.h>

#include "ops/core/axes.h"
#include "ops/cpu/rows.h"
#include "ops/quantized/quantized.h"

typedef struct quantize_attrs {
    mx_quant format;
} quantize_attrs;

static const mx_attr quantize_schema[] = {{MX_FORMAT_FIELD(quantize_attrs)}, {0}};

static const mx_quant_format *format_of(const void *attrs) {
    return &mx_quant_formats[((const quantize_attrs *)attrs)->format];
}

static mx_status quantize_shape(const mx_shapes *s) {
    const mx_quant_format *f = format_of(s->attrs);
    if (!f->encode) return mx_fail(MX_ERR_UNSUPPORTED, "%s can only be read: expected q8_0 or q4_0", f->name);
    MX_TRY(mx_expect_rank_from(s, 0, 1));
    mx_shape blocks = s->in[0];
    if (!mx_shape_has_rank(&blocks)) return MX_OK;
    int64_t *length = &blocks.dims[blocks.rank - 1];
    if (*length > 0 && *length % f->block_values)
        return mx_fail(MX_ERR_SHAPE, "expected a last axis that is a multiple of %d, got shape %s", f->block_values,
                       MX_SHAPE_TEXT(&blocks));
    if (*length > 0) *length /= f->block_values;
    MX_TRY(mx_shape_insert(&blocks, blocks.rank, f->block_bytes));
    return mx_expect_output(s, 0, blocks);
}

static mx_status quantize_dtype(const mx_types *t) {
    MX_TRY(mx_infer_same_float(t));
    return mx_expect_output_dtype(t, 0, MX_UINT8);
}

typedef struct encoding {
    const mx_quant_format *format;
    const mx_tensor *from;
    uint8_t *to;
    atomic_bool *has_failed;
} encoding;

static void encode_blocks(const void *context, int64_t begin, int64_t end) {
    const encoding *e = context;
    const mx_quant_format *f = e->format;
    const int64_t step = MX_MOST_BLOCK_VALUES / f->block_values;
    float values[MX_MOST_BLOCK_VALUES];
    for (int64_t first = begin; first < end; first += step) {
        const int64_t count = mx_min(step, end - first);
        mx_convert(values, MX_FLOAT32, mx_element(e->from, first * f->block_values), e->from->dtype,
                   count * f->block_values);
        for (int64_t i = 0; i < count; i++)
            if (!f->encode(e->to + (first + i) * f->block_bytes, values + i * f->block_values)) *e->has_failed = true;
    }
}

static mx_status quantize_cpu(const mx_call *call) {
    const mx_quant_format *f = format_of(call->attrs);
    atomic_bool has_failed = false;
    const encoding e = {f, &call->in[0], call->out[0].data, &has_failed};
    mx_parallel_ranges(mx_tensor_size(e.from) / f->block_values, 2 * (int64_t)f->block_values, 1, encode_blocks, &e);
    if (!has_failed) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "the weights hold NaN, infinity or a value too large for the float16 scales of %s",
                   f->name);
}

MX_OP(quantize_weight) = {
    .name = "_contrib_quantize_weight",
    .family = "quantized",
    .doc = "Rounds floats of shape (..., length) to q8_0 or q4_0, as uint8 of shape (..., blocks, bytes in a block).",
    .extension = true,
    MX_SCHEMA(quantize_attrs, quantize_schema),
    .inputs = {"data"},
    .infer_shape = quantize_shape,
    .infer_dtype = quantize_dtype,
    .dtypes = MX_FLOATS,
    .raw_outputs = MX_AT(0),
    .cpu = quantize_cpu,
    .grad = mx_zero_grad,
};
