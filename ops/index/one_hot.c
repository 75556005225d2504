#include <string.h>

#include "ops/core/axes.h"
#include "ops/gpu/map.h"
#include "ops/init/constant.h"
#include "ops/shape/window.h"

typedef struct one_hot_attrs {
    int64_t depth;
    mx_number on_value, off_value;
    mx_dtype dtype;
} one_hot_attrs;

static const mx_attr one_hot_schema[] = {
    {MX_FIELD(one_hot_attrs, depth, INT), .bound = MX_NON_NEGATIVE, .doc = "The length of the new last axis."},
    {MX_FIELD(one_hot_attrs, on_value, NUMBER), .preset = "1", .doc = "The value at each index."},
    {MX_FIELD(one_hot_attrs, off_value, NUMBER), .preset = "0", .doc = "The value elsewhere."},
    {MX_DTYPE_FIELD(one_hot_attrs)},
    {0},
};

static mx_status one_hot_shape(const mx_shapes *s) {
    mx_shape target = s->in[0];
    if (!mx_shape_has_rank(&target)) return MX_OK;
    MX_TRY(mx_shape_insert(&target, target.rank, ((const one_hot_attrs *)s->attrs)->depth));
    return mx_expect_output(s, 0, target);
}

static mx_status one_hot_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const one_hot_attrs *)t->attrs)->dtype);
}

static mx_status one_hot_cpu(const mx_call *call) {
    const one_hot_attrs *a = call->attrs;
    const mx_tensor *out = &call->out[0];
    const int64_t *indices = call->in[0].data, count = mx_tensor_size(&call->in[0]);
    const size_t size = mx_dtype_size(out->dtype);
    const int64_t on = mx_element_bits(a->on_value, out->dtype);
    const mx_window all = mx_window_of(out);
    mx_window_fill(&all, a->off_value);
    for (int64_t i = 0; i < count; i++)
        if (indices[i] >= 0 && indices[i] < a->depth)
            memcpy((char *)out->data + (i * a->depth + indices[i]) * size, &on, size);
    return MX_OK;
}

static mx_status one_hot_gpu(const mx_call *call) {
    const one_hot_attrs *a = call->attrs;
    mx_tensor indices = call->in[0];
    indices.shape.dims[indices.shape.rank++] = 1;
    return mx_gpu_map(call, &(mx_map_args){"out[0] = OWN(0) == i % (int64_t)number[0] ? number[1] : number[2]",
                                           call->out->dtype == MX_INT64 ? MX_INT64 : MX_FLOAT64,
                                           1,
                                           1,
                                           &indices,
                                           call->out,
                                           {mx_number_of_integer(a->depth), a->on_value, a->off_value}});
}

MX_OP(one_hot) = {
    .name = "one_hot",
    .aliases = {"_npx_one_hot"},
    .family = "index",
    .doc = "Turns each index into a row that is on at that position. An index out of range turns nothing on.",
    MX_SCHEMA(one_hot_attrs, one_hot_schema),
    .inputs = {"indices"},
    .infer_shape = one_hot_shape,
    .infer_dtype = one_hot_dtype,
    .dtypes = MX_ALL_DTYPES,
    .index_inputs = MX_AT(0),
    .independent_axes = mx_axes_of_first,
    .cpu = one_hot_cpu,
    .gpu = one_hot_gpu,
    .grad = mx_zero_grad,
};
