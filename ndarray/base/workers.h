/* The pool of worker threads under every parallel loop. Kernels use cpu.h and tasks.h instead. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MX_MOST_THREADS = 1024, MX_MOST_TASKS = 1 << 24 };

typedef void mx_task(const void *context, int64_t task);

/* Runs each task once, on the calling thread and up to threads - 1 workers, and returns when all have ended. The caller
 * may have to run them all, so no task may wait for another to start. Not to be called from a task. */
void mx_workers_run(int threads, int64_t tasks, mx_task *run, const void *context);

/* Where a thread stands in the loops that it is running. */
typedef struct mx_loop_state {
    int index; /* See mx_thread_index. */
    bool is_in_task;
} mx_loop_state;

extern _Thread_local mx_loop_state mx_current_loop;

/* A busy wait with a time limit. It starts as {.limit = nanoseconds}. */
typedef struct mx_spin {
    int64_t limit, start, turns;
} mx_spin;

/* Pauses for a moment, and tells whether there is time left. */
bool mx_spin_again(mx_spin *spin);
