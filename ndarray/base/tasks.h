/* Parallel loops with work stealing, since cores that are shared, or of two kinds, seldom run at one speed. No
 * result may depend on how the work was split, or on which thread did what. */
#pragma once

#include "ndarray/base/cpu.h"

/* Like mx_parallel_ranges, but with several ranges for each thread. */
void mx_parallel_tasks(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context);

/* Work that would be slower in small tasks. A task is a set of independent lanes, such as an RNN's samples, that
 * pass through a sequence of stages, such as its time steps. A task is split by lanes only when a thread falls idle. */
typedef struct mx_staged_work {
    int64_t tasks, stages, lanes;
    int64_t least_lanes; /* The fewest that a split may leave in either half. */
    int64_t cost;        /* Of a whole task. */
} mx_staged_work;

/* One stage of one task, for the lanes in [begin, end). */
typedef struct mx_stage {
    int64_t task, index, begin, end;
} mx_stage;

typedef void mx_stage_body(const void *context, mx_stage stage);

/* A lone task stays on the calling thread, whose loops may then be parallel themselves. */
void mx_parallel_stages(mx_staged_work work, mx_stage_body *body, const void *context);
