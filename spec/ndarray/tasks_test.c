#include <stdatomic.h>
#include <unistd.h>

#include "check.h"
#include "ndarray/base/tasks.h"

enum { ITEMS = 5000, TASKS = 5, LANES = 16, STAGES = 9, PATIENCE_MS = 20000 };

static atomic_int visits[ITEMS], progress[TASKS][LANES], done, helped;

static void visit(const void *multiple, int64_t begin, int64_t end) {
    CHECK_EQUAL(begin % *(const int64_t *)multiple, 0);
    for (int64_t i = begin; i < end; i++) visits[i]++;
}

TEST(ranges_cover_each_item_once) {
    for (int round = 0; round < 300; round++) {
        const int64_t count = round * 977 % ITEMS, multiple = round % 2 ? 1 : 64;
        CHECK_OK(mx_set_num_threads(1 + round % 5));
        mx_parallel_tasks(count, (int64_t)1 << round % 17, multiple, visit, &multiple);
        for (int64_t i = 0; i < ITEMS; i++) CHECK_EQUAL(atomic_exchange(&visits[i], 0), i < count);
    }
}

/* The first range lasts until all the others are done, of which some were its own thread's. */
static void stall_at_first(const void *context, int64_t begin, int64_t end) {
    done += (int)(end - begin);
    if (begin > 0) return;
    CHECK(end < ITEMS / 2);
    for (int waited = 0; done < ITEMS && waited < PATIENCE_MS; waited++) usleep(1000);
    CHECK_EQUAL(done, ITEMS);
}

TEST(a_free_thread_takes_ranges_from_a_stalled_one) {
    CHECK_OK(mx_set_num_threads(2));
    mx_parallel_tasks(ITEMS, MX_WORK_PER_THREAD, 1, stall_at_first, NULL);
}

/* Task 0 is slow, so that the others finish and ask for its lanes. */
static void advance(const void *context, mx_stage stage) {
    CHECK(stage.end - stage.begin >= 2);
    if (stage.end - stage.begin < LANES) helped = true;
    if (stage.task == 0) usleep(300);
    for (int64_t lane = stage.begin; lane < stage.end; lane++) CHECK_EQUAL(progress[stage.task][lane]++, stage.index);
}

TEST(each_lane_passes_each_stage_in_order_whoever_carries_it) {
    for (int round = 0; round < 30 || (!helped && round < PATIENCE_MS); round++) {
        const int64_t tasks = round % (TASKS + 1);
        CHECK_OK(mx_set_num_threads(1 + round % 5));
        mx_parallel_stages((mx_staged_work){tasks, STAGES, LANES, 2, MX_WORK_PER_THREAD}, advance, NULL);
        for (int i = 0; i < TASKS * LANES; i++)
            CHECK_EQUAL(atomic_exchange(&progress[i / LANES][i % LANES], 0), i / LANES < tasks ? STAGES : 0);
    }
    CHECK(helped);
}
