#include "ops/cpu/conv_windows.h"

#include <string.h>

enum { LAST = MX_WINDOW_AXES - 1 };

static bool is_backward(const mx_windows *w) { return w->conv->pass == MX_CONV_DATA_GRAD; }

/* The one phase that a tap has a part in, and where it reads, relative to its window. */
typedef struct reach {
    int64_t phase, offset;
} reach;

static reach reach_of(const mx_windows *w, const mx_window_axis *axis, int64_t tap) {
    const int64_t distance = tap * axis->conv.dilate - axis->conv.pad, stride = axis->conv.stride;
    if (!is_backward(w)) return (reach){0, distance};
    const int64_t offset = mx_ceil_div(-distance, stride);
    return (reach){distance + offset * stride, offset};
}

static mx_window_axis axis_of(const mx_windows *w, mx_conv_axis a) {
    mx_window_axis axis = {a, a.in, a.out, .windows = a.out, .phases = 1, .step = a.stride};
    if (is_backward(w))
        axis = (mx_window_axis){a, a.out, a.in, mx_ceil_div(a.in, a.stride), mx_min(a.stride, a.in), .step = 1};
    const int64_t near = reach_of(w, &axis, 0).offset, far = reach_of(w, &axis, a.kernel - 1).offset;
    axis.first = mx_min(near, far);
    axis.span = mx_max(near, far) - axis.first + 1;
    return axis;
}

mx_windows mx_windows_of(const mx_conv *conv) {
    mx_windows w = {conv, conv->x, conv->y, conv->in_channels, .filters = conv->out_channels};
    if (is_backward(&w)) w = (mx_windows){conv, conv->y, conv->x, conv->out_channels, .filters = conv->in_channels};
    w.phases = 1;
    for (int64_t i = LAST, source_ld = 1, result_ld = 1; i >= 0; i--) {
        mx_window_axis *axis = &w.axes[i];
        *axis = axis_of(&w, i ? conv->axes[i - 1] : (mx_conv_axis){conv->batch, conv->batch, 1, 1, 1, 0});
        axis->source_ld = source_ld;
        axis->result_ld = result_ld;
        source_ld *= axis->source_length;
        result_ld *= axis->result_length;
        w.phases *= axis->phases;
    }
    return w;
}

static int64_t folded_length(const mx_window_axis *axis, int64_t windows) {
    return (windows - 1) * axis->step + axis->span;
}

/* A chunk is a box, which takes whole rows before several planes, and whole images before several of those. */
void mx_windows_cut(mx_windows *w, int64_t wanted, mx_carver *carver) {
    w->chunks = w->chunk_windows = w->copy_pixels = 1;
    for (mx_window_axis *axis = w->axes + LAST; axis >= w->axes; axis--) {
        const int64_t most = w->chunks > 1 ? 1 : mx_max(wanted / w->chunk_windows, 1);
        axis->box = mx_ceil_div(axis->windows, mx_ceil_div(axis->windows, most));
        axis->is_unfolded = !w->is_in_place && axis->box * axis->conv.kernel < folded_length(axis, axis->box);
        axis->copy_ld = w->is_in_place ? axis->source_ld : w->copy_pixels;
        w->copy_pixels *= mx_min(axis->box * axis->conv.kernel, folded_length(axis, axis->box));
        w->chunk_windows *= axis->box;
        w->chunks *= mx_ceil_div(axis->windows, axis->box);
    }
    w->phase_starts = mx_carve(carver, w->phases + 1, sizeof(int32_t));
    w->tap_indices = mx_carve(carver, mx_conv_taps(w->conv), sizeof(int32_t));
    w->tap_pixels = mx_carve(carver, mx_conv_taps(w->conv), sizeof(int32_t));
}

/* With the offset in pixels of the copy. The phase is -1 if the result is too small to have it. */
static reach place_tap(const mx_windows *w, int64_t index) {
    reach place = {0};
    for (int64_t i = LAST, phase_ld = 1; i > 0; i--) {
        const mx_window_axis *axis = &w->axes[i];
        const int64_t tap = index % axis->conv.kernel;
        const reach r = reach_of(w, axis, tap);
        if (r.phase >= axis->phases) return (reach){.phase = -1};
        place.phase += r.phase * phase_ld;
        place.offset += (axis->is_unfolded ? tap * axis->box : r.offset - axis->first) * axis->copy_ld;
        phase_ld *= axis->phases;
        index /= axis->conv.kernel;
    }
    return place;
}

/* A counting sort. */
void mx_windows_list_taps(const mx_windows *w) {
    const int64_t taps = mx_conv_taps(w->conv);
    memset(w->phase_starts, 0, (w->phases + 1) * sizeof(int32_t));
    for (int64_t tap = 0; tap < taps; tap++) {
        const reach place = place_tap(w, tap);
        if (place.phase >= 0) w->phase_starts[place.phase]++;
    }
    for (int64_t phase = 0; phase < w->phases; phase++) w->phase_starts[phase + 1] += w->phase_starts[phase];
    for (int64_t tap = taps - 1; tap >= 0; tap--) {
        const reach place = place_tap(w, tap);
        if (place.phase < 0) continue;
        const int32_t at = --w->phase_starts[place.phase];
        w->tap_indices[at] = (int32_t)tap;
        w->tap_pixels[at] = (int32_t)place.offset;
    }
}

