#include "ndarray/core/tasks.h"

#include <sched.h>
#include <stdatomic.h>

#include "ndarray/core/alloc.h"

enum { MOST_QUEUES = 64, RANGES_A_THREAD = 16, LEAST_RANGE = 2 * MX_WORK_PER_THREAD };

/* A thread starts on the tasks that a static schedule would give it, whose data its cache is likeliest to hold. */
typedef struct queue {
    _Alignas(MX_ALIGNMENT) _Atomic int64_t next;
    int64_t end;
} queue;

typedef struct queues {
    queue each[MOST_QUEUES];
    int64_t count;
} queues;

static void deal(queues *q, int64_t tasks, int threads) {
    q->count = mx_min(threads, MOST_QUEUES);
    const int64_t share = mx_ceil_div(tasks, q->count);
    for (int64_t i = 0; i < q->count; i++) {
        atomic_init(&q->each[i].next, i * share);
        q->each[i].end = mx_min(i * share + share, tasks);
    }
}

/* A thread's tour of all the queues, from its own on. */
typedef struct tour {
    int64_t own, visited, task;
} tour;

static bool take_task(queues *q, tour *t) {
    for (; t->visited < q->count; t->visited++) {
        queue *from = &q->each[(t->own + t->visited) % q->count];
        if (from->next < from->end && (t->task = from->next++) < from->end) return true;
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
    for (tour t = {.own = own}; take_task(&r->queues, &t);)
        r->body(r->context, t.task * r->length, mx_min((t.task + 1) * r->length, r->count));
}

static int64_t ranges_a_thread(int64_t share, int64_t cost, int64_t multiple) {
    return mx_min(share / mx_round_up(mx_max(LEAST_RANGE / cost, 1), multiple), RANGES_A_THREAD);
}

void mx_parallel_tasks(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context) {
    const int64_t threads = threads_for(count, cost);
    const int64_t each = threads > 1 ? ranges_a_thread(count / threads, cost, multiple) : 1;
    if (each < 2) {
        mx_parallel_ranges(count, cost, multiple, body, context);
        return;
    }
    ranges r;
    r.count = count;
    r.length = mx_round_up(mx_ceil_div(count, threads * each), multiple);
    r.body = body;
    r.context = context;
    deal(&r.queues, mx_ceil_div(count, r.length), (int)threads);
    mx_parallel_ranges(threads, MX_WORK_PER_THREAD, 1, take_ranges, &r);
}

enum { EMPTY, BUSY, FULL };

typedef struct race {
    queues queues;
    mx_relay relay;
    mx_leg_body *body;
    const void *context;
    _Alignas(MX_ALIGNMENT) _Atomic int64_t unfinished; /* Tasks, and halves that were split from them. */
    atomic_int idle;
    atomic_int state; /* Of the next field, which belongs to whoever made it BUSY. */
    mx_leg offered;
} race;

static bool claim_offer(race *r, int expected) {
    return r->state == expected && atomic_compare_exchange_strong(&r->state, &expected, BUSY);
}

static bool can_split(const mx_relay *relay, mx_leg leg) {
    return (leg.end - leg.begin) / 2 >= relay->least_lanes && leg.stage + 1 < relay->stages;
}

static void run_to_the_end(race *r, mx_leg leg) {
    for (; leg.stage < r->relay.stages; leg.stage++) {
        if (can_split(&r->relay, leg) && r->idle && claim_offer(r, EMPTY)) {
            r->offered = leg;
            r->offered.begin = leg.end = (leg.begin + leg.end) / 2;
            r->unfinished++;
            r->state = FULL;
        }
        r->body(r->context, leg);
    }
    r->unfinished--;
}

/* A thread waits only once every task has begun, so never for one that has no thread. */
static void take_legs(const void *context, int64_t own, int64_t end) {
    race *r = (race *)context;
    for (tour t = {.own = own}; take_task(&r->queues, &t);) run_to_the_end(r, (mx_leg){t.task, 0, 0, r->relay.lanes});
    for (r->idle++; r->unfinished; sched_yield()) {
        if (!claim_offer(r, FULL)) continue;
        const mx_leg leg = r->offered;
        r->idle--;
        r->state = EMPTY;
        run_to_the_end(r, leg);
        r->idle++;
    }
}

static void run_in_order(const void *context, int64_t begin, int64_t end) {
    const race *r = context;
    for (mx_leg leg = {begin, .end = r->relay.lanes}; leg.task < end; leg.task++)
        for (leg.stage = 0; leg.stage < r->relay.stages; leg.stage++) r->body(r->context, leg);
}

void mx_parallel_relay(mx_relay relay, mx_leg_body *body, const void *context) {
    race r;
    r.relay = relay;
    r.body = body;
    r.context = context;
    const int threads = threads_for(relay.tasks, relay.cost);
    if (threads == 1 || !can_split(&relay, (mx_leg){.end = relay.lanes})) {
        mx_parallel_tasks(relay.tasks, relay.cost, 1, run_in_order, &r);
        return;
    }
    deal(&r.queues, relay.tasks, threads);
    atomic_init(&r.unfinished, relay.tasks);
    atomic_init(&r.idle, 0);
    atomic_init(&r.state, EMPTY);
    mx_parallel_ranges(threads, MX_WORK_PER_THREAD, 1, take_legs, &r);
}
