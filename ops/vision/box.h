/* Axis-aligned boxes. The operators that use them compute in float32, so that ties fall as they do in MXNet. */
#pragma once

#include <math.h>

#include "ops/core/op.h"

typedef struct mx_box {
    float left, top, right, bottom;
} mx_box;

static inline float mx_box_width(mx_box box) { return box.right - box.left; }
static inline float mx_box_height(mx_box box) { return box.bottom - box.top; }
static inline float mx_box_x(mx_box box) { return (box.left + box.right) / 2; }
static inline float mx_box_y(mx_box box) { return (box.top + box.bottom) / 2; }

static inline mx_box mx_box_around(float x, float y, float width, float height) {
    return (mx_box){x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

static inline float mx_within(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

static inline mx_box mx_box_in_unit_square(mx_box b) {
    return (mx_box){mx_within(b.left, 0, 1), mx_within(b.top, 0, 1), mx_within(b.right, 0, 1),
                    mx_within(b.bottom, 0, 1)};
}

/* Intersection over union. */
static inline float mx_box_overlap(mx_box a, mx_box b) {
    const float width = (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
    const float height = (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
    const float shared = width > 0 && height > 0 ? width * height : 0;
    const float covered = mx_box_width(a) * mx_box_height(a) + mx_box_width(b) * mx_box_height(b) - shared;
    return covered > 0 ? shared / covered : 0;
}

/* The usual way to predict a box: its centre's distance from an anchor's, in units of the anchor's size, and the
 * logarithms of the ratios of their sizes. */
typedef struct mx_box_offsets {
    float at[4]; /* x, y, width, height */
} mx_box_offsets;

static inline mx_box_offsets mx_box_encode(mx_box anchor, mx_box box) {
    const float width = mx_box_width(anchor), height = mx_box_height(anchor);
    return (mx_box_offsets){{(mx_box_x(box) - mx_box_x(anchor)) / width, (mx_box_y(box) - mx_box_y(anchor)) / height,
                             logf(mx_box_width(box) / width), logf(mx_box_height(box) / height)}};
}

static inline mx_box mx_box_decode(mx_box anchor, mx_box_offsets offsets) {
    const float width = mx_box_width(anchor), height = mx_box_height(anchor), *at = offsets.at;
    return mx_box_around(at[0] * width + mx_box_x(anchor), at[1] * height + mx_box_y(anchor), expf(at[2]) * width,
                         expf(at[3]) * height);
}

/* How four numbers describe a box: left, top, right and bottom, or x, y, width and height. */
typedef enum mx_box_format { MX_BOX_CORNER, MX_BOX_CENTER } mx_box_format;

static inline mx_box mx_box_read(const float *at, mx_box_format format) {
    return format == MX_BOX_CORNER ? (mx_box){at[0], at[1], at[2], at[3]} : mx_box_around(at[0], at[1], at[2], at[3]);
}

#define MX_BOX_FORMAT_FIELD(type, field, usual, whose)             \
    MX_FIELD(type, field, CHOICE), MX_CHOICES("corner", "center"), \
        .preset = usual, .doc = "Whether " whose " are left, top, right and bottom, or x, y, width and height."

static inline mx_status mx_check_variances(const mx_reals *variances) {
    if (variances->count == 4) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected 4 entries in 'variances', got %" PRId64, variances->count);
}

#define MX_VARIANCES_FIELD(type)          \
    MX_FIELD(type, variances, REALS),     \
        .preset = "(0.1, 0.1, 0.2, 0.2)", \
        .doc = "The units of a box's offsets from its anchor: x, y, log width and log height."

#define MX_ON_BOXES \
    .family = "vision", .autocast = MX_AUTOCAST_FLOAT32, .dtypes = MX_DTYPE_BIT(MX_FLOAT32), .grad = mx_zero_grad
