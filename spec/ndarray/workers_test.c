#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "ndarray/base/tasks.h"

enum { THREADS = 4, MOST_ITEMS = 200, PATIENCE_SECONDS = 60 };

static atomic_bool refuses_threads;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    return refuses_threads ? EAGAIN : real(thread, attributes, start, argument);
}

/* The counts are not atomic, so ThreadSanitizer sees whether the pool orders their accesses. */
typedef struct tally {
    int visits[MOST_ITEMS];
    int by_thread[THREADS];
    int most_index;
} tally;

static void count_visits(const void *context, int64_t begin, int64_t end) {
    tally *t = (tally *)context;
    CHECK(mx_thread_index() <= t->most_index);
    for (int64_t i = begin; i < end; i++, t->by_thread[mx_thread_index()]++) t->visits[i]++;
}

static void check_loops(unsigned seed, int rounds) {
    for (int round = 0; round < rounds; round++) {
        const int count = rand_r(&seed) % (round % 2 ? MOST_ITEMS : 2 * THREADS), multiple = 1 + rand_r(&seed) % 3;
        tally t = {.most_index = (int)mx_min(mx_num_threads(), mx_ceil_div(count, multiple)) - 1};
        (round % 3 ? mx_parallel_tasks : mx_parallel_ranges)(count, MX_WORK_PER_THREAD, multiple, count_visits, &t);
        for (int i = 0; i < MOST_ITEMS; i++) CHECK_EQUAL(t.visits[i], i < count);
        CHECK_EQUAL(t.by_thread[0] + t.by_thread[1] + t.by_thread[2] + t.by_thread[3], count);
        if (round % 500 == 0) usleep(1000); /* The workers fall asleep. */
    }
}

typedef struct rendezvous {
    pthread_barrier_t barrier;
    void (*action)(void);
} rendezvous;

static void meet_and_act(const void *context, int64_t begin, int64_t end) {
    rendezvous *r = (rendezvous *)context;
    pthread_barrier_wait(&r->barrier);
    r->action();
}

/* Its ranges do what no kernel's may, and wait for each other, so it ends only if every worker comes. */
static void on_every_thread(void (*action)(void)) {
    rendezvous r = {.action = action};
    alarm(PATIENCE_SECONDS);
    CHECK_OK(mx_set_num_threads(THREADS));
    pthread_barrier_init(&r.barrier, NULL, THREADS);
    mx_parallel_ranges(THREADS, MX_WORK_PER_THREAD, 1, meet_and_act, &r);
    pthread_barrier_destroy(&r.barrier);
}

static pthread_t threads[THREADS];

static void note_thread(void) { threads[mx_thread_index()] = pthread_self(); }

TEST(runs_each_item_once) {
    for (int count = 1; count <= THREADS; count++) {
        CHECK_OK(mx_set_num_threads(count));
        check_loops(count, 2000);
    }
}

TEST(gives_each_thread_its_own_index) {
    on_every_thread(note_thread);
    CHECK(pthread_equal(threads[0], pthread_self()));
    for (int i = 1; i < THREADS; i++)
        for (int j = 0; j < i; j++) CHECK(!pthread_equal(threads[i], threads[j]));
}

static void check_nested_loop(void) {
    const int index = mx_thread_index();
    CHECK_EQUAL(mx_num_threads(), 1);
    check_loops(1, 10);
    CHECK_EQUAL(mx_thread_index(), index);
}

TEST(keeps_a_nested_loop_on_its_thread) { on_every_thread(check_nested_loop); }

static void *call_loops(void *seed) {
    check_loops(*(unsigned *)seed, 3000);
    return NULL;
}

TEST(serves_several_callers_at_once) {
    CHECK_OK(mx_set_num_threads(THREADS));
    pthread_t callers[3];
    unsigned seeds[] = {1, 2, 3};
    for (int i = 0; i < MX_COUNT(callers); i++) CHECK(pthread_create(&callers[i], NULL, call_loops, &seeds[i]) == 0);
    for (int i = 0; i < MX_COUNT(callers); i++) CHECK(pthread_join(callers[i], NULL) == 0);
}

