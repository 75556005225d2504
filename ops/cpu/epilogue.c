#include "ops/cpu/epilogue.h"

enum { WIDENED = 1024 }; /* Elements of a bfloat16 result that are finished together. */

typedef struct job {
    const mx_epilogue *epilogue;
    void *result;
    int64_t columns, ld;
} job;

#define MX_TEMPLATE "ops/cpu/epilogue.inc"
#include "ops/cpu/each_real.h"

static const float *widened(float *room, const void *narrow, int64_t at, int64_t count) {
    if (narrow) mx_convert(room, MX_FLOAT32, (const uint16_t *)narrow + at, MX_BFLOAT16, count);
    return narrow ? room : NULL;
}

static void finish_bfloat16_rows(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    float values[WIDENED], bias[WIDENED], residual[WIDENED];
    mx_epilogue wide = *j->epilogue;
    for (int64_t column = 0; column < j->columns; column += WIDENED) {
        const int64_t count = mx_min(WIDENED, j->columns - column);
        wide.bias = widened(bias, j->epilogue->bias, column, count);
        for (int64_t at = begin * j->ld + column; at < end * j->ld + column; at += j->ld) {
            wide.residual = widened(residual, j->epilogue->residual, at, count);
            widened(values, j->result, at, count);
            MX_PICK_REAL(finish_rows, MX_FLOAT32)(&(job){&wide, values, count, count}, 0, 1);
            mx_convert((uint16_t *)j->result + at, MX_BFLOAT16, values, MX_FLOAT32, count);
        }
    }
}

void mx_epilogue_apply(const mx_epilogue *epilogue, mx_dtype dtype, void *result, int64_t rows, int64_t columns,
                       int64_t ld) {
    if (!epilogue->bias && !epilogue->residual && !epilogue->relu && !epilogue->activation) return;
    mx_range_body *body = dtype == MX_BFLOAT16 ? finish_bfloat16_rows : MX_PICK_REAL(finish_rows, dtype);
    mx_parallel_ranges(rows, columns, 1, body, &(job){epilogue, result, columns, ld});
}
