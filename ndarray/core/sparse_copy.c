/* Moving elements between storage types. */
#include <string.h>

#include "ndarray/base/cpu.h"
#include "ndarray/core/sparse.h"

/* Elements are one move, where a call of memcpy would be most of the time. */
static inline void copy_item(char *to, const char *from, int64_t bytes) {
    if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, (size_t)bytes);
}

static int64_t place_of(const mx_lines *lines, int64_t line, int64_t at) {
    return line * lines->length + lines->indices[at];
}

void mx_sparse_gather(void *items, const mx_tensor *from, const mx_tensor *pattern) {
    const mx_lines wanted = mx_lines_of(pattern);
    const mx_lines held = mx_is_sparse(from->layout) ? mx_lines_of(from) : (mx_lines){.values = from->data};
    const int64_t bytes = wanted.width * (int64_t)mx_dtype_size(from->dtype);
    for (int64_t line = 0, guess = 0; line < wanted.count; line++)
        for (int64_t at = wanted.starts[line]; at < wanted.starts[line + 1]; at++) {
            char *item = (char *)items + at * bytes;
            const int64_t found =
                held.starts ? mx_lines_find(&held, line, wanted.indices[at], guess) : place_of(&wanted, line, at);
            if (found < 0) {
                memset(item, 0, (size_t)bytes);
                continue;
            }
            copy_item(item, held.values + found * bytes, bytes);
            guess = found + 1;
        }
}

/* `to` is plain, or stores every item that `from` does. Only addition converts the dtype. */
static void scatter(const mx_tensor *to, const mx_tensor *from, bool adds) {
    const mx_lines given = mx_lines_of(from);
    const mx_lines held = mx_is_sparse(to->layout) ? mx_lines_of(to) : (mx_lines){.values = to->data};
    const int64_t bytes = given.width * (int64_t)mx_dtype_size(to->dtype);
    for (int64_t line = 0, found = -1; line < given.count; line++)
        for (int64_t at = given.starts[line]; at < given.starts[line + 1]; at++) {
            const char *item = given.values + at * given.item_bytes;
            found = held.starts ? mx_lines_find(&held, line, given.indices[at], found + 1) : place_of(&given, line, at);
            if (adds)
                mx_accumulate(held.values + found * bytes, to->dtype, item, from->dtype, given.width);
            else
                copy_item(held.values + found * bytes, item, bytes);
        }
}

/* Gives the size of the union of two patterns, and lists it if there is room. */
static int64_t merge_patterns(const mx_lines *a, const mx_lines *b, int64_t *starts, int64_t *indices) {
    int64_t count = 0;
    for (int64_t line = 0, i = 0, j = 0; line < a->count; line++) {
        if (starts) starts[line] = count;
        for (; i < a->starts[line + 1] || j < b->starts[line + 1]; count++) {
            const int64_t in_a = i < a->starts[line + 1] ? a->indices[i] : INT64_MAX;
            const int64_t in_b = j < b->starts[line + 1] ? b->indices[j] : INT64_MAX;
            if (indices) indices[count] = mx_min(in_a, in_b);
            i += in_a <= in_b;
            j += in_b <= in_a;
        }
    }
    return count;
}

/* Unlike a walk of both, this costs nothing for the items that only `a` stores. */
static bool covers(const mx_lines *a, const mx_lines *b) {
    for (int64_t line = 0, found = -1; a->indices != b->indices && line < b->count; line++)
        for (int64_t at = b->starts[line]; at < b->starts[line + 1]; at++) {
            found = mx_lines_find(a, line, b->indices[at], found + 1);
            if (found < 0) return false;
        }
    return true;
}

static mx_tensor with_parts(const mx_tensor *like, mx_sparse *parts) {
    return (mx_tensor){parts, like->shape, like->dtype, like->layout};
}

