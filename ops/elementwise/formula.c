#include "ops/elementwise/formula.h"

#include "ndarray/base/tasks.h"
#include "ops/elementwise/broadcast.h"

enum { WIDENED_AT_ONCE = 512 };

mx_dtype mx_formula_dtype(const mx_formula *formula, mx_dtype result) {
    if (mx_dtype_is_float(result)) return result == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32;
    return formula->loops[MX_BOTH_ADVANCE][MX_INSTANCE_INT64] ? MX_INT64 : MX_FLOAT64;
}

mx_typed_loop mx_formula_loop(const mx_formula *formula, mx_stride stride, mx_dtype out, mx_dtype a, mx_dtype b) {
    const mx_dtype own = mx_formula_dtype(formula, out);
    return (mx_typed_loop){formula->loops[stride][mx_instance_for(own)],  stride, own, out, a, b,
                           .converts = out != own || a != own || b != own};
}

/* Elements from `first` on, in the loop's own dtype: where they lie, or in `room`. */
static const void *widened(void *room, mx_dtype own, const char *data, mx_dtype dtype, int64_t first, int64_t count) {
    data += first * mx_dtype_size(dtype);
    if (dtype == own) return data;
    mx_convert(room, own, data, dtype, count);
    return room;
}

void mx_loop_converting(const mx_typed_loop *l, int64_t count, void *out, const void *a, const void *b) {
    _Alignas(MX_ALIGNMENT) char room[2][WIDENED_AT_ONCE * sizeof(double)];
    const bool a_advances = l->stride != MX_B_ADVANCES, b_advances = l->stride != MX_A_ADVANCES;
    for (int64_t at = 0; at < count; at += WIDENED_AT_ONCE) {
        const int64_t n = mx_min(WIDENED_AT_ONCE, count - at);
        const void *x = widened(room[0], l->own, a, l->a, a_advances ? at : 0, a_advances ? n : 1);
        const void *y = b == a && l->stride == MX_BOTH_ADVANCE
                            ? x
                            : widened(room[1], l->own, b, l->b, b_advances ? at : 0, b_advances ? n : 1);
        char *target = (char *)out + at * mx_dtype_size(l->out),
             *result = l->out == l->own ? target : room[!a_advances];
        l->loop(n, result, x, y);
        if (result != target) mx_convert(target, l->out, result, l->own, n);
    }
}

typedef struct job {
    mx_typed_loop loop;
    char *out;
    const char *a, *b;
    mx_walk walk;
} job;

static inline void run_at(const job *j, int64_t count, int64_t out, int64_t a, int64_t b) {
    const mx_typed_loop *l = &j->loop;
    mx_loop_run(l, count, j->out + out * mx_dtype_size(l->out), j->a + a * mx_dtype_size(l->a),
                j->b + b * mx_dtype_size(l->b));
}

static void run_flat(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    run_at(j, end - begin, begin, begin * j->walk.strides[0][0], begin * j->walk.strides[1][0]);
}

static void run_rows(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    for (mx_cursor row = mx_walk_from(&j->walk, begin, end); row.count; mx_walk_on(&j->walk, &row))
        run_at(j, row.count, row.position, row.offsets[0], row.offsets[1]);
}

void mx_formula_apply(const mx_formula *formula, const mx_tensor *out, const mx_tensor *a, const mx_tensor *b) {
    if (!b) b = a;
    job j;
    j.out = out->data;
    j.a = a->data;
    j.b = b->data;
    mx_walk_plan(&j.walk, out, (const mx_tensor *[]){a, b}, 2);
    const int last = j.walk.rank - 1;
    const mx_stride stride = !j.walk.strides[1][last]   ? MX_A_ADVANCES
                             : !j.walk.strides[0][last] ? MX_B_ADVANCES
                                                        : MX_BOTH_ADVANCE;
    j.loop = mx_formula_loop(formula, stride, out->dtype, a->dtype, b->dtype);
    mx_parallel_tasks(mx_tensor_size(out), formula->cost, 64, last == 0 ? run_flat : run_rows, &j);
}

void mx_formula_apply_real(const mx_formula *formula, const mx_tensor *out, const mx_tensor *a, double b) {
    const mx_dtype own = mx_formula_dtype(formula, out->dtype);
    _Alignas(8) char number[8];
    mx_convert(number, own, &b, MX_FLOAT64, 1);
    mx_formula_apply(formula, out, a, &(mx_tensor){.data = number, .dtype = own});
}
