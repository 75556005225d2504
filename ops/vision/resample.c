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

static void fill_matrix(matrix *m, mx_resampling how, bool shrinks) {
    const bool by_corners =
        how.alignment == MX_ALIGN_CORNERS || (how.alignment == MX_ALIGN_EDGES_OR_FIRST && m->to == 1);
    for (int64_t i = 0; i < m->to; i++) {
        m->starts[i] = m->count;
        if (by_corners) {
            const mx_tap tap = mx_tap_clamped(i ? (double)i * (double)(m->from - 1) / (double)(m->to - 1) : 0, m->from);
            for (int side = 0; side < 2; side++) add_term(m, tap.pixel[side], tap.weight[side]);
        } else {
            const mx_footprint f = mx_footprint_of(how.filter, m->from, m->to, shrinks, i);
            for (int64_t tap = f.low; tap <= f.high; tap++) add_term(m, tap, mx_footprint_weight(&f, tap));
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
    if (carver->base) fill_matrix(&m, how, shrinks);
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
    int64_t row_room; /* Elements in each of `rows`. */
    void *rows;       /* For each thread, a ring of MOST_TAPS rows that are resized along one axis. */
} job;

#define MX_TEMPLATE "ops/vision/resample_cpu.inc"
#include "ops/cpu/each_real.h"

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
    j.rows = mx_carve(carver, j.row_room, (size_t)mx_num_threads() * MOST_TAPS * mx_dtype_size(call->in->dtype));
    return j;
}

size_t mx_resample_workspace(const mx_call *call, mx_resampling how) {
    mx_carver carver = {0};
    plan(call, how, &carver);
    return carver.used;
}

mx_status mx_resample(const mx_call *call, mx_resampling how) {
    const job j = plan(call, how, &(mx_carver){.base = call->workspace});
    mx_parallel_ranges(j.planes * j.down.to, 2 * j.row_room, 1, MX_PICK_REAL(resample_rows, call->in->dtype), &j);
    return MX_OK;
}

static const mx_attr backward_schema[] = {
    {MX_FIELD(mx_resampling, filter, CHOICE), MX_CHOICES("nearest", "linear", "cubic", "area", "lanczos"),
     .doc = "The interpolation."},
    {MX_FIELD(mx_resampling, alignment, CHOICE), MX_CHOICES("edges", "corners", "edges_or_first"),
     .doc = "What lines up between the images."},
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
