#include "ndarray/core/tasks.h"

#include <stdatomic.h>

#include "ndarray/core/alloc.h"

enum { MOST_QUEUES = 64 };

/* A thread starts on the tasks that a static schedule would give it, whose data its cache is likeliest to hold. */
typedef struct queue {
    _Alignas(MX_ALIGNMENT) _Atomic int64_t next;
    int64_t end;
} queue;

typedef struct job {
    queue *queues;
    int64_t num_queues;
    mx_range_body *body;
    const void *context;
} job;

static void take_tasks(const void *context, int64_t own, int64_t end) {
    const job *j = context;
    for (int64_t i = 0; i < j->num_queues; i++) {
        queue *q = &j->queues[(own + i) % j->num_queues];
        while (q->next < q->end) {
            const int64_t task = q->next++;
            if (task < q->end) j->body(j->context, task, task + 1);
        }
    }
}

void mx_parallel_tasks(int64_t count, int64_t cost, mx_range_body *body, const void *context) {
    const int threads = mx_threads_for(mx_min(count, INT32_MAX) * mx_min(cost, INT32_MAX));
    if (threads == 1 || count <= threads) {
        mx_parallel_ranges(count, cost, 1, body, context);
        return;
    }
    queue queues[MOST_QUEUES];
    const job j = {queues, mx_min(threads, MOST_QUEUES), body, context};
    const int64_t share = mx_ceil_div(count, j.num_queues);
    for (int64_t i = 0; i < j.num_queues; i++) {
        atomic_init(&queues[i].next, i * share);
        queues[i].end = mx_min(i * share + share, count);
    }
    mx_parallel_ranges(threads, MX_WORK_PER_THREAD, 1, take_tasks, &j);
}
