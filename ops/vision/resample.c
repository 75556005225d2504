/* A filter along an axis is a sparse matrix, so one kernel serves every filter and, transposed, its gradient. */
#include "ops/vision/resample.h"

#include <string.h>

#include "ops/vision/tap.h"

enum { MOST_TAPS = 8 };

typedef struct term {
    int64_t pixel;
    double weight;
} term;

/* Result i is the sum of the terms from starts[i] up to starts[i + 1]. */
typedef struct matrix {
    int64_t from, to; /* The axis's lengths. */
    int64_t *starts, count;
    term *terms;
} matrix;

static void add_term(matrix *m, int64_t pixel, double weight) {
    if (weight != 0) m->terms[m->count++] = (term){mx_max(0, mx_min(pixel, m->from - 1)), weight};
}

static void add_linear(matrix *m, double position) {
    const mx_tap tap = mx_tap_clamped(position, m->from);
    for (int i = 0; i < 2; i++) add_term(m, tap.pixel[i], tap.weight[i]);
}

static double cubic(double distance) {
    const double a = -0.75, d = distance;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

static double lanczos(double distance) {
    const double angle = 3.14159265358979323846 * distance;
    return distance == floor(distance) ? distance == 0 : 4 * sin(angle) * sin(angle / 4) / (angle * angle);
}

static void add_window(matrix *m, double position, int taps, double (*window)(double distance)) {
    const int64_t first = (int64_t)floor(position) + 1 - taps / 2;
    double weights[MOST_TAPS], sum = 0;
    for (int i = 0; i < taps; i++) sum += weights[i] = window(fabs((double)(first + i) - position));
    for (int i = 0; i < taps; i++) add_term(m, first + i, weights[i] / sum);
}

/* Unless both axes shrink, OpenCV gives the second pixel all that lies past the first. */
static void add_area(matrix *m, double begin, double end, bool shrinks) {
    const int64_t first = (int64_t)begin;
    if (shrinks) {
        for (int64_t pixel = first; (double)pixel < end; pixel++)
            add_term(m, pixel, (fmin((double)pixel + 1, end) - fmax((double)pixel, begin)) / (end - begin));
    } else {
        add_linear(m, (double)first + fmod(fmax(0, end - (double)(first + 1)) / (end - begin), 1));
    }
}

static void fill_matrix(matrix *m, mx_filter filter, bool shrinks) {
    const double scale = 1 / ((double)m->to / (double)m->from); /* Rounded as OpenCV's is, for the sake of ties. */
    if (filter == MX_FILTER_CENTRES && m->to == 1) filter = MX_FILTER_CORNERS;
    for (int64_t i = 0; i < m->to; i++) {
        const double at = (double)i, centre = (at + 0.5) * scale - 0.5;
        m->starts[i] = m->count;
        switch (filter) {
        case MX_FILTER_NEAREST: add_term(m, (int64_t)(at * scale), 1); break;
        case MX_FILTER_LINEAR:
        case MX_FILTER_CENTRES: add_linear(m, centre); break;
        case MX_FILTER_CUBIC: add_window(m, centre, 4, cubic); break;
        case MX_FILTER_AREA: add_area(m, at * scale, (at + 1) * scale, shrinks); break;
        case MX_FILTER_LANCZOS: add_window(m, centre, MOST_TAPS, lanczos); break;
        case MX_FILTER_CORNERS: add_linear(m, i ? at * (double)(m->from - 1) / (double)(m->to - 1) : 0); break;
        }
    }
    m->starts[m->to] = m->count;
}

/* A counting sort by pixel. */
static void transpose_matrix(matrix *result, const matrix *m) {
    memset(result->starts, 0, (size_t)(result->to + 1) * sizeof *result->starts);
    for (int64_t k = 0; k < m->count; k++) result->starts[m->terms[k].pixel]++;
    for (int64_t i = 0; i < result->to; i++) result->starts[i + 1] += result->starts[i];
    for (int64_t i = m->to - 1; i >= 0; i--)
        for (int64_t k = m->starts[i + 1] - 1; k >= m->starts[i]; k--)
            result->terms[--result->starts[m->terms[k].pixel]] = (term){i, m->terms[k].weight};
}

static matrix carve_matrix(mx_carver *carver, int64_t from, int64_t to, int64_t terms) {
    matrix m = {.from = from, .to = to, .starts = mx_carve(carver, to + 1, sizeof *m.starts)};
    m.terms = mx_carve(carver, terms, sizeof *m.terms);
    return m;
}

/* Fills the matrix in, unless the carver only measures. */
static matrix make_matrix(mx_carver *carver, mx_resampling how, int64_t from, int64_t to, bool shrinks) {
    const int64_t source = how.is_adjoint ? to : from, result = how.is_adjoint ? from : to;
    const int64_t terms = source + MOST_TAPS * result;
    matrix m = carve_matrix(carver, source, result, terms);
    if (carver->base) fill_matrix(&m, how.filter, shrinks);
    if (!how.is_adjoint) return m;
    matrix transposed = carve_matrix(carver, from, to, terms);
    if (carver->base) transpose_matrix(&transposed, &m);
    return transposed;
}

/* Either layout is planes of pixels that are `depth` elements deep. */
typedef struct job {
    const mx_tensor *in, *out;
    int64_t planes, depth;
    matrix down, across;
    int64_t row_room; /* Elements in each of a thread's scratch rows. */
    void *rows;
} job;

/* A thread's scratch rows: one each way for converting bytes, then those that are resized along one axis. */
enum { READ_ROW, WRITE_ROW, HALF_DONE_ROWS, SCRATCH_ROWS = HALF_DONE_ROWS + MOST_TAPS };

#define MX_TEMPLATE "ops/vision/resample_cpu.inc"
#include "ops/cpu/each_real.h"

static mx_dtype working_dtype(const mx_call *call) { return call->in->dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32; }

static job plan(const mx_call *call, mx_resampling how, mx_carver *carver) {
    const mx_shape in = mx_tensor_stored_shape(call->in), out = mx_tensor_stored_shape(call->out);
    const bool is_deep = how.is_hwc || call->in->layout == MX_CHANNELS_LAST;
    const int y = in.rank - 2 - is_deep, x = y + 1;
    const int64_t *source = how.is_adjoint ? out.dims : in.dims, *result = how.is_adjoint ? in.dims : out.dims;
    const bool shrinks = result[y] <= source[y] && result[x] <= source[x];
    job j = {call->in, call->out, .planes = mx_shape_span(&in, 0, y), .depth = is_deep ? in.dims[x + 1] : 1};
    j.down = make_matrix(carver, how, in.dims[y], out.dims[y], shrinks);
    j.across = make_matrix(carver, how, in.dims[x], out.dims[x], shrinks);
    j.row_room = mx_round_up(mx_max(in.dims[x], out.dims[x]) * j.depth, 16);
    j.rows = mx_carve(carver, j.row_room, (size_t)mx_num_threads() * SCRATCH_ROWS * mx_dtype_size(working_dtype(call)));
    return j;
}

size_t mx_resample_workspace(const mx_call *call, mx_resampling how) {
    mx_carver carver = {0};
    plan(call, how, &carver);
    return carver.used;
}

mx_status mx_resample(const mx_call *call, mx_resampling how) {
    const job j = plan(call, how, &(mx_carver){.base = call->workspace});
    mx_parallel_ranges(j.planes * j.down.to, 2 * j.row_room, 1, MX_PICK_REAL(resample_rows, working_dtype(call)), &j);
    return MX_OK;
}

static const mx_attr backward_schema[] = {
    {MX_FIELD(mx_resampling, filter, CHOICE),
     MX_CHOICES("nearest", "linear", "cubic", "area", "lanczos", "corners", "centres"), .doc = "The interpolation."},
    {MX_FIELD(mx_resampling, is_hwc, BOOL), .doc = "Whether the shapes have their channels last."},
    {MX_FIELD(mx_resampling, is_adjoint, BOOL), .doc = "Whether to apply the transpose."},
    {0},
};

static mx_resampling resampling_of(const mx_call *call) { return *(const mx_resampling *)call->attrs; }

static mx_status backward_shape(const mx_shapes *s) {
    const bool is_hwc = ((const mx_resampling *)s->attrs)->is_hwc;
    mx_shape resized = s->in[1];
    if (!mx_shape_has_rank(&resized)) return MX_OK;
    if (resized.rank != 3 || !is_hwc) MX_TRY(mx_expect_input(s, 1, mx_shape_of_rank(4)));
    const int y = resized.rank - 2 - is_hwc;
    resized.dims[y] = resized.dims[y + 1] = MX_UNKNOWN;
    MX_TRY(mx_expect_input(s, 0, resized));
    MX_TRY(mx_check_has_pixels(&s->in[0], y));
    return mx_infer_shape_of_last(s);
}

static bool backward_wants_channels_last(const mx_call *call) {
    return !resampling_of(call).is_hwc && mx_any_channels_last(call);
}

static size_t backward_workspace(const mx_call *call) { return mx_resample_workspace(call, resampling_of(call)); }
static mx_status backward_cpu(const mx_call *call) { return mx_resample(call, resampling_of(call)); }

static void backward_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = mx_b_resample_back(builder, g, *(const mx_resampling *)g->attrs);
}

MX_OP(backward_resize) = {
    .name = "_backward_resize",
    .family = "vision",
    .doc = "Resizes images to the shape of the last input, by a filter or by its transpose.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_resampling, backward_schema),
    .inputs = {"ograd", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = backward_shape,
    .infer_dtype = mx_infer_same_float,
    .layout_inputs = MX_AT(0),
    .layout_outputs = MX_AT(0),
    .wants_channels_last = backward_wants_channels_last,
    .workspace = backward_workspace,
    .cpu = backward_cpu,
    .grad = backward_grad,
};

mx_value mx_b_resample_back(mx_builder *builder, const mx_grad *g, mx_resampling how) {
    how.is_adjoint = !how.is_adjoint;
    return MX_APPLY(builder, backward_resize, &how, g->dy[0], g->in[0]);
}
