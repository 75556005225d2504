/* The operators of graphs that MXNet quantized, as composites over ops/quantized/affine.h.
 *
 * Their tensors are *ranged*: integers, with the minimum and maximum of the reals in two arrays of their own. The
 * quantization is symmetric, with no zero point: the scale is max(|min|, |max|) over the dtype's largest integer. The
 * rules follow MXNet's MKLDNN build, which alone runs them all. */
#pragma once

#include "ops/numpy/numpy.h"

typedef struct mx_ranged {
    mx_value integers, min, max;
} mx_ranged;

/* Some of MXNet's operators divide by 127 or 255 to get the scale, and others by 127.5 or 255.5. */
typedef enum mx_steps { MX_WHOLE_STEPS, MX_HALF_STEP_MORE } mx_steps;

/* The range that calibration found, or NaN. */
typedef struct mx_calibration {
    double min_calib_range, max_calib_range;
} mx_calibration;

// clang-format off
#define CALIBRATION(type) \
    {.name = "min_calib_range", .offset = offsetof(type, range.min_calib_range), .kind = MX_ATTR_REAL, \
     .preset = "None", .doc = "The least value that calibration saw."}, \
    {.name = "max_calib_range", .offset = offsetof(type, range.max_calib_range), .kind = MX_ATTR_REAL, \
     .preset = "None", .doc = "The greatest. Without both, the range is found from the data."}
// clang-format on

static inline bool mx_is_calibrated(mx_calibration c) { return !isnan(c.min_calib_range) && !isnan(c.max_calib_range); }

/* Input `first`, with its range at `range` and after it. */
static inline mx_ranged mx_ranged_input(const mx_parts *p, int first, int range) {
    return (mx_ranged){p->in[first], p->in[range], p->in[range + 1]};
}

static inline void mx_ranged_output(const mx_parts *p, mx_ranged x) {
    p->out[0] = x.integers, p->out[1] = x.min, p->out[2] = x.max;
}

mx_value mx_ranged_magnitude(const mx_parts *p, mx_ranged x); /* max(|min|, |max|). */
mx_value mx_ranged_scale(const mx_parts *p, mx_ranged x, mx_dtype dtype, mx_steps steps);
mx_value mx_ranged_reals(const mx_parts *p, mx_ranged x, mx_steps steps); /* Dequantizes. */
mx_value mx_ranged_zero(const mx_parts *p, mx_dtype dtype);

/* Ranges, with no integers yet: from -magnitude to magnitude; and as calibrated, or else that of the reals. */
mx_ranged mx_range_around_zero(const mx_parts *p, mx_value magnitude);
mx_ranged mx_range_for(const mx_parts *p, mx_value reals, mx_calibration range);

/* Quantizes reals into a range. */
mx_ranged mx_ranged_of(const mx_parts *p, mx_value reals, mx_ranged range, mx_dtype dtype, mx_steps steps);

/* Outputs the product of a and b, given as reals, in int32 whose scale is the product of their scales. */
void mx_ranged_output_product(const mx_parts *p, mx_value reals, mx_ranged a, mx_ranged b);

/* Gives the inputs from `first_range` on the dtype float32, and likewise any outputs after the first. */
mx_status mx_ranged_dtypes(const mx_types *t, int first_range, mx_dtype output);

/* Fills in those inputs from `first` on that are unknown as vectors of this length, and then runs the rule. So a
 * layer's data decides the shapes of its parameters, as in MXNet. */
mx_status mx_infer_with_vectors(const mx_shapes *s, int first, int64_t length);

#define RANGED(id, its_name, its_doc, ...) \
    MX_OP(ranged_##id) = {.name = (its_name), .family = "mkldnn", .doc = (its_doc), __VA_ARGS__}
#define RANGED_OUTPUTS .outputs = {"output", "min_output", "max_output"}
