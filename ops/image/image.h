/* What the operators on decoded images share. */
#pragma once

#include "ops/core/op.h"

/* Where the axes of ([batch,] height, width, channels) are, counted back from the rank. */
enum { MX_IMAGE_HEIGHT = -3, MX_IMAGE_WIDTH = -2, MX_IMAGE_CHANNELS = -1 };

static inline int64_t mx_image_length(const mx_shape *shape, int axis) { return shape->dims[shape->rank + axis]; }

static inline mx_status mx_check_image_rank(const mx_shape *shape) {
    if (!mx_shape_has_rank(shape) || shape->rank == 3 || shape->rank == 4) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected an image of 3 axes or a batch of 4, got %s", MX_SHAPE_TEXT(shape));
}

#define MX_IMAGE_OP(id) .name = "_image_" #id, .aliases = {"_npx__image_" #id}, .family = "image", .inputs = {"data"}
