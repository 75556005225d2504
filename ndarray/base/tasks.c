/* Parallel loops, as tasks for the pool of workers.c.
 *
 * Staged work adds lazy splitting. A thread that has no task left to start counts itself as idle and polls a mailbox
 * with one slot. A busy thread looks at that count before each stage. If it is not zero, the thread posts half of its
 * lanes in the mailbox, and whoever takes them runs their remaining stages. If nobody has by the time that it is done
 * with its own half, it takes them back. */
#include "ndarray/base/tasks.h"

#include <stdatomic.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/workers.h"

enum { RANGES_PER_THREAD = 16, LEAST_RANGE = 2 * MX_WORK_PER_THREAD, MAILBOX_SPIN_NANOSECONDS = 1000 * 1000 };

static int threads_for(int64_t count, int64_t cost) {
    const int64_t work = mx_min(count, INT32_MAX) * mx_min(cost, INT32_MAX);
    return mx_threads_for(work) > 1 ? (int)mx_min(mx_num_threads(), work / MX_WORK_PER_THREAD) : 1;
}

typedef struct ranges {
    int64_t count, length;
    mx_range_body *body;
    const void *context;
} ranges;

static void run_range(const void *context, int64_t task) {
    const ranges *r = context;
    r->body(r->context, task * r->length, mx_min((task + 1) * r->length, r->count));
}

/* The body may start parallel loops of its own, and has one share of its workspace even inside another loop. */
static void run_serially(int64_t count, mx_range_body *body, const void *context) {
    const int outer = mx_current_loop.index;
    mx_current_loop.index = 0;
    if (count > 0) body(context, 0, count);
    mx_current_loop.index = outer;
}

static void run_ranges(int64_t count, int64_t cost, int64_t multiple, int64_t most_each, mx_range_body *body,
                       const void *context) {
    const int threads = count > multiple ? threads_for(count, cost) : 1;
    if (threads == 1) {
        run_serially(count, body, context);
        return;
    }
    const int64_t least_length = mx_round_up(mx_max(LEAST_RANGE / cost, 1), multiple);
    const int64_t each = mx_max(mx_min(count / threads / least_length, most_each), 1);
    const ranges r = {count, mx_round_up(mx_ceil_div(count, threads * each), multiple), body, context};
    mx_workers_run(threads, mx_ceil_div(count, r.length), run_range, &r);
}

void mx_parallel_ranges(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context) {
    run_ranges(count, cost, multiple, 1, body, context);
}

void mx_parallel_tasks(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context) {
    run_ranges(count, cost, multiple, RANGES_PER_THREAD, body, context);
}

enum { EMPTY, BUSY, FULL }; /* The states of the mailbox. */

typedef struct scheduler {
    mx_staged_work work;
    mx_stage_body *body;
    const void *context;
    _Alignas(MX_ALIGNMENT) _Atomic int64_t unstarted;
    _Atomic int64_t unfinished; /* Tasks, and halves that were split from them. */
    atomic_int idle;
    atomic_int state; /* Of the mailbox. Only the thread that made it BUSY may touch `offered`. */
    mx_stage offered;
} scheduler;

static bool claim_mailbox(scheduler *s, int expected) {
    return s->state == expected && atomic_compare_exchange_strong(&s->state, &expected, BUSY);
}

static bool can_split(const mx_staged_work *work, mx_stage stage) {
    return (stage.end - stage.begin) / 2 >= work->least_lanes && stage.index + 1 < work->stages;
}

static void run_remaining_stages(scheduler *s, mx_stage stage) {
    for (; stage.index < s->work.stages; stage.index++) {
        if (can_split(&s->work, stage) && s->idle && claim_mailbox(s, EMPTY)) {
            s->offered = stage;
            s->offered.begin = stage.end = (stage.begin + stage.end) / 2;
            s->unfinished++;
            s->state = FULL;
        }
        s->body(s->context, stage);
    }
    s->unfinished--;
}

static bool await_offer(scheduler *s) {
    bool is_claimed = false;
    s->idle++;
    for (mx_spin spin = {.limit = MAILBOX_SPIN_NANOSECONDS}; !is_claimed && s->unfinished && mx_spin_again(&spin);)
        is_claimed = claim_mailbox(s, FULL);
    s->idle--;
    return is_claimed;
}

/* Tasks past those of the work bring in the threads that would otherwise have none, to take offers. */
static void run_staged_task(const void *context, int64_t task) {
    scheduler *s = (scheduler *)context;
    const bool is_spare = task >= s->work.tasks;
    if (!is_spare) {
        s->unstarted--;
        run_remaining_stages(s, (mx_stage){task, 0, 0, s->work.lanes});
    }
    while (claim_mailbox(s, FULL) || ((is_spare || !s->unstarted) && await_offer(s))) {
        const mx_stage stage = s->offered;
        s->state = EMPTY;
        run_remaining_stages(s, stage);
    }
}

static void run_in_order(const void *context, int64_t begin, int64_t end) {
    const scheduler *s = context;
    for (mx_stage stage = {begin, .end = s->work.lanes}; stage.task < end; stage.task++)
        for (stage.index = 0; stage.index < s->work.stages; stage.index++) s->body(s->context, stage);
}

void mx_parallel_stages(mx_staged_work work, mx_stage_body *body, const void *context) {
    scheduler s = {work, body, context, .unstarted = work.tasks, .unfinished = work.tasks};
    const int threads = work.tasks > 1 ? threads_for(work.tasks, work.cost) : 1;
    if (threads == 1 || work.tasks > MX_MOST_TASKS || !can_split(&work, (mx_stage){.end = work.lanes}))
        mx_parallel_tasks(work.tasks, work.cost, 1, run_in_order, &s);
    else
        mx_workers_run(threads, mx_max(work.tasks, threads), run_staged_task, &s);
}