mx_status mx_sparse_widen(const mx_tensor *to, const mx_tensor *other) {
    const mx_lines own = mx_lines_of(to), more = mx_lines_of(other);
    const bool is_covered = covers(&own, &more);
    if (is_covered && mx_array_is_private(mx_parts_of(to)->values)) return MX_OK;
    mx_sparse parts = is_covered ? mx_sparse_pattern(to) : (mx_sparse){0};
    const mx_status status =
        mx_sparse_allocate(to, is_covered ? own.num_stored : merge_patterns(&own, &more, NULL, NULL), &parts);
    if (status == MX_OK) {
        const mx_tensor wider = with_parts(to, &parts);
        if (!is_covered) merge_patterns(&own, &more, mx_part_data(parts.starts), mx_part_data(parts.indices));
        memset(mx_part_data(parts.values), 0, mx_array_bytes(parts.values));
        scatter(&wider, to, false);
    }
    return mx_sparse_install(to, &parts, status);
}

mx_status mx_sparse_put(const mx_tensor *to, const mx_tensor *from) {
    if (mx_is_sparse(to->layout)) MX_TRY(mx_sparse_widen(to, from));
    scatter(to, from, false);
    return MX_OK;
}

/* A negative zero is a zero, and NaN is not. */
static inline bool is_zero(const char *item, int64_t width, mx_dtype dtype) {
    const size_t size = mx_dtype_size(dtype);
    const uint64_t mask = mx_dtype_is_float(dtype) ? ((uint64_t)1 << (8 * size - 1)) - 1 : UINT64_MAX;
    for (int64_t i = 0; i < width; i++) {
        uint64_t bits = 0;
        copy_item((char *)&bits, item + i * size, (int64_t)size);
        if (bits & mask) return false;
    }
    return true;
}

/* Gives the number of items of `dense` that are not zero, and stores them if there is room. */
static int64_t compress_nonzeros(const mx_lines *form, const mx_tensor *dense, const mx_sparse *room) {
    int64_t *starts = room ? mx_part_data(room->starts) : NULL, *indices = room ? mx_part_data(room->indices) : NULL;
    char *values = room ? mx_part_data(room->values) : NULL;
    const char *item = dense->data;
    int64_t count = 0;
    for (int64_t line = 0; form->width && line < form->count; line++) {
        if (room) starts[line] = count;
        for (int64_t index = 0; index < form->length; index++, item += form->item_bytes) {
            if (is_zero(item, form->width, dense->dtype)) continue;
            if (room) {
                indices[count] = index;
                copy_item(values + count * form->item_bytes, item, form->item_bytes);
            }
            count++;
        }
    }
    return count;
}

static mx_status compress(const mx_tensor *to, const mx_tensor *from) {
    const mx_lines form = mx_lines_of(to);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_allocate(to, compress_nonzeros(&form, from, NULL), &parts);
    if (status == MX_OK) compress_nonzeros(&form, from, &parts);
    return mx_sparse_install(to, &parts, status);
}

/* The stored rows are compressed as a matrix of their own, whose lines are then spread out. */
static mx_status rows_to_csr(const mx_tensor *to, const mx_tensor *from) {
    const mx_lines rows = mx_lines_of(from);
    const mx_lines form = {rows.num_stored, rows.width, 1, .item_bytes = (int64_t)mx_dtype_size(to->dtype)};
    const mx_tensor values = mx_array_tensor(mx_parts_of(from)->values);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_allocate(to, compress_nonzeros(&form, &values, NULL), &parts);
    if (status == MX_OK) {
        int64_t *starts = mx_part_data(parts.starts);
        int64_t next = compress_nonzeros(&form, &values, &parts);
        for (int64_t row = rows.length - 1, at = rows.num_stored - 1; row >= 0; row--) {
            if (at >= 0 && rows.indices[at] == row) next = starts[at--];
            starts[row] = next;
        }
    }
    return mx_sparse_install(to, &parts, status);
}

