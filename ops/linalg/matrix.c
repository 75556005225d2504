#include "ops/linalg/matrix.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "ops/cpu/blas.h"
#include "ops/shape/window.h"

enum { PRODUCTS_PER_WORK = 8, CALL_COST = 64 };

static size_t bytes_of(const mx_matrix *a) { return (size_t)a->rows * (size_t)a->columns * mx_dtype_size(a->dtype); }

void mx_matrix_copy(const mx_matrix *to, const mx_matrix *from) {
    if (to->data != from->data && bytes_of(from)) memcpy(to->data, from->data, bytes_of(from));
}

void mx_matrix_transpose(const mx_matrix *to, const mx_matrix *from) {
    const mx_window target = {to->data, to->dtype, 2, {from->columns, from->rows}, {from->rows, 1}};
    mx_window_copy(&target, &(mx_window){from->data, from->dtype, 2, .strides = {1, from->columns}});
}

mx_matrix mx_matrix_take(mx_matrix_call *m, int rows, int columns) {
    const mx_matrix taken = {m->reals, m->in[0].dtype, rows, columns};
    m->reals = (char *)m->reals + bytes_of(&taken);
    m->num_reals -= rows * columns;
    return taken;
}

bool mx_matrix_spreads_nan(const mx_matrix_call *m) {
    bool is_finite = true;
    for (int i = 0; i < m->in[0].rows; i++)
        for (int j = 0; j < m->in[0].columns; j++) is_finite &= isfinite(mx_matrix_get(&m->in[0], i, j)) != 0;
    for (int i = 0; i < MX_COUNT(m->out) && m->out[i].data && !is_finite; i++) mx_matrix_fill(&m->out[i], NAN);
    return !is_finite;
}

void mx_matrix_fill(const mx_matrix *a, double value) {
    mx_tensor_fill(&(mx_tensor){a->data, MX_SHAPE(a->rows, a->columns), a->dtype, MX_PLAIN}, value);
}

void mx_matrix_keep_triangle(const mx_matrix *a, bool lower) {
    const size_t size = mx_dtype_size(a->dtype), n = (size_t)a->rows;
    for (size_t i = 0; i < n; i++)
        memset((char *)a->data + (i * n + (lower ? i + 1 : 0)) * size, 0, (lower ? n - i - 1 : i) * size);
}

void mx_matrix_mirror(const mx_matrix *a, bool lower) {
    for (int i = 0; i < a->rows; i++)
        for (int j = 0; j < i; j++)
            mx_matrix_set(a, lower ? j : i, lower ? i : j, mx_matrix_get(a, lower ? i : j, lower ? j : i));
}

bool mx_matrix_has_zero_on_diagonal(const mx_matrix *a) {
    for (int i = 0; i < a->rows; i++)
        if (mx_matrix_get(a, i, i) == 0) return true;
    return false;
}

bool mx_matrix_triangle_is_finite(const mx_matrix *a, bool lower) {
    for (int i = 0; i < a->rows; i++)
        for (int j = 0; j <= i; j++)
            if (!isfinite(lower ? mx_matrix_get(a, i, j) : mx_matrix_get(a, j, i))) return false;
    return true;
}

typedef struct failure {
    int64_t matrix;
    const char *reason;
} failure;

/* Each thread has a share of the scratch, and a place for its first failure. */
typedef struct job {
    const mx_call *call;
    int batch_axes;
    int64_t count, num_reals, num_ints;
    size_t share_bytes;
    char *shares;
    failure *failures;
} job;

static double scratch_for(struct mx_matrix_scratch terms, double n) {
    return terms.constant + n * (terms.linear + n * terms.square);
}

static mx_matrix_room room_for(const mx_call *call) {
    const mx_matrix_routine *routine = call->op->variant;
    const mx_shape *a = &call->in[0].shape, *last = &call->in[call->num_in - 1].shape;
    const mx_matrix_sizes sizes = {(double)a->dims[a->rank - 2], (double)a->dims[a->rank - 1],
                                   (double)mx_shape_span(last, a->rank - 2, last->rank)};
    if (routine->room) return routine->room(&sizes);
    return (mx_matrix_room){scratch_for(routine->reals, sizes.rows), scratch_for(routine->ints, sizes.rows)};
}

