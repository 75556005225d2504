/* A bin's weights are the product of one span along y and one along x. Regions are placed in float32, so that edges
 * fall on the same pixels as in MXNet. */
#include "ops/vision/roi.h"

#include <string.h>

#include "ops/vision/element.h"
#include "ops/vision/scratch.h"
#include "ops/vision/slices.h"
#include "ops/vision/tap.h"

typedef struct extent {
    float start, length;
} extent;

static extent extent_of(const mx_roi_walk *w, float low, float high) {
    if (w->kind == MX_ROI_MAX) {
        const float start = roundf(low * w->scale), length = roundf(high * w->scale) - start + 1;
        return (extent){start, length < 1 ? 1 : length};
    }
    if (w->kind == MX_ROI_ALIGN) {
        const float half = w->is_aligned ? 0.5F : 0, start = low * w->scale - half;
        const float length = high * w->scale - half - start;
        return (extent){start, length < 1 && !w->is_aligned ? 1 : length};
    }
    const float half = w->kind == MX_ROI_DEFORMABLE ? 0.5F : 0, start = roundf(low) * w->scale - half;
    const float length = (roundf(high) + 1) * w->scale - half - start;
    return (extent){start, length < 0.1F ? 0.1F : length};
}

/* The pixels from `begin` up to `end`. The arrays are indexed by pixel, and the slopes are by the bin's shift. */
typedef struct span {
    int64_t length; /* Of the image. */
    int64_t begin, end;
    double *weights, *slopes;
} span;

static void cover_pixels(span *s, const mx_roi_walk *w, extent e, int64_t bin, int64_t bins) {
    const float size = e.length / (float)bins, inside = w->kind == MX_ROI_MAX ? 0 : e.start;
    const double low = floorf((float)bin * size + inside), high = ceilf((float)(bin + 1) * size + inside);
    s->begin = (int64_t)fmin(fmax(low + (e.start - inside), 0), (double)s->length);
    s->end = (int64_t)fmin(fmax(high + (e.start - inside), 0), (double)s->length);
    for (int64_t i = s->begin; i < s->end; i++) s->weights[i] = 1 / (double)(s->end - s->begin);
}

static void cover_samples(span *s, const mx_roi_walk *w, extent e, int64_t bin, int64_t bins, double shift) {
    const bool aligns = w->kind == MX_ROI_ALIGN;
    const double size = (double)e.length / (double)bins, margin = aligns ? 1 : 0.5;
    const double wanted = w->samples > 0 ? (double)w->samples : fmax(ceilf(e.length / (float)bins), 0);
    const double step = wanted > 0 ? size / wanted : 0, reach = e.length * w->shift_unit;
    double start = e.start + (double)bin * size + (aligns ? step / 2 : shift * reach), count = wanted;
    if (wanted > MX_ROI_MOST_SAMPLES) { /* They are about a pixel apart, and those off the image add nothing. */
        const double skipped = fmax(floor((-margin - start) / step), 0);
        start += skipped * step;
        count = fmax(fmin(wanted - skipped, 2 * (double)s->length + 4), 0);
    }
    const double last = start + (count - 1) * step;
    s->begin = mx_tap_clamped(fmin(start, last), s->length).pixel[0];
    s->end = mx_tap_clamped(fmax(start, last), s->length).pixel[1] + 1;
    for (int64_t i = s->begin; i < s->end; i++) s->weights[i] = s->slopes[i] = 0;
    double inside = 0;
    for (int64_t k = 0; k < (int64_t)count; k++) {
        const double position = start + (double)k * step;
        if (position < -margin || position > (double)(s->length - 1) + margin) continue;
        const mx_tap tap = mx_tap_clamped(position, s->length);
        for (int side = 0; side < 2; side++) {
            s->weights[tap.pixel[side]] += tap.weight[side];
            s->slopes[tap.pixel[side]] += tap.slope[side] * reach;
        }
        inside++;
    }
    if (inside == 0) s->end = s->begin;
    for (int64_t i = s->begin; i < s->end; i++) {
        s->weights[i] /= aligns ? wanted : inside;
        s->slopes[i] /= aligns ? wanted : inside;
    }
}

typedef struct job {
    const mx_call *call;
    mx_roi_pass pass;
    const mx_roi_walk *walk;
    const mx_tensor *data, *rois, *shifts, *bins;
} job;

/* A run of channels in one bin, with a thread's scratch arrays. */
typedef struct bin {
    span spans[2];
    int64_t channels;
    int64_t bin_at, image_at; /* Its first channel in the bins, and in the image's first pixel. */
    int64_t stride;           /* Between its channels in the image. */
    int64_t shift_at[2];
    void *maxima;
    int64_t *winners;
} bin;

#define MX_TEMPLATE "ops/vision/roi_cpu.inc"
#include "ops/cpu/each_real.h"

/* The data comes just before the regions, which are a matrix. */
static const mx_tensor *data_of(const mx_call *call) { return &call->in[call->in[1].shape.rank == 4]; }

static void carve_bin(const mx_call *call, mx_carver *carver, void *scratch) {
    const int64_t *dims = data_of(call)->shape.dims;
    bin *b = scratch;
    b->maxima = mx_carve(carver, dims[1], sizeof(double));
    b->winners = mx_carve(carver, dims[1], sizeof *b->winners);
    for (int axis = 0; axis < 2; axis++) {
        span *s = &b->spans[axis];
        s->length = dims[2 + axis];
        s->weights = mx_carve(carver, s->length, sizeof *s->weights);
        s->slopes = mx_carve(carver, s->length, sizeof *s->slopes);
    }
}

