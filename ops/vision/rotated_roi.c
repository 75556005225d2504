/* ROIAlign for regions that are turned. Their samples lie on no grid of the image, so each is interpolated alone. */
#include "ops/vision/element.h"
#include "ops/vision/roi.h"
#include "ops/vision/tap.h"

enum { DATA, ROIS, ROW_LENGTH = 6 };

typedef struct rotated_attrs {
    mx_ints pooled_size;
    double spatial_scale;
    int64_t sampling_ratio;
} rotated_attrs;

static const mx_attr rotated_schema[] = {
    {MX_FIELD(rotated_attrs, pooled_size, INTS), .bound = MX_POSITIVE, .doc = "The rows and columns of bins."},
    {MX_FIELD(rotated_attrs, spatial_scale, REAL), .doc = "Multiplies a region's lengths, to give pixels of `data`."},
    {MX_FIELD(rotated_attrs, sampling_ratio, INT), .preset = "-1",
     .doc = "The samples along a bin's side. Unless positive, about one a pixel."},
    {0},
};

static mx_status rotated_shape(const mx_shapes *s) {
    const rotated_attrs *a = s->attrs;
    if (a->pooled_size.count != 2)
        return mx_fail(MX_ERR_ARGUMENT, "expected 2 numbers in 'pooled_size', got %" PRId64, a->pooled_size.count);
    MX_TRY(mx_expect_input(s, DATA, mx_shape_of_rank(4)));
    MX_TRY(mx_expect_input(s, ROIS, MX_SHAPE(MX_UNKNOWN, ROW_LENGTH)));
    MX_TRY(mx_check_has_pixels(&s->in[DATA], 2));
    return mx_expect_output(
        s, 0, MX_SHAPE(s->in[ROIS].dims[0], s->in[DATA].dims[1], a->pooled_size.at[0], a->pooled_size.at[1]));
}

/* Each pair is along y and then x. */
typedef struct region {
    int64_t image; /* -1 for a region that takes no part. */
    double centre[2], size[2], samples[2], sine, cosine;
} region;

static region region_at(const mx_call *call, int64_t number) {
    const rotated_attrs *a = call->attrs;
    double row[ROW_LENGTH], total = 0;
    for (int i = 0; i < ROW_LENGTH; i++) total += row[i] = mx_real_at(&call->in[ROIS], ROW_LENGTH * number + i);
    region r = {-1, .sine = sin(row[5] * M_PI / 180), .cosine = cos(row[5] * M_PI / 180)};
    if (!isfinite(total) || row[0] <= -1 || row[0] >= (double)call->in[DATA].shape.dims[0]) return r;
    r.image = (int64_t)row[0];
    for (int axis = 0; axis < 2; axis++) { /* In float32, so that a bin has as many samples as in MXNet. */
        const float size = fmaxf((float)row[4 - axis] * (float)a->spatial_scale, 1);
        r.centre[axis] = row[2 - axis] * a->spatial_scale;
        r.size[axis] = size;
        r.samples[axis] =
            a->sampling_ratio > 0 ? (double)a->sampling_ratio : ceilf(size / (float)a->pooled_size.at[axis]);
    }
    return r;
}

/* Adds a share of the image's value at a point to one bin of every channel. */
static void add_sample(const mx_call *call, const region *r, double y, double x, int64_t bin) {
    const mx_tensor *data = &call->in[DATA];
    const int64_t *dims = data->shape.dims, bins = mx_shape_span(&call->out->shape, 2, 4);
    if (y < -1 || y > (double)dims[2] || x < -1 || x > (double)dims[3]) return;
    const mx_tap rows = mx_tap_clamped(y, dims[2]), columns = mx_tap_clamped(x, dims[3]);
    for (int64_t channel = 0; channel < dims[1]; channel++, bin += bins) {
        double value = 0;
        for (int corner = 0; corner < 4; corner++) {
            const int64_t row = (r->image * dims[1] + channel) * dims[2] + rows.pixel[corner / 2];
            value += rows.weight[corner / 2] * columns.weight[corner % 2] *
                     mx_real_at(data, row * dims[3] + columns.pixel[corner % 2]);
        }
        mx_set_real_at(call->out, bin, mx_real_at(call->out, bin) + value / (r->samples[0] * r->samples[1]));
    }
}

static void pool_regions(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const int64_t *bins = call->out->shape.dims;
    for (int64_t number = begin; number < end; number++) {
        const region r = region_at(call, number);
        const int64_t down = (int64_t)r.samples[0], across = (int64_t)r.samples[1];
        for (int64_t i = 0; i < bins[2] * down; i++) {
            const double v = r.size[0] * (((double)i + 0.5) / (double)(bins[2] * down) - 0.5);
            for (int64_t j = 0; j < bins[3] * across; j++) {
                const double u = r.size[1] * (((double)j + 0.5) / (double)(bins[3] * across) - 0.5);
                add_sample(call, &r, r.centre[0] + v * r.cosine - u * r.sine, r.centre[1] + u * r.cosine + v * r.sine,
                           (number * bins[1] * bins[2] + i / down) * bins[3] + j / across);
            }
        }
    }
}

static mx_status rotated_cpu(const mx_call *call) {
    const int64_t count = call->out->shape.dims[0];
    for (int64_t number = 0; number < count; number++) {
        const region r = region_at(call, number);
        if (!(r.samples[0] <= MX_ROI_MOST_SAMPLES && r.samples[1] <= MX_ROI_MOST_SAMPLES))
            return mx_fail(MX_ERR_ARGUMENT,
                           "expected at most %d samples along a bin's side, and region %" PRId64 " has more",
                           MX_ROI_MOST_SAMPLES, number);
    }
    mx_tensor_fill(call->out, 0);
    mx_parallel_ranges(count, 32 * mx_shape_span(&call->out->shape, 1, 4), 1, pool_regions, call);
    return MX_OK;
}

MX_OP(rotated_roi_align) = {
    .name = "_contrib_RROIAlign",
    .family = "vision",
    .doc = "ROIAlign for turned regions. A row of `rois` is an image's number, the centre's x and y, the width, the "
           "height and an angle in degrees; one that is not finite or names no image gives zeros.",
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_SCHEMA(rotated_attrs, rotated_schema),
    .inputs = {"data", "rois"},
    .infer_shape = rotated_shape,
    .infer_dtype = mx_infer_same_float,
    .cpu = rotated_cpu,
};