static size_t carve_share(const job *j, char *base, mx_matrix_call *m) {
    mx_carver carver = {base, 0};
    m->reals = mx_carve(&carver, j->num_reals, mx_dtype_size(j->call->in[0].dtype));
    m->ints = mx_carve(&carver, j->num_ints, sizeof *m->ints);
    return carver.used;
}

static job plan(const mx_call *call, mx_carver *carver) {
    const mx_matrix_room room = room_for(call);
    const mx_shape *a = &call->in[0].shape;
    job j = {.call = call,
             .batch_axes = a->rank - 2,
             .count = mx_shape_span(a, 0, a->rank - 2),
             .num_reals = (int64_t)fmin(room.reals, 0x1p56),
             .num_ints = (int64_t)fmin(room.ints, 0x1p56)};
    j.share_bytes = carve_share(&j, NULL, &(mx_matrix_call){0});
    j.failures = mx_carve(carver, mx_num_threads(), sizeof *j.failures);
    j.shares = mx_carve(carver, mx_min(j.count, mx_num_threads()), j.share_bytes);
    return j;
}

size_t mx_matrix_workspace(const mx_call *call) {
    mx_carver carver = {0};
    plan(call, &carver);
    return carver.used;
}

static mx_matrix matrix_at(const job *j, const mx_tensor *t, int64_t index) {
    const int rank = t->shape.rank, own_axes = rank - j->batch_axes;
    mx_matrix a = {NULL, t->dtype, own_axes > 1 ? (int)t->shape.dims[rank - 2] : 1,
                   own_axes > 0 ? (int)t->shape.dims[rank - 1] : 1};
    if (t->data) a.data = (char *)t->data + (size_t)index * bytes_of(&a);
    return a;
}

/* A thread keeps the first matrix that failed, in whatever order it gets its ranges. */
static void run_range(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_call *call = j->call;
    const mx_matrix_routine *routine = call->op->variant;
    failure *first = &j->failures[mx_thread_index()];
    mx_matrix_call m = {.attrs = call->attrs, .num_reals = (int)j->num_reals, .num_ints = (int)j->num_ints};
    carve_share(j, j->shares + (size_t)mx_thread_index() * j->share_bytes, &m);
    mx_blas_enter();
    for (int64_t index = begin; index < end && (!first->reason || index < first->matrix); index++) {
        for (int i = 0; i < call->num_in; i++) m.in[i] = matrix_at(j, &call->in[i], index);
        for (int i = 0; i < call->num_out; i++) m.out[i] = matrix_at(j, &call->out[i], index);
        const char *reason = routine->run(&m);
        if (reason) *first = (failure){index, reason};
    }
    mx_blas_leave();
}

static mx_status check_limits(const job *j) {
    int64_t largest = mx_max(j->num_reals, j->num_ints);
    for (const mx_tensor *t = j->call->in; t < j->call->in + j->call->num_in; t++)
        for (int axis = j->batch_axes; axis < t->shape.rank; axis++) largest = mx_max(largest, t->shape.dims[axis]);
    if (largest <= INT_MAX) return MX_OK;
    return mx_fail(MX_ERR_UNSUPPORTED, "the matrices need a count of %" PRId64 ", past LAPACK's limit of %d", largest,
                   INT_MAX);
}

mx_status mx_matrix_cpu(const mx_call *call) {
    const job j = plan(call, &(mx_carver){call->workspace, 0});
    MX_TRY(check_limits(&j));
    MX_TRY(mx_blas_load());
    const int team = mx_num_threads();
    memset(j.failures, 0, (size_t)team * sizeof *j.failures);
    const mx_matrix a = matrix_at(&j, &call->in[0], 0), last = matrix_at(&j, &call->in[call->num_in - 1], 0);
    const int64_t cost = CALL_COST + (int64_t)fmin((double)a.rows * last.rows * last.columns / PRODUCTS_PER_WORK, 1e9);
    mx_parallel_ranges(j.count, cost, 1, run_range, &j);

    const failure *first = NULL;
    for (const failure *f = j.failures; f < j.failures + team; f++)
        if (f->reason && (!first || f->matrix < first->matrix)) first = f;
    if (!first) return MX_OK;
    if (j.batch_axes == 0) return mx_fail(MX_ERR_ARGUMENT, "the matrix %s", first->reason);
    return mx_fail(MX_ERR_ARGUMENT, "matrix %" PRId64 " of the stack, counting from 0, %s", first->matrix,
                   first->reason);
}
