#include "autograd/tape/freshness.h"

#include "autograd/tape/node.h"

static _Thread_local mx_freshness_log *thread_log;

void mx_freshness_log_use(mx_freshness_log *log) { thread_log = log; }

void mx_variable_set_fresh(mx_history *variable, bool is_fresh) {
    ((mx_tape_node *)variable)->is_fresh = is_fresh;
    mx_freshness_log *log = thread_log;
    if (!log) return;
    if (mx_reserve(&log->changes, &log->room, log->count + 1, sizeof *log->changes))
        log->changes[log->count++] = (struct mx_freshness_change){mx_history_retain(variable), is_fresh};
    else
        log->is_incomplete = true;
}

void mx_freshness_log_repeat(const mx_freshness_log *log) {
    for (size_t i = 0; i < log->count; i++) mx_variable_set_fresh(log->changes[i].variable, log->changes[i].is_fresh);
}

void mx_freshness_log_clear(mx_freshness_log *log) {
    for (size_t i = 0; i < log->count; i++) mx_history_release(log->changes[i].variable);
    mx_free(log->changes);
    *log = (mx_freshness_log){0};
}
