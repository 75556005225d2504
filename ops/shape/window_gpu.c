#include <string.h>

#include "ops/gpu/teams.h"
#include "ops/shape/window.h"

extern const char mx_cu_shape_window[];

_Static_assert((int)MX_WINDOW_LOOPS == (int)MX_WINDOW_RANK, "a kernel takes any window");

/* Makes a contiguous innermost loop move 16 bytes at a time, if every other loop keeps to such steps. */
static bool widen(mx_window_arguments *a, int64_t size) {
    const int64_t factor = MX_VECTOR_BYTES / size;
    mx_copy_loop *last = &a->loops[a->num_loops - 1];
    int64_t steps = last->length;
    for (const mx_copy_loop *loop = a->loops; loop < last; loop++) steps |= loop->to | loop->from;
    if (last->to != 1 || (a->from && last->from != 1) || steps % factor || !mx_is_aligned(a->to, MX_VECTOR_BYTES) ||
        !mx_is_aligned(a->from, MX_VECTOR_BYTES))
        return false;
    for (mx_copy_loop *loop = a->loops; loop < last; loop++)
        *loop = (mx_copy_loop){loop->length, loop->to / factor, loop->from / factor};
    last->length /= factor;
    return true;
}

/* If the two sides are contiguous along different loops, both long enough for tiles, makes those the last two. */
static bool pair_for_tiles(mx_window_arguments *a) {
    enum { SHORTEST = 8 };
    mx_copy_loop *rows = &a->loops[a->num_loops - 2];
    if (rows[1].to != 1 || rows[1].from <= 1 || rows[1].length < SHORTEST) return false;
    for (mx_copy_loop *other = a->loops; other <= rows; other++) {
        const mx_copy_loop found = *other;
        if (found.from != 1 || found.length < SHORTEST) continue;
        *other = *rows;
        *rows = found;
        return true;
    }
    return false;
}

static mx_status move(const mx_call *call, const mx_window *to, const mx_window *from, mx_window_arguments a) {
    for (int axis = 0; axis < to->rank; axis++)
        if (to->dims[axis] == 0) return MX_OK;
    a.to = to->data;
    a.from = from->data;
    a.num_loops = mx_window_order_loops(to, from, a.loops);
    const int size = (int)mx_dtype_size(to->dtype), unit = widen(&a, size) ? MX_VECTOR_BYTES : size;
    const bool transposes = pair_for_tiles(&a);
    a.count = 1;
    for (int i = 0; i < a.num_loops; i++)
        a.count *= mx_ceil_div(a.loops[i].length, transposes && i >= a.num_loops - 2 ? MX_WINDOW_TILE : 1);
    return MX_LAUNCH(call, transposes ? mx_gpu_blocks(a.count, MX_GPU_THREADS) : mx_gpu_grid(a.count), a,
                     mx_cu_shape_window, transposes ? "transpose" : "copy", .constants = {unit, a.count > INT32_MAX});
}

mx_status mx_window_move(const mx_call *call, const mx_window *to, const mx_window *from) {
    if (call->ctx.type != MX_CPU) return move(call, to, from, (mx_window_arguments){0});
    mx_window_copy(to, from);
    return MX_OK;
}

mx_status mx_window_set(const mx_call *call, const mx_window *to, mx_number value) {
    if (call->ctx.type == MX_CPU) {
        mx_window_fill(to, value);
        return MX_OK;
    }
    mx_window_arguments a = {0};
    const int64_t element = mx_element_bits(value, to->dtype);
    const size_t size = mx_dtype_size(to->dtype);
    for (size_t at = 0; at < sizeof a.pattern; at += size) memcpy((char *)a.pattern + at, &element, size);
    return move(call, to, &(mx_window){0}, a);
}