size_t mx_roi_workspace(const mx_call *call) { return mx_scratch_bytes(call, carve_bin, &(bin){0}); }

typedef struct region {
    int64_t number, image; /* The image is -1 for a region that takes no part. */
    extent extents[2];
} region;

static region region_at(const job *j, int64_t number) {
    float row[5];
    for (int i = 0; i < 5; i++) row[i] = (float)mx_real_at(j->rois, 5 * number + i);
    region r = {number, -1, {extent_of(j->walk, row[2], row[4]), extent_of(j->walk, row[1], row[3])}};
    bool is_valid = row[0] > -1 && (double)row[0] < (double)j->data->shape.dims[0];
    for (int axis = 0; axis < 2; axis++) is_valid &= isfinite(r.extents[axis].start + r.extents[axis].length);
    if (is_valid) r.image = (int64_t)row[0];
    return r;
}

/* The shifts have channels (x, y) for each class, over a square of parts. */
static void place_bin(const job *j, const region *r, const int64_t *index, int64_t class_id, bin *b) {
    const mx_roi_walk *w = j->walk;
    if (j->shifts) {
        const int64_t *dims = j->shifts->shape.dims, parts = dims[2];
        int64_t at = r->number * dims[1] + 2 * class_id;
        for (int axis = 0; axis < 2; axis++)
            at = at * parts + mx_min((int64_t)((float)index[axis] / (float)w->bins[axis] * (float)parts), parts - 1);
        b->shift_at[0] = at + parts * parts;
        b->shift_at[1] = at;
    }
    for (int axis = 0; axis < 2; axis++) {
        if (w->kind == MX_ROI_MAX || w->kind == MX_ROI_AVERAGE)
            cover_pixels(&b->spans[axis], w, r->extents[axis], index[axis], w->bins[axis]);
        else
            cover_samples(&b->spans[axis], w, r->extents[axis], index[axis], w->bins[axis],
                          j->shifts ? mx_real_at(j->shifts, b->shift_at[axis]) : 0);
    }
}

static void walk_region(const job *j, const region *r, bin *b, int64_t begin, int64_t end) {
    const mx_roi_walk *w = j->walk;
    const int64_t channels = j->bins->shape.dims[1], count = w->bins[0] * w->bins[1];
    const int64_t share = j->shifts ? channels / (j->shifts->shape.dims[1] / 2) : channels;
    const int64_t image_at = r->image * mx_shape_span(&j->data->shape, 1, 4);
    b->stride = w->groups[0] * w->groups[1];
    for (int64_t i = 0; i < count; i++) {
        const int64_t index[] = {i / w->bins[1], i % w->bins[1]};
        const int64_t group =
            index[0] * w->groups[0] / w->bins[0] * w->groups[1] + index[1] * w->groups[1] / w->bins[1];
        for (int64_t channel = begin; channel < end; channel += b->channels) {
            b->channels = mx_min(end, (channel / share + 1) * share) - channel;
            b->bin_at = (r->number * count + i) * channels + channel;
            b->image_at = image_at + channel * b->stride + group;
            place_bin(j, r, index, channel / share, b);
            if (b->spans[0].begin < b->spans[0].end && b->spans[1].begin < b->spans[1].end)
                MX_PICK_REAL(visit, j->data->dtype)(j, b);
        }
    }
}

static void walk_regions(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const size_t bytes = mx_tensor_bytes(j->call->out) / (size_t)j->rois->shape.dims[0];
    bin b = {0};
    mx_scratch_take(j->call, carve_bin, &b);
    for (int64_t number = begin; number < end; number++) {
        const region r = region_at(j, number);
        memset((char *)j->call->out->data + (size_t)number * bytes, 0, bytes);
        if (r.image >= 0) walk_region(j, &r, &b, 0, j->bins->shape.dims[1]);
    }
}

static void walk_slice(const void *context, mx_channel_slice slice) {
    const job *j = context;
    bin b = {0};
    mx_scratch_take(j->call, carve_bin, &b);
    for (int64_t number = 0; number < j->rois->shape.dims[0]; number++) {
        const region r = region_at(j, number);
        if (r.image == slice.image) walk_region(j, &r, &b, slice.begin, slice.end);
    }
}

void mx_roi_run(const mx_call *call, mx_roi_pass pass, const mx_roi_walk *walk) {
    const mx_tensor *data = data_of(call), *shifts = data + 2 < call->in + call->num_in ? data + 2 : NULL;
    const bool writes_bins = pass == MX_ROI_POOL || pass == MX_ROI_PICK;
    const job j = {call, pass, walk, data, data + 1, shifts, writes_bins ? call->out : call->in};
    const int64_t *bins = j.bins->shape.dims, cost = 8 * bins[2] * bins[3], images = j.data->shape.dims[0];
    if (pass != MX_ROI_SPREAD) {
        mx_parallel_ranges(bins[0], bins[1] * cost, 1, walk_regions, &j);
        return;
    }
    mx_tensor_fill(call->out, 0);
    mx_parallel_slices((mx_slice_loop){images, bins[1], walk_slice, &j}, mx_ceil_div(bins[0], images) * cost);
}
