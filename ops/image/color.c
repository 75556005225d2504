#include "ops/image/color.h"

#include <math.h>

enum { RUN = 3 * 128 }; /* Elements that are widened at a time. */

static const double luma[3] = {0.299, 0.587, 0.114}, evenly[3] = {1, 1, 1};

typedef struct job {
    mx_color_kind kind;
    const double *amounts;
    const mx_tensor *to, *from, *input; /* With an `input`, the change is transposed. */
    int64_t channels;
    double mean; /* For a contrast. */
} job;

static void read_run(double *to, const mx_tensor *from, int64_t at, int64_t count) {
    mx_convert(to, MX_FLOAT64, (const char *)from->data + (size_t)at * mx_dtype_size(from->dtype), from->dtype, count);
}

static void write_run(const mx_tensor *to, double *from, int64_t at, int64_t count) {
    /* Through float32, so that rounding error does not take a whole number down by one. */
    if (to->dtype == MX_UINT8)
        for (int64_t i = 0; i < count; i++) from[i] = from[i] > 255 ? 255 : from[i] > 0 ? (float)from[i] : 0;
    mx_convert((char *)to->data + (size_t)at * mx_dtype_size(to->dtype), to->dtype, from, MX_FLOAT64, count);
}

/* Grey is a weighted sum that goes to each channel alike, and its transpose is the other way about. */
static const double *gathering(const job *j) { return j->input || j->channels == 1 ? evenly : luma; }
static const double *spreading(const job *j) { return j->input && j->channels == 3 ? luma : evenly; }

static double mean_grey(const job *j) {
    const int64_t size = mx_tensor_size(j->from);
    double sums[3] = {0}, run[RUN + 2];
    for (int64_t at = 0; at < size; at += RUN) {
        const int64_t count = mx_min(RUN, size - at);
        read_run(run, j->from, at, count);
        run[count] = run[count + 1] = 0;
        for (int64_t i = 0; i < count; i += 3)
            for (int c = 0; c < 3; c++) sums[c] += run[i + c];
    }
    const double *weights = gathering(j);
    return (weights[0] * sums[0] + weights[1] * sums[1] + weights[2] * sums[2]) * (double)j->channels / (double)size;
}

/* Turning the hue keeps a pixel's largest and smallest values. Each channel lies some way between them, by its distance
 * from the hue on a circle of 6. */
typedef struct hue {
    int top, bottom;
    double lean;               /* From the top channel towards the next, in [-1, 1]. */
    double share[3], slope[3]; /* How far up each channel is, and the derivative of that by the hue. */
} hue;

static hue turned_hue(const double *rgb, double turn) {
    hue h = {0};
    for (int c = 1; c < 3; c++) {
        if (rgb[c] > rgb[h.top]) h.top = c;
        if (rgb[c] < rgb[h.bottom]) h.bottom = c;
    }
    const double range = rgb[h.top] - rgb[h.bottom];
    h.lean = range == 0 ? 0 : (rgb[(h.top + 1) % 3] - rgb[(h.top + 2) % 3]) / range;
    for (int c = 0; c < 3; c++) {
        double distance = 2 * (h.top - c) + h.lean + 6 * turn; /* The turn is in [-0.5, 0.5]. */
        distance += distance > 3 ? -6 : distance < -3 ? 6 : 0;
        const double share = 2 - fabs(distance);
        h.share[c] = share < 0 ? 0 : share > 1 ? 1 : share;
        h.slope[c] = share < 0 || share > 1 ? 0 : distance < 0 ? 1 : -1;
    }
    return h;
}

static void turn_pixel(double *rgb, double turn) {
    const hue h = turned_hue(rgb, turn);
    const double low = rgb[h.bottom], range = rgb[h.top] - low;
    for (int c = 0; c < 3; c++) rgb[c] = low + range * h.share[c];
}

static void turn_pixel_back(double *gradient, const double *rgb, double turn) {
    const hue h = turned_hue(rgb, turn);
    double by_low = 0, by_range = 0, by_difference = 0;
    for (int c = 0; c < 3; c++) {
        by_low += gradient[c];
        by_range += gradient[c] * (h.share[c] - h.slope[c] * h.lean);
        by_difference += gradient[c] * h.slope[c];
    }
    gradient[h.top] = by_range;
    gradient[(h.top + 1) % 3] = by_difference;
    gradient[(h.top + 2) % 3] = -by_difference;
    gradient[h.bottom] += by_low - by_range;
}

/* The run is whole triples. For a grey image those are three pixels, which are all treated alike. */
static void change_run(const job *j, double *run, const double *input, int64_t count) {
    const double factor = j->amounts[0], turn = remainder(factor, 1), *in = gathering(j), *out = spreading(j);
    for (double *p = run; p < run + count; p += 3, input += 3) {
        if (j->kind == MX_COLOR_HUE && j->input) {
            turn_pixel_back(p, input, turn);
        } else if (j->kind == MX_COLOR_HUE) {
            turn_pixel(p, turn);
        } else if (j->kind == MX_COLOR_OFFSET) {
            for (int c = 0; c < 3; c++) p[c] += j->amounts[c];
        } else {
            const double grey = j->kind == MX_COLOR_SATURATION ? in[0] * p[0] + in[1] * p[1] + in[2] * p[2] : j->mean;
            for (int c = 0; c < 3; c++) p[c] = factor * p[c] + (1 - factor) * grey * out[c];
        }
    }
}

static void change_range(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    double run[RUN] = {0}, input[RUN] = {0};
    for (int64_t at = begin; at < end; at += RUN) {
        const int64_t count = mx_min(RUN, end - at);
        read_run(run, j->from, at, count);
        if (j->input && j->kind == MX_COLOR_HUE) read_run(input, j->input, at, count);
        change_run(j, run, input, count);
        write_run(j->to, run, at, count);
    }
}

static void run_change(const mx_color_change *change, const mx_tensor *to, const mx_tensor *from,
                       const mx_tensor *input) {
    job j = {MX_COLOR_NONE, change->amounts, to, from, input, .channels = to->shape.dims[2]};
    const mx_color_kind last = j.channels == 1 ? MX_COLOR_CONTRAST : input ? MX_COLOR_HUE : MX_COLOR_OFFSET;
    if (!(change->kind >= MX_COLOR_BRIGHTNESS && change->kind <= last)) {
        if (to->data != from->data) mx_tensor_assign(to, from);
        return;
    }
    j.kind = (mx_color_kind)change->kind;
    if (j.kind == MX_COLOR_CONTRAST) j.mean = mean_grey(&j);
    mx_parallel_ranges(mx_tensor_size(to), 4, RUN, change_range, &j);
}

void mx_color_apply(const mx_color_change *change, const mx_tensor *to, const mx_tensor *from) {
    run_change(change, to, from, NULL);
}

void mx_color_apply_back(const mx_color_change *change, const mx_tensor *gradient, const mx_tensor *input) {
    run_change(change, gradient, gradient, input);
}
