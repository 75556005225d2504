#include "ops/cpu/rows.h"

#include <string.h>

#include "ops/cpu/block.h"

void mx_rows_copy(mx_rows to, mx_rows from, int64_t count, int64_t columns) {
    const size_t bytes = columns * mx_dtype_size(to.dtype);
    for (int64_t i = 0; to.data && i < count; i++) {
        if (from.data)
            memcpy(mx_rows_from(to, i, 0).data, mx_rows_from(from, i, 0).data, bytes);
        else
            memset(mx_rows_from(to, i, 0).data, 0, bytes);
    }
}

void mx_rows_transpose(mx_rows to, mx_rows from, int64_t count, int64_t columns) {
    if (to.dtype == MX_FLOAT32 && mx_blocks_suit(to.dtype))
        mx_block_transpose((float *)to.data, to.ld, (const float *)from.data, from.ld, count, columns, false);
    else
        mx_transpose_tile(to.data, to.ld, from.data, from.ld, count, columns, mx_dtype_size(to.dtype));
}
