/* A line is normalised while it is in the cache. Threads share parts, which are runs of lines. Each part has its own
 * sums for the gradients of gamma and beta, and the shape alone decides the parts, so the team's size changes no bit.
 */
#include "ops/normalization/lines.h"

#include <string.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/fold.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/rows.h"

enum { MOST_PARTS = 64, PART_WORK = 8192, PART_LINES = 8 };

/* A float32 sum has at most about this many terms in each lane. Longer ones are made in float64. */
enum { SHORT_SUM = 256 };

static bool is_rms_norm(const mx_op *op) { return op == &mx_op_rms_norm || op == &mx_op_backward_rms_norm; }

bool mx_norm_is_by_line(const mx_call *call) {
    return is_rms_norm(call->op) || mx_norm_settings(call->op, call->attrs).kind.scope == MX_PER_LINE;
}

mx_norm_lines mx_norm_lines_of(const mx_call *call) {
    mx_norm_lines l = {.is_centered = !is_rms_norm(call->op), .is_backward = call->op->flags & MX_OP_INTERNAL};
    const mx_tensor *in = call->in, *out = call->out;
    if (l.is_backward) l.dy = *in++;
    l.x = *in++;
    l.gamma = *in++;
    if (l.is_centered) l.beta = *in++;
    l.out = *out++;
    const mx_tensor *statistics = l.is_backward ? in : out;
    if (l.is_centered) l.mean = *statistics++;
    l.spread = *statistics;
    if (l.is_backward) l.dgamma = *out++;
    if (l.is_backward && l.is_centered) l.dbeta = *out;
    const mx_norm_attrs *layer = call->attrs;
    l.eps = l.is_centered ? layer->eps : ((const mx_rms_norm_attrs *)call->attrs)->eps;
    l.split = mx_tensor_split(&l.x, l.is_centered ? layer->axis : -1);
    return l;
}

/* What each thread has, a line of each: x, dy and the result, if the data has 16 bits; and two short sums. */
enum { X_ROOM, DY_ROOM, OUT_ROOM, DGAMMA_ROOM, DBETA_ROOM, ROOMS };

typedef struct job {
    mx_norm_lines l;
    mx_dtype dtype; /* Of the arithmetic, and of the next four arrays. */
    void *gamma, *beta, *means, *spreads;
    int64_t lines, length, parts;
    double *sums; /* For each part, the gradient of gamma and then of beta. */
    mx_rows rooms;
    void *gathered_x, *gathered_out; /* For lines that are not contiguous. */
    size_t bytes;
} job;

static job job_of(const mx_call *call, char *workspace) {
    job j = {.l = mx_norm_lines_of(call)};
    const mx_tensor *x = &j.l.x;
    j.dtype = x->dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32;
    j.lines = j.l.split.outer * j.l.split.inner;
    j.length = j.l.split.length;
    j.parts = mx_max(1, mx_min(mx_min(mx_tensor_size(x) / PART_WORK, MOST_PARTS), j.lines / PART_LINES));

    mx_carver carver = {.base = workspace};
    const size_t size = mx_dtype_size(j.dtype);
    j.gamma = mx_carve(&carver, j.length, size);
    j.beta = mx_carve(&carver, j.length, size);
    j.means = mx_carve(&carver, j.lines, size);
    j.spreads = mx_carve(&carver, j.lines, size);
    if (j.l.is_backward) j.sums = mx_carve(&carver, 2 * j.parts * j.length, sizeof(double));
    const int64_t workers = j.parts > 1 ? mx_num_threads() : 1;
    j.rooms = mx_rows_carve(&carver, workers * ROOMS, mx_round_up(j.length, MX_LANES), j.dtype);
    if (j.l.split.inner > 1) {
        j.gathered_x = j.gathered_out = mx_carve(&carver, mx_tensor_size(x), mx_dtype_size(x->dtype));
        if (j.l.is_backward) j.gathered_out = mx_carve(&carver, mx_tensor_size(x), mx_dtype_size(x->dtype));
    }
    j.bytes = carver.used;
    return j;
}

size_t mx_norm_lines_workspace(const mx_call *call) { return job_of(call, NULL).bytes; }

