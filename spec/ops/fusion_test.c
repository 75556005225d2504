/* The fused operators, with weights plain and packed, against the operators that they stand for. */
#include "check.h"
#include "ops/convolution/convolution.h"
#include "ops/core/invoke.h"
#include "ops/elementwise/elementwise.h"
#include "ops/product/product.h"

static mx_ndarray *waves(mx_shape shape) {
    mx_ndarray *array;
    CHECK_OK(mx_array_new(&shape, MX_FLOAT32, (mx_context){MX_CPU, 0}, &array));
    float *values = mx_array_data(array);
    for (int64_t i = 0; i < mx_shape_size(&shape); i++) values[i] = sinf((float)(i * i % 1009 + shape.rank));
    return array;
}

static mx_ndarray *apply(const mx_op *op, const void *attrs, mx_ndarray *const *in, int count) {
    mx_ndarray *out = NULL;
    CHECK_OK(mx_op_invoke_simple(op, attrs, in, count, &out));
    return out;
}

static void replace(mx_ndarray **array, mx_ndarray *next) {
    mx_ndarray_release(*array);
    *array = next;
}

static void check_same(mx_ndarray *actual, mx_ndarray *expected) {
    CHECK(mx_shape_equal(&actual->shape, &expected->shape));
    CHECK_OK(mx_array_make_plain(actual));
    CHECK_OK(mx_array_make_plain(expected));
    const float *a = mx_array_data(actual), *e = mx_array_data(expected);
    for (int64_t i = 0; i < mx_shape_size(&actual->shape); i++) CHECK_NEAR(a[i], e[i], 1e-3);
}

/* `attrs` serves both operators, and `no_bias` and `fusion` point into it. */
typedef struct family {
    const mx_op *plain, *fused, *pack;
    const void *attrs, *pack_attrs;
    bool *no_bias;
    mx_fusion *fusion;
} family;

static void check_every_fusion(const family *f, mx_shape data, mx_shape weight) {
    static const mx_op *const activations[MX_FUSED_ACTIVATIONS] = {NULL,           &mx_op_relu,      &mx_op_clip,
                                                                   &mx_op_gelu,    &mx_op_gelu_tanh, &mx_op_silu,
                                                                   &mx_op_sigmoid, &mx_op_tanh,      &mx_op_hard_swish};
    static const mx_clip_attrs six = {{0, 0}, {6, 6}};
    for (int choice = 0; choice < 8 * MX_FUSED_ACTIVATIONS; choice++) {
        *f->no_bias = choice & 1;
        *f->fusion = (mx_fusion){choice & 2, (mx_fused_activation)(choice / 8), choice & 4};
        mx_ndarray *in[4] = {waves(data), waves(weight)};
        int count = 2;
        if (!*f->no_bias) in[count++] = waves(MX_SHAPE(weight.dims[0]));
        mx_ndarray *expected = apply(f->plain, f->attrs, in, count);
        if (f->fusion->has_residual) {
            in[count++] = waves(expected->shape);
            replace(&expected, apply(&mx_op_elemwise_add, NULL, (mx_ndarray *[]){expected, in[count - 1]}, 2));
        }
        if (f->fusion->activation) replace(&expected, apply(activations[f->fusion->activation], &six, &expected, 1));
        if (f->fusion->is_packed) replace(&in[1], apply(f->pack, f->pack_attrs, &in[1], 1));
        mx_ndarray *actual = apply(f->fused, f->attrs, in, count);
        check_same(actual, expected);
        mx_ndarray_release(actual);
        mx_ndarray_release(expected);
        for (int i = 0; i < count; i++) mx_ndarray_release(in[i]);
    }
}

static void check_convolution(mx_shape data, mx_shape weight, int64_t stride) {
    mx_fused_conv_attrs a = {.conv = {.num_filter = weight.dims[0], .num_group = data.dims[1] / weight.dims[1]}};
    for (int axis = 2; axis < data.rank; axis++) {
        a.conv.kernel.at[a.conv.kernel.count++] = weight.dims[axis];
        a.conv.stride.at[a.conv.stride.count++] = stride;
        a.conv.pad.at[a.conv.pad.count++] = weight.dims[axis] / 2;
    }
    mx_conv_pack_attrs pack = {a.conv, {data.rank, {0}}, MX_FLOAT32};
    memcpy(pack.data_shape.at, data.dims, sizeof data.dims);
    check_every_fusion(&(family){&mx_op_convolution, &mx_op_fused_convolution, &mx_op_pack_convolution_weight, &a,
                                 &pack, &a.conv.no_bias, &a.fusion},
                       data, weight);
}

TEST(convolutions_fuse_by_every_method) {
    check_convolution(MX_SHAPE(2, 19, 5, 7), MX_SHAPE(21, 19, 1, 1), 1);
    check_convolution(MX_SHAPE(2, 3, 9, 8), MX_SHAPE(21, 3, 3, 3), 2);
    check_convolution(MX_SHAPE(1, 32, 24, 24), MX_SHAPE(32, 32, 3, 3), 1);
    check_convolution(MX_SHAPE(1, 80, 12, 12), MX_SHAPE(80, 80, 3, 3), 1);
    check_convolution(MX_SHAPE(1, 8, 6, 6), MX_SHAPE(8, 1, 3, 3), 1);
    check_convolution(MX_SHAPE(2, 3, 11), MX_SHAPE(5, 3, 3), 1);
    check_convolution(MX_SHAPE(1, 2, 3, 4, 3), MX_SHAPE(3, 2, 3, 3, 3), 1);
    check_convolution(MX_SHAPE(0, 2, 3, 3), MX_SHAPE(3, 2, 3, 3), 1);
}

TEST(dense_layers_fuse) {
    mx_fused_dense_attrs a = {.dense = {.num_hidden = 70, .flatten = true}};
    const family dense = {&mx_op_fully_connected,
                          &mx_op_fused_fully_connected,
                          &mx_op_pack_fully_connected_weight,
                          &a,
                          NULL,
                          &a.dense.no_bias,
                          &a.fusion};
    check_every_fusion(&dense, MX_SHAPE(1, 5, 14), MX_SHAPE(70, 70));
    a.dense.flatten = false;
    check_every_fusion(&dense, MX_SHAPE(3, 5, 14), MX_SHAPE(70, 14));
}

TEST(a_weight_that_is_not_packed_for_the_data_is_refused) {
    const mx_fused_dense_attrs a = {{.num_hidden = 4, .no_bias = true}, {.is_packed = true}};
    mx_ndarray *in[] = {waves(MX_SHAPE(2, 8)), waves(MX_SHAPE(5))}, *out = NULL;
    CHECK_FAILS(mx_op_invoke_simple(&mx_op_fused_fully_connected, &a, in, 2, &out), MX_ERR_SHAPE, "'weight'");
    mx_ndarray_release(in[0]);
    mx_ndarray_release(in[1]);
}
