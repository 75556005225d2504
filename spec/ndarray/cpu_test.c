#include "check.h"

#include "ndarray/base/cpu.h"

enum { TEAM = 4 };

static void note_index(const void *context, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) ((int *)context)[i] = mx_thread_index();
}

TEST(gives_each_thread_of_a_loop_its_own_index) {
    int indices[TEAM];
    CHECK_OK(mx_set_num_threads(TEAM));
    mx_parallel_ranges(TEAM, MX_WORK_PER_THREAD, 1, note_index, indices);
    for (int i = 0; i < TEAM; i++) CHECK_EQUAL(indices[i], i);
}

/* The index picks a share of a workspace, and a thread that works alone has only one. */
TEST(takes_no_index_from_a_team_of_the_host) {
    int indices[TEAM][TEAM];
#pragma omp parallel for schedule(static) num_threads(TEAM)
    for (int caller = 0; caller < TEAM; caller++) {
        const bool was_single = mx_set_single_threaded(true);
        mx_parallel_ranges(TEAM, MX_WORK_PER_THREAD, 1, note_index, indices[caller]);
        mx_set_single_threaded(was_single);
    }
    for (int i = 0; i < TEAM * TEAM; i++) CHECK_EQUAL(indices[i / TEAM][i % TEAM], 0);
}
