/* Convolutions under vmap. Members that share the filters are just more images. Otherwise they become groups: their
 * channels lie side by side in each image, and each has its own filters. */
#include <string.h>

#include "ops/convolution/convolution.h"
#include "ops/shape/batch.h"

/* How many items come before the axis of channels, in images of this shape. */
static int64_t before_channels(const mx_conv_attrs *a, const mx_shape *images) {
    return mx_shape_span(images, 0, mx_conv_is_nhwc(a) ? images->rank - 1 : 1);
}

static mx_value as_groups(mx_builder *b, const mx_batching *v, int input) {
    mx_shape grouped = v->shapes[input];
    grouped.dims[mx_conv_is_nhwc(v->attrs) ? grouped.rank - 1 : 1] *= v->size;
    return mx_b_members_inside(b, v, input, before_channels(v->attrs, &v->shapes[input]), grouped);
}

void mx_batch_convolution(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_bilinear_role role = mx_bilinear_role_of(v->op);
    const int num_images = role == MX_BILINEAR_Y ? 1 : 2; /* The filters and any bias follow them. */
    bool shares_filters = role != MX_BILINEAR_B;
    for (int i = 0; i < v->num_in; i++) {
        shares_filters &= i < num_images || !v->is_batched[i];
        v->as[i] = i < num_images ? mx_folded(v, &v->shapes[i]) : v->shapes[i];
    }
    if (shares_filters) {
        mx_b_call_as(b, v, v->op, v->attrs, out);
        return;
    }
    if (v->size == 0) return;
    mx_conv_attrs grouped;
    memcpy(&grouped, v->attrs, sizeof grouped);
    grouped.num_filter *= v->size;
    grouped.num_group *= v->size;
    mx_value in[3];
    for (int i = 0; i < v->num_in; i++)
        in[i] = i < num_images ? as_groups(b, v, i) : mx_b_input(b, v, i, mx_folded(v, &v->shapes[i]));
    mx_b_call(b, v, &grouped, in, out);
    if (role != MX_BILINEAR_B) out[0] = mx_b_members_outside(b, v, out[0], 0, before_channels(&grouped, v->out_shapes));
}