bool mx_windows_fit(mx_windows w, int64_t most, int64_t pixel_ld) {
    mx_windows_cut(&w, most, &(mx_carver){0});
    double results = 1, sources = (double)w.copy_pixels;
    for (const mx_window_axis *axis = w.axes; axis <= w.axes + LAST; axis++) {
        results += (double)(axis->box * axis->phases - 1) * (double)axis->result_ld;
        if (w.is_in_place) sources += (double)(folded_length(axis, axis->box) - 1) * (double)axis->source_ld;
    }
    return results * (double)w.filters < INT32_MAX && sources * (double)pixel_ld < INT32_MAX &&
           mx_conv_weight_size(w.conv) < INT32_MAX;
}

mx_chunk mx_chunk_at(const mx_windows *w, int64_t index) {
    mx_chunk chunk = {0};
    for (int i = LAST; i >= 0; i--) {
        const mx_window_axis *axis = &w->axes[i];
        const int64_t boxes = mx_ceil_div(axis->windows, axis->box);
        chunk.start[i] = index % boxes * axis->box;
        chunk.count[i] = mx_min(axis->box, axis->windows - chunk.start[i]);
        chunk.source_pixel += chunk.start[i] * axis->step * axis->source_ld;
        chunk.result_pixel += chunk.start[i] * axis->phases * axis->result_ld;
        index /= boxes;
    }
    return chunk;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) { return mx_min(mx_max(value, low), high); }

static mx_pixel_run run_unless_sparse(int64_t first, int64_t last, int64_t used) {
    return (mx_pixel_run){first, last - first < 2 * used ? last - first + 1 : 0};
}

mx_pixel_run mx_chunk_source(const mx_windows *w, const mx_chunk *chunk) {
    int64_t first = 0, last = 0;
    for (int i = 0; i <= LAST; i++) {
        const mx_window_axis *axis = &w->axes[i];
        const int64_t begin = chunk->start[i] * axis->step + axis->first;
        first += clamp(begin, 0, axis->source_length - 1) * axis->source_ld;
        last += clamp(begin + folded_length(axis, chunk->count[i]) - 1, 0, axis->source_length - 1) * axis->source_ld;
    }
    return run_unless_sparse(first, last, 2 * w->copy_pixels);
}

mx_pixel_run mx_chunk_result(const mx_windows *w, const mx_chunk *chunk) {
    int64_t last = 0;
    for (int i = 0; i <= LAST; i++) {
        const mx_window_axis *axis = &w->axes[i];
        last += (mx_min((chunk->start[i] + chunk->count[i]) * axis->phases, axis->result_length) - 1) * axis->result_ld;
    }
    return run_unless_sparse(chunk->result_pixel, last, w->chunk_windows * w->phases);
}

/* Fills the axes from `i` on. `pixel` is where the earlier axes lead in the source. */
static void load_axis(const mx_windows *w, const mx_chunk *chunk, const mx_chunk_copy *copy, int i, char *data,
                      int64_t pixel) {
    const mx_window_axis *axis = &w->axes[i];
    const int64_t ld = axis->copy_ld * copy->pixel_bytes, step = axis->is_unfolded ? axis->step : 1;
    const int64_t length = axis->is_unfolded ? chunk->count[i] : folded_length(axis, chunk->count[i]);
    for (int64_t tap = 0; tap < (axis->is_unfolded ? axis->conv.kernel : 1); tap++) {
        char *to = data + tap * axis->box * ld;
        const int64_t first =
            chunk->start[i] * axis->step + (axis->is_unfolded ? reach_of(w, axis, tap).offset : axis->first);
        const int64_t begin = clamp(mx_ceil_div(-first, step), 0, length);
        const int64_t end = clamp(mx_ceil_div(axis->source_length - first, step), begin, length);
        if (begin > 0) memset(to, 0, begin * ld);
        if (i == LAST && begin < end)
            copy->move(copy->context, to + begin * ld, pixel + first + begin * step, step, end - begin);
        for (int64_t at = begin; i < LAST && at < end; at++)
            load_axis(w, chunk, copy, i + 1, to + at * ld, pixel + (first + at * step) * axis->source_ld);
        if (end < length) memset(to + end * ld, 0, (length - end) * ld);
    }
}

void mx_chunk_load(const mx_windows *w, const mx_chunk *chunk, const mx_chunk_copy *copy) {
    load_axis(w, chunk, copy, 0, copy->data, 0);
}

/* Each axis repeats the list that the later ones made. */
int64_t mx_chunk_list(const mx_windows *w, const mx_chunk *chunk, int64_t phase, int64_t pixel_ld, int32_t *windows,
                      int32_t *results) {
    int64_t listed = 1;
    windows[0] = results[0] = 0;
    for (int i = LAST; i >= 0; i--) {
        const mx_window_axis *axis = &w->axes[i];
        const int64_t own = phase % axis->phases;
        const int64_t count =
            mx_min(chunk->count[i], mx_ceil_div(axis->result_length - own, axis->phases) - chunk->start[i]);
        for (int64_t at = count - 1; at >= 0; at--) {
            const int32_t window = (int32_t)(at * (axis->is_unfolded ? 1 : axis->step) * axis->copy_ld * pixel_ld);
            const int32_t result = (int32_t)((at * axis->phases + own) * axis->result_ld * w->filters);
            MX_SIMD
            for (int64_t k = 0; k < listed; k++) {
                windows[at * listed + k] = windows[k] + window;
                results[at * listed + k] = results[k] + result;
            }
        }
        listed *= count;
        phase /= axis->phases;
    }
    return listed;
}