static bool has_nonzero(const mx_lines *lines, int64_t line, mx_dtype dtype) {
    const int64_t first = lines->starts[line];
    return !is_zero(lines->values + first * lines->item_bytes, lines->starts[line + 1] - first, dtype);
}

static mx_status csr_to_rows(const mx_tensor *to, const mx_tensor *from) {
    const mx_lines lines = mx_lines_of(from);
    int64_t count = 0;
    for (int64_t line = 0; line < lines.count; line++) count += has_nonzero(&lines, line, from->dtype);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_allocate(to, count, &parts);
    if (status != MX_OK) return mx_sparse_install(to, &parts, status);
    char *values = memset(mx_part_data(parts.values), 0, mx_array_bytes(parts.values));
    for (int64_t line = 0, row = 0; line < lines.count; line++) {
        if (!has_nonzero(&lines, line, from->dtype)) continue;
        for (int64_t at = lines.starts[line]; at < lines.starts[line + 1]; at++)
            copy_item(values + place_of(&lines, row, at) * lines.item_bytes, lines.values + at * lines.item_bytes,
                      lines.item_bytes);
        ((int64_t *)mx_part_data(parts.indices))[row++] = line;
    }
    return mx_sparse_install(to, &parts, MX_OK);
}

static mx_status share(const mx_tensor *to, const mx_tensor *from) {
    mx_ndarray *values = mx_parts_of(from)->values;
    mx_sparse parts = mx_sparse_pattern(from);
    if (to->dtype == from->dtype) parts.values = mx_ndarray_retain(values);
    mx_status status = mx_sparse_allocate(to, values->shape.dims[0], &parts);
    if (status == MX_OK && parts.values != values) status = mx_array_assign(parts.values, values);
    return mx_sparse_install(to, &parts, status);
}

/* Does the work with a copy of `from` that has another layout or dtype. */
static mx_status via_converted_copy(mx_layout layout, mx_dtype dtype,
                                    mx_status (*work)(const mx_tensor *, const mx_tensor *), const mx_tensor *to,
                                    const mx_tensor *from) {
    mx_ndarray *copy;
    MX_TRY(mx_array_new_as(&from->shape, dtype, MX_HOST, layout, &copy));
    const mx_tensor between = mx_array_tensor(copy);
    mx_status status = mx_sparse_assign(&between, from);
    if (status == MX_OK) status = work(to, &between);
    mx_ndarray_release(copy);
    return status;
}

mx_status mx_sparse_assign(const mx_tensor *to, const mx_tensor *from) {
    if (!mx_is_sparse(to->layout) && !mx_is_sparse(from->layout)) return mx_device_assign(MX_HOST, to, from);
    if (to->layout == from->layout) return share(to, from);
    if (to->layout == MX_CHANNELS_LAST || from->layout == MX_CHANNELS_LAST)
        return via_converted_copy(MX_PLAIN, to->dtype, mx_sparse_assign, to, from);
    if (to->dtype != from->dtype) return via_converted_copy(from->layout, to->dtype, mx_sparse_assign, to, from);
    if (from->layout == MX_PLAIN) return compress(to, from);
    if (to->layout != MX_PLAIN) return to->layout == MX_CSR ? rows_to_csr(to, from) : csr_to_rows(to, from);
    mx_tensor_fill(to, 0);
    return mx_sparse_put(to, from);
}

mx_status mx_sparse_accumulate(const mx_tensor *to, const mx_tensor *from) {
    if (!mx_is_sparse(to->layout) && !mx_is_sparse(from->layout)) return mx_device_accumulate(MX_HOST, to, from);
    if (to->layout != from->layout && to->layout != MX_PLAIN)
        return via_converted_copy(mx_stype_of(to->layout), from->dtype, mx_sparse_accumulate, to, from);
    if (to->layout != MX_PLAIN) MX_TRY(mx_sparse_widen(to, from));
    scatter(to, from, true);
    return MX_OK;
}