TEST(works_alone_when_threads_are_refused) {
    CHECK_OK(mx_set_num_threads(THREADS));
    refuses_threads = true;
    check_loops(1, 200);
    refuses_threads = false;
}

static sem_t stalled, released;

static void stall(int signal) {
    sem_post(&stalled);
    sem_wait(&released);
}

/* A signal's handler stands for the scheduler, which may take a worker's core away at any time. */
TEST(does_not_wait_for_a_worker_without_a_task) {
    on_every_thread(note_thread);
    sem_init(&stalled, 0, 0);
    sem_init(&released, 0, 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = stall}, NULL);
    CHECK(pthread_kill(threads[1], SIGTRAP) == 0);
    sem_wait(&stalled);
    check_loops(1, 1000);
    sem_post(&released);
    on_every_thread(note_thread);
}

static void check_signal_mask(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    CHECK_EQUAL(sigismember(&blocked, SIGINT), mx_thread_index() > 0);
    CHECK_EQUAL(sigismember(&blocked, SIGSEGV), 0);
}

TEST(leaves_signals_to_the_hosts_threads) { on_every_thread(check_signal_mask); }

static int rounding;

static void check_rounding(void) {
    volatile float tiny = 1e-20F, sum = 1 + tiny;
    CHECK_EQUAL(sum > 1, rounding == FE_UPWARD);
}

TEST(computes_in_the_callers_floating_point_mode) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_TONEAREST};
    for (int i = 0; i < MX_COUNT(modes); i++) {
        fesetround(rounding = modes[i]);
        on_every_thread(check_rounding);
    }
}

#ifndef __SANITIZE_THREAD__ /* It lets no thread start in the child of a process that has several. */
static void stall_in_task(void) { stall(0); }

static void *stall_every_thread(void *unused) {
    on_every_thread(stall_in_task);
    return NULL;
}

TEST(starts_workers_in_a_child_forked_during_a_loop) {
    pthread_t other;
    sem_init(&stalled, 0, 0);
    sem_init(&released, 0, 0);
    CHECK(pthread_create(&other, NULL, stall_every_thread, NULL) == 0);
    for (int i = 0; i < THREADS; i++) sem_wait(&stalled);
    const pid_t child = fork();
    if (child == 0) {
        on_every_thread(note_thread);
        check_loops(1, 200);
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
    for (int i = 0; i < THREADS; i++) sem_post(&released);
    CHECK(pthread_join(other, NULL) == 0);
}
#endif

enum { MOST_TASKS = 7, STAGES = 6, LANES = 13, LEAST_LANES = 2 };

typedef struct progress {
    int stages_done[MOST_TASKS][LANES];
    atomic_int splits;
} progress;

/* The first task is slow, so that other threads fall idle and it is split. */
static void advance_lanes(const void *context, mx_stage stage) {
    progress *p = (progress *)context;
    CHECK(stage.end - stage.begin >= LEAST_LANES);
    if (stage.begin > 0) p->splits++;
    if (stage.task == 0) usleep(50);
    for (int64_t lane = stage.begin; lane < stage.end; lane++)
        CHECK_EQUAL(p->stages_done[stage.task][lane]++, stage.index);
}

TEST(runs_the_stages_of_each_lane_in_order) {
    alarm(PATIENCE_SECONDS);
    for (int round = 0, splits = 0; round < 100 || splits == 0; round++) {
        CHECK_OK(mx_set_num_threads(1 + round % THREADS));
        const int tasks = 1 + round % MOST_TASKS;
        progress p = {0};
        mx_parallel_stages((mx_staged_work){tasks, STAGES, LANES, LEAST_LANES, 1 << 20}, advance_lanes, &p);
        for (int i = 0; i < tasks * LANES; i++) CHECK_EQUAL(p.stages_done[i / LANES][i % LANES], STAGES);
        splits += p.splits;
    }
}
