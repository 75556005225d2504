#include "ops/sparse/kernel.h"

#include <string.h>

mx_status mx_spare(mx_spares *spares, const mx_shape *shape, mx_dtype dtype, mx_layout layout, mx_tensor *tensor) {
    MX_TRY(mx_shape_check_size(shape));
    if (!mx_reserve(&spares->arrays, &spares->room, spares->count + 1, sizeof(mx_ndarray *))) return MX_ERR_MEMORY;
    MX_TRY(mx_array_new_as(shape, dtype, MX_HOST, layout, &spares->arrays[spares->count]));
    *tensor = mx_array_tensor(spares->arrays[spares->count++]);
    return MX_OK;
}

mx_status mx_spare_positions(mx_spares *spares, int64_t count, int64_t **positions) {
    mx_tensor tensor;
    MX_TRY(mx_spare(spares, &MX_SHAPE(count), MX_INT64, MX_PLAIN, &tensor));
    *positions = mx_part_data(spares->arrays[spares->count - 1]);
    return MX_OK;
}

void mx_spares_free(mx_spares *spares) {
    for (size_t i = 0; i < spares->count; i++) mx_ndarray_release(spares->arrays[i]);
    mx_free(spares->arrays);
}

mx_status mx_sparse_reserve(const mx_tensor *sparse, int64_t count) {
    mx_sparse parts = {0};
    return mx_sparse_install(sparse, &parts, mx_sparse_allocate(sparse, count, &parts));
}

mx_status mx_sparse_follow(const mx_tensor *sparse, const mx_tensor *pattern) {
    mx_sparse parts = mx_sparse_pattern(pattern);
    return mx_sparse_install(sparse, &parts, mx_sparse_allocate(sparse, parts.indices->shape.dims[0], &parts));
}

static mx_status run_step(mx_step *step, const mx_call *call) {
    for (int i = 0; i < call->num_in; i++) step->operands[i].tensor = call->in[i];
    for (int i = 0; i < call->num_out; i++) {
        mx_operand *output = &step->operands[call->num_in + i];
        output->tensor = call->out[i];
        output->req = call->out[i].data ? MX_REQ_WRITE : MX_REQ_NULL;
        output->overlaps = mx_step_overlaps(step, i);
    }
    MX_TRY(mx_step_prepare(step));
    mx_block *workspace = NULL;
    if (step->workspace_bytes) MX_TRY(mx_pool_acquire(MX_HOST, step->workspace_bytes, &workspace));
    const mx_status status = mx_step_run(step, workspace ? workspace->data : NULL);
    mx_pool_release(workspace);
    return status;
}

mx_status mx_run_dense(const mx_call *call) {
    const size_t count = (size_t)call->num_in + (size_t)call->num_out;
    mx_step step = {.call = *call, .operands = mx_alloc_zeroed(count, sizeof(mx_operand) + sizeof(mx_tensor))};
    if (!step.operands) return MX_ERR_MEMORY;
    step.call.in = (mx_tensor *)(step.operands + count);
    const mx_status status = run_step(&step, call);
    mx_free(step.operands);
    return status;
}

mx_status mx_apply_dense(const mx_op *op, const void *attrs, mx_tensor out, int num_in, const mx_tensor *in) {
    return mx_run_dense(&(mx_call){
        .op = op, .attrs = attrs, .ctx = MX_HOST, .num_in = num_in, .num_out = 1, .in = (mx_tensor *)in, .out = &out});
}

mx_status mx_dense_after_all(const mx_call *call, mx_spares *spares) { return mx_run_dense(call); }

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef struct keyed {
    int64_t key, position;
} keyed;

static void sort_by_digit(keyed *to, const keyed *from, int64_t count, int shift) {
    int64_t next[DIGITS] = {0};
    for (int64_t i = 0; i < count; i++) next[from[i].key >> shift & (DIGITS - 1)]++;
    for (int64_t digit = 0, before = 0; digit < DIGITS; digit++) {
        const int64_t size = next[digit];
        next[digit] = before;
        before += size;
    }
    for (int64_t i = 0; i < count; i++) to[next[from[i].key >> shift & (DIGITS - 1)]++] = from[i];
}

static mx_status group_by_sorting(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound,
                                  mx_groups *groups) {
    int64_t *room;
    MX_TRY(mx_spare_positions(spares, 4 * count + 1, &room));
    keyed *sorted = (keyed *)room, *other = sorted + count;
    int passes = 0;
    for (int64_t rest = bound - 1; rest > 0; rest >>= DIGIT_BITS) passes++;
    for (int64_t i = 0; i < count; i++) (passes % 2 ? other : sorted)[i] = (keyed){keys[i], i};
    for (int pass = 0; pass < passes; pass++) {
        const bool ends_in_place = (passes - pass) % 2;
        sort_by_digit(ends_in_place ? sorted : other, ends_in_place ? other : sorted, count, pass * DIGIT_BITS);
    }

    groups->keys = room + 2 * count;
    groups->starts = room + 3 * count;
    for (int64_t i = 0; i < count; i++) {
        groups->members[i] = sorted[i].position;
        if (i > 0 && sorted[i].key == sorted[i - 1].key) continue;
        groups->keys[groups->count] = sorted[i].key;
        groups->starts[groups->count++] = i;
    }
    return MX_OK;
}

static mx_status group_by_counting(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound,
                                   mx_groups *groups) {
    int64_t *next;
    MX_TRY(mx_spare_positions(spares, 3 * bound + 1, &next));
    groups->keys = next + bound;
    groups->starts = next + 2 * bound;
    memset(next, 0, (size_t)bound * sizeof *next);
    for (int64_t i = 0; i < count; i++) next[keys[i]]++;
    for (int64_t key = 0, before = 0; key < bound; key++) {
        if (next[key] == 0) continue;
        groups->keys[groups->count] = key;
        groups->starts[groups->count++] = before;
        before += next[key];
        next[key] = before - next[key];
    }
    for (int64_t i = 0; i < count; i++) groups->members[next[keys[i]]++] = i;
    return MX_OK;
}

/* A counter for each possible key is faster than a radix sort, unless it would cost as much as a dense gradient. */
mx_status mx_group_by_key(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound, mx_groups *groups) {
    groups->count = 0;
    MX_TRY(mx_spare_positions(spares, count, &groups->members));
    MX_TRY((bound <= count + DIGITS ? group_by_counting : group_by_sorting)(spares, keys, count, bound, groups));
    groups->starts[groups->count] = count;
    return MX_OK;
}

void mx_sparse_take_rows(void *to, const mx_tensor *from, const int64_t *rows, int64_t count) {
    const mx_lines held = mx_lines_of(from);
    for (int64_t i = 0; i < count; i++) {
        const int64_t found = mx_lines_find(&held, 0, rows[i], -1);
        char *row = (char *)to + i * held.item_bytes;
        if (found < 0)
            memset(row, 0, (size_t)held.item_bytes);
        else
            memcpy(row, held.values + found * held.item_bytes, (size_t)held.item_bytes);
    }
}
