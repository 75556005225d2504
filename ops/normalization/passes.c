#include <float.h>
#include <string.h>

#include "ndarray/base/tasks.h"
#include "ndarray/core/scalar.h"
#include "ops/normalization/kernel.h"

enum { TILE = 512, ROWS_AT_ONCE = 4 };

/* Channels that one task sums. */
static inline int64_t tile_of(const mx_norm_job *j) { return j->inner == 1 ? TILE : 1; }

typedef struct range {
    int64_t begin, end;
} range;

static inline range part_of(const mx_norm_job *j, int64_t part, int64_t count) {
    const int64_t share = mx_ceil_div(count, j->parts);
    return (range){mx_min(part * share, count), mx_min((part + 1) * share, count)};
}

static void join_parts(const mx_norm_job *j, int64_t count) {
    for (int64_t part = 1; part < j->parts; part++)
        for (int64_t i = 0; i < count; i++) {
            j->sums[i] += j->sums[part * count + i];
            j->products[i] += j->products[part * count + i];
        }
}

#define MX_TEMPLATE "ops/normalization/passes_cpu.inc"
#include "ops/cpu/each_real.h"

const mx_norm_passes *mx_norm_passes_for(mx_dtype dtype) {
    static const mx_norm_passes *const instances[MX_INSTANCES] = {MX_REAL_INSTANCES(&passes)};
    return instances[mx_instance_for(dtype)];
}
