/* A workspace with the same scratch arrays for each thread. */
#pragma once

#include "ops/core/op.h"

/* Carves one thread's arrays, and notes them in `scratch`. */
typedef void mx_scratch_plan(const mx_call *call, mx_carver *carver, void *scratch);

static inline size_t mx_scratch_share(const mx_call *call, mx_scratch_plan *plan, void *scratch) {
    mx_carver carver = {0};
    plan(call, &carver, scratch);
    return carver.used;
}

/* For a workspace hook. */
static inline size_t mx_scratch_bytes(const mx_call *call, mx_scratch_plan *plan, void *scratch) {
    mx_carver carver = {0};
    mx_carve(&carver, mx_num_threads(), mx_scratch_share(call, plan, scratch));
    return carver.used;
}

/* Points `scratch` at the calling thread's arrays. */
static inline void mx_scratch_take(const mx_call *call, mx_scratch_plan *plan, void *scratch) {
    const size_t start = (size_t)mx_thread_index() * mx_scratch_share(call, plan, scratch);
    plan(call, &(mx_carver){call->workspace, start}, scratch);
}
