/* Work stealing. The tasks are numbered, and each thread gets a contiguous range of them as its queue, which is an
 * atomic counter. A thread drains its own queue and then steals from each of the others in turn. No task is ever
 * added, so one pass over the queues is enough.
 *
 * Staged work adds lazy splitting. A thread that finds every queue empty counts itself as idle and polls a mailbox
 * with one slot. A busy thread looks at that count before each stage. If it is not zero, the thread posts half of
 * its lanes in the mailbox, and whoever takes them runs their remaining stages. */
#include "ndarray/base/tasks.h"

#include <sched.h>
#include <stdatomic.h>

#include "ndarray/base/alloc.h"

enum { MOST_QUEUES = 64, RANGES_PER_THREAD = 16, LEAST_RANGE = 2 * MX_WORK_PER_THREAD };

/* A thread starts on the tasks that a static schedule would give it, whose data its cache is likeliest to hold. */
typedef struct queue {
    _Alignas(MX_ALIGNMENT) _Atomic int64_t next;
    int64_t end;
} queue;

typedef struct queues {
    queue each[MOST_QUEUES];
    int64_t count;
} queues;

static void distribute(queues *q, int64_t tasks, int threads) {
    q->count = mx_min(threads, MOST_QUEUES);
    const int64_t share = mx_ceil_div(tasks, q->count);
    for (int64_t i = 0; i < q->count; i++) {
        atomic_init(&q->each[i].next, i * share);
        q->each[i].end = mx_min(i * share + share, tasks);
    }
}

/* A thread's position in its pass over the queues, which starts at its own. */
typedef struct cursor {
    int64_t own, visited, task;
} cursor;

static bool take_task(queues *q, cursor *c) {
    for (; c->visited < q->count; c->visited++) {
        queue *from = &q->each[(c->own + c->visited) % q->count];
        if (from->next < from->end && (c->task = from->next++) < from->end) return true;
    }
    return false;
}

static int threads_for(int64_t count, int64_t cost) {
    return count > 1 ? mx_threads_for(mx_min(count, INT32_MAX) * mx_min(cost, INT32_MAX)) : 1;
}

typedef struct ranges {
    queues queues;
    int64_t count, length;
    mx_range_body *body;
    const void *context;
} ranges;

static void take_ranges(const void *context, int64_t own, int64_t end) {
    ranges *r = (ranges *)context;
    for (cursor c = {.own = own}; take_task(&r->queues, &c);)
        r->body(r->context, c.task * r->length, mx_min((c.task + 1) * r->length, r->count));
}

static int64_t ranges_per_thread(int64_t share, int64_t cost, int64_t multiple) {
    return mx_min(share / mx_round_up(mx_max(LEAST_RANGE / cost, 1), multiple), RANGES_PER_THREAD);
}

void mx_parallel_tasks(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context) {
    const int64_t threads = threads_for(count, cost);
    const int64_t each = threads > 1 ? ranges_per_thread(count / threads, cost, multiple) : 1;
    if (each < 2) {
        mx_parallel_ranges(count, cost, multiple, body, context);
        return;
    }
    ranges r;
    r.count = count;
    r.length = mx_round_up(mx_ceil_div(count, threads * each), multiple);
    r.body = body;
    r.context = context;
    distribute(&r.queues, mx_ceil_div(count, r.length), (int)threads);
    mx_parallel_ranges(threads, MX_WORK_PER_THREAD, 1, take_ranges, &r);
}

enum { EMPTY, BUSY, FULL }; /* The states of the mailbox. */

typedef struct scheduler {
    queues queues;
    mx_staged_work work;
    mx_stage_body *body;
    const void *context;
    _Alignas(MX_ALIGNMENT) _Atomic int64_t unfinished; /* Tasks, and halves that were split from them. */
    atomic_int idle;
    atomic_int state; /* Of the mailbox. Only the thread that made it BUSY may touch `offered`. */
    mx_stage offered;
} scheduler;

static bool claim_offer(scheduler *s, int expected) {
    return s->state == expected && atomic_compare_exchange_strong(&s->state, &expected, BUSY);
}

static bool can_split(const mx_staged_work *work, mx_stage stage) {
    return (stage.end - stage.begin) / 2 >= work->least_lanes && stage.index + 1 < work->stages;
}

static void run_remaining_stages(scheduler *s, mx_stage stage) {
    for (; stage.index < s->work.stages; stage.index++) {
        if (can_split(&s->work, stage) && s->idle && claim_offer(s, EMPTY)) {
            s->offered = stage;
            s->offered.begin = stage.end = (stage.begin + stage.end) / 2;
            s->unfinished++;
            s->state = FULL;
        }
        s->body(s->context, stage);
    }
    s->unfinished--;
}

/* A thread polls only once every task has been started, so this ends even if OpenMP gives fewer threads than asked. */
static void run_worker(const void *context, int64_t own, int64_t end) {
    scheduler *s = (scheduler *)context;
    for (cursor c = {.own = own}; take_task(&s->queues, &c);)
        run_remaining_stages(s, (mx_stage){c.task, 0, 0, s->work.lanes});
    for (s->idle++; s->unfinished; sched_yield()) {
        if (!claim_offer(s, FULL)) continue;
        const mx_stage stage = s->offered;
        s->idle--;
        s->state = EMPTY;
        run_remaining_stages(s, stage);
        s->idle++;
    }
}

static void run_in_order(const void *context, int64_t begin, int64_t end) {
    const scheduler *s = context;
    for (mx_stage stage = {begin, .end = s->work.lanes}; stage.task < end; stage.task++)
        for (stage.index = 0; stage.index < s->work.stages; stage.index++) s->body(s->context, stage);
}

void mx_parallel_stages(mx_staged_work work, mx_stage_body *body, const void *context) {
    scheduler s;
    s.work = work;
    s.body = body;
    s.context = context;
    const int threads = threads_for(work.tasks, work.cost);
    if (threads == 1 || !can_split(&work, (mx_stage){.end = work.lanes})) {
        mx_parallel_tasks(work.tasks, work.cost, 1, run_in_order, &s);
        return;
    }
    distribute(&s.queues, work.tasks, threads);
    atomic_init(&s.unfinished, work.tasks);
    atomic_init(&s.idle, 0);
    atomic_init(&s.state, EMPTY);
    mx_parallel_ranges(threads, MX_WORK_PER_THREAD, 1, run_worker, &s);
}