static void *room_of(const job *j, int room) {
    return mx_rows_from(j->rooms, (j->parts > 1 ? mx_thread_index() * ROOMS : 0) + room, 0).data;
}

/* A line in the dtype of the arithmetic: where it lies, or widened into a room. */
static const void *line_in(const job *j, const mx_tensor *array, int64_t line, int room) {
    const void *data = mx_element(array, line * j->length);
    if (array->dtype == j->dtype) return data;
    mx_convert(room_of(j, room), j->dtype, data, array->dtype, j->length);
    return room_of(j, room);
}

#define MX_TEMPLATE "ops/normalization/lines_cpu.inc"
#include "ops/cpu/each_real.h"

static void run_parts(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_tensor *out = &j->l.out;
    const int64_t share = mx_ceil_div(j->lines, j->parts);
    const bool narrows = out->dtype != j->dtype;
    __auto_type normalize = j->l.is_backward ? MX_PICK_REAL(backward, j->dtype) : MX_PICK_REAL(forward, j->dtype);
    __auto_type add_to_sums = MX_PICK_REAL(add_to_sums, j->dtype);
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = part * share, last = mx_min(first + share, j->lines);
        for (int64_t line = first; line < last; line++) {
            void *target = mx_element(out, line * j->length), *result = narrows ? room_of(j, OUT_ROOM) : target;
            const bool starts = (line - first) % SHORT_SUM == 0;
            const bool ends = (line - first + 1) % SHORT_SUM == 0 || line + 1 == last;
            if (j->l.dgamma.data) add_to_sums(j, line, starts, ends ? j->sums + 2 * part * j->length : NULL);
            normalize(j, line, result);
            if (narrows) mx_convert(target, out->dtype, result, j->dtype, j->length);
        }
    }
}

static void run_lines(job j) {
    const mx_axis_split s = j.l.split;
    void *out = j.l.out.data;
    if (s.inner > 1) {
        mx_transpose(j.gathered_x, j.l.x.data, s.outer, s.length, s.inner, j.l.x.dtype);
        if (j.l.is_backward) mx_transpose(j.gathered_out, j.l.dy.data, s.outer, s.length, s.inner, j.l.x.dtype);
        j.l.x.data = j.gathered_x;
        j.l.out.data = j.l.dy.data = j.gathered_out;
    }
    mx_parallel_tasks(j.parts, 2 * j.lines / j.parts * j.length, 1, run_parts, &j);
    if (s.inner > 1) mx_transpose(out, j.gathered_out, s.outer, s.inner, s.length, j.l.x.dtype);
}

static void read_into(const job *j, void *to, const mx_tensor *from, int64_t count) {
    if (from->data)
        mx_convert(to, j->dtype, from->data, from->dtype, count);
    else
        memset(to, 0, (size_t)count * mx_dtype_size(j->dtype));
}

static void write_from(const mx_tensor *to, const void *from, mx_dtype dtype, int64_t count) {
    if (to->data) mx_convert(to->data, to->dtype, from, dtype, count);
}

static void go_forward(const job *j) {
    read_into(j, j->beta, &j->l.beta, j->length);
    run_lines(*j);
    write_from(&j->l.mean, j->means, j->dtype, j->lines);
    write_from(&j->l.spread, j->spreads, j->dtype, j->lines);
}

static void go_backward(const job *j) {
    const int64_t count = j->l.dgamma.data ? 2 * j->length : 0;
    read_into(j, j->means, &j->l.mean, j->lines);
    read_into(j, j->spreads, &j->l.spread, j->lines);
    memset(j->sums, 0, (size_t)(j->parts * count) * sizeof(double));
    run_lines(*j);
    for (int64_t part = 1; part < j->parts; part++)
        for (int64_t i = 0; i < count; i++) j->sums[i] += j->sums[part * count + i];
    write_from(&j->l.dgamma, j->sums, MX_FLOAT64, j->length);
    write_from(&j->l.dbeta, j->sums + j->length, MX_FLOAT64, j->length);
}

mx_status mx_norm_lines_cpu(const mx_call *call) {
    const job j = job_of(call, call->workspace);
    read_into(&j, j.gamma, &j.l.gamma, j.length);
    (j.l.is_backward ? go_backward : go_forward)(&j);
    return MX_OK;
}
