#include "ops/image/image.h"
#include "ops/shape/region.h"

typedef struct crop_attrs {
    int64_t x, y, width, height;
} crop_attrs;

static const mx_attr crop_schema[] = {
    {MX_FIELD(crop_attrs, x, INT), .bound = MX_NON_NEGATIVE, .doc = "The first column to keep, from 0."},
    {MX_FIELD(crop_attrs, y, INT), .bound = MX_NON_NEGATIVE, .doc = "The first row."},
    {MX_FIELD(crop_attrs, width, INT), .bound = MX_POSITIVE, .doc = "The number of columns."},
    {MX_FIELD(crop_attrs, height, INT), .bound = MX_POSITIVE, .doc = "The number of rows."},
    {0},
};

static mx_status narrow_to_box(const void *attrs, const mx_shape *like, mx_region *region) {
    const crop_attrs *a = attrs;
    const mx_shape whole = region->shape;
    MX_TRY(mx_check_image_rank(&whole));
    for (int i = 0; i < 2; i++) {
        const int axis = whole.rank + MX_IMAGE_HEIGHT + i;
        region->begin[axis] = i ? a->x : a->y;
        region->shape.dims[axis] = i ? a->width : a->height;
        if (whole.dims[axis] != MX_UNKNOWN && region->begin[axis] + region->shape.dims[axis] > whole.dims[axis])
            return mx_fail(MX_ERR_SHAPE,
                           "a box %" PRId64 " wide and %" PRId64 " high at x = %" PRId64 ", y = %" PRId64 " leaves %s",
                           a->width, a->height, a->x, a->y, MX_SHAPE_TEXT(&whole));
    }
    return MX_OK;
}

MX_CUT_PAIR(image_crop, "_backward_image_crop", crop_attrs, crop_schema, narrow_to_box);

MX_OP(image_crop) = {
    MX_IMAGE_OP(crop),
    .doc = "Cuts a box out of images of shape ([batch,] height, width, channels).",
    MX_SCHEMA(crop_attrs, crop_schema),
    .dtypes = MX_ALL_DTYPES,
    .infer_shape = mx_cut_shape,
    MX_ON_ANY_DEVICE(mx_cut_kernel),
    .grad = mx_cut_grad,
    .variant = &image_crop_cut,
};
