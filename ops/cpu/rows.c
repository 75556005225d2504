#include "ops/cpu/rows.h"

#include <string.h>

#include "ops/cpu/block.h"

void mx_rows_copy(mx_rows to, mx_rows from, int64_t count, int64_t columns) {
    if (to.ld == columns && (from.ld == columns || !from.data)) {
        columns *= count;
        count = 1;
    }
    const size_t bytes = columns * mx_dtype_size(to.dtype);
    for (int64_t i = 0; to.data && i < count; i++) {
        char *target = mx_rows_from(to, i, 0).data;
        if (!from.data)
            memset(target, 0, bytes);
        else if (from.dtype == to.dtype)
            memcpy(target, mx_rows_from(from, i, 0).data, bytes);
        else
            mx_convert(target, to.dtype, mx_rows_from(from, i, 0).data, from.dtype, columns);
    }
}

mx_rows mx_rows_as(mx_rows room, mx_rows from, int64_t count, int64_t columns) {
    if (from.dtype == room.dtype) return from;
    room.ld = columns;
    mx_rows_copy(room, from, count, columns);
    return room;
}

void mx_rows_transpose(mx_rows to, mx_rows from, int64_t count, int64_t columns) {
    if (to.dtype == MX_FLOAT32 && mx_blocks_suit(to.dtype))
        mx_block_transpose((float *)to.data, to.ld, (const float *)from.data, from.ld, count, columns, false);
    else
        mx_transpose_tile(to.data, to.ld, from.data, from.ld, count, columns, mx_dtype_size(to.dtype));
}
