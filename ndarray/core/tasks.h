/* Loops in which a thread that finishes its own share helps the others: cores that are shared, or of two kinds, seldom
 * run at one speed. No result may depend on how the work was cut, or on which thread did what. */
#pragma once

#include "ndarray/core/cpu.h"

/* Like mx_parallel_ranges, but with several ranges for each thread. */
void mx_parallel_tasks(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context);

/* For tasks that would lose by being cut small. Each takes some lanes, which are independent, through a series of
 * stages. Between two stages it hands half of its lanes to a thread that has nothing to do. */
typedef struct mx_relay {
    int64_t tasks, stages, lanes;
    int64_t least_lanes; /* That a half may have. */
    int64_t cost;        /* Of a whole task. */
} mx_relay;

typedef struct mx_leg {
    int64_t task, stage, begin, end;
} mx_leg;

typedef void mx_leg_body(const void *context, mx_leg leg);

/* A lone task stays on the calling thread, whose loops may then be parallel themselves. */
void mx_parallel_relay(mx_relay relay, mx_leg_body *body, const void *context);
