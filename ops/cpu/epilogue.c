#include "ops/cpu/epilogue.h"

#include "ndarray/core/scalar.h"

typedef struct job {
    const mx_epilogue *epilogue;
    void *result;
    int64_t columns, ld;
} job;

#define MX_TEMPLATE "ops/cpu/epilogue.inc"
#include "ops/cpu/each_real.h"

void mx_epilogue_apply(const mx_epilogue *epilogue, mx_dtype dtype, void *result, int64_t rows, int64_t columns,
                       int64_t ld) {
    if (!epilogue->bias && !epilogue->residual && !epilogue->relu) return;
    mx_range_body *body =
        dtype == MX_BFLOAT16 ? MX_PICK_REAL(finish_bfloat16_rows, MX_FLOAT32) : MX_PICK_REAL(finish_rows, dtype);
    mx_parallel_ranges(rows, columns, 1, body, &(job){epilogue, result, columns, ld});
}
