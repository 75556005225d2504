/* A list of the gradients that some code made fresh or stale, so that a replay without the code can do the same. */
#pragma once

#include "ndarray/core/array.h"

/* It starts zeroed. */
typedef struct mx_freshness_log {
    struct mx_freshness_change {
        mx_history *variable; /* Owned. */
        bool is_fresh;
    } * changes;
    size_t count, room;
    bool is_incomplete; /* Memory ran out. */
} mx_freshness_log;

/* Has the calling thread's changes listed in `log`, or with NULL nowhere. */
void mx_freshness_log_use(mx_freshness_log *log);
void mx_freshness_log_repeat(const mx_freshness_log *log);
void mx_freshness_log_clear(mx_freshness_log *log);

/* For the node of a marked array. */
void mx_variable_set_fresh(mx_history *variable, bool is_fresh);
