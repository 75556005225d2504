/* How many threads an operator may use. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/cpu.h"
#include "ndarray/base/error.h"
#include "ndarray/base/processors.h"
#include "ndarray/base/workers.h"

static int thread_limit;
static atomic_int num_threads;
static _Thread_local bool works_alone;

/* The count in one of OpenMP's variables, or 0. Of a list, which has a count for each level of nesting, the first. */
static int count_in(const char *variable) {
    const char *text = getenv(variable);
    if (!text) return 0;
    char *rest;
    const long count = strtol(text, &rest, 10);
    rest += strspn(rest, " \t\r\n");
    return count > 0 && (!*rest || *rest == ',') ? (int)mx_min(count, MX_MOST_THREADS) : 0;
}

__attribute__((constructor)) static void choose_default_count(void) {
    const int limit = count_in("OMP_THREAD_LIMIT"), wanted = count_in("OMP_NUM_THREADS");
    thread_limit = limit ? limit : MX_MOST_THREADS;
    num_threads = (int)mx_min(wanted ? wanted : mx_available_processors(), thread_limit);
}

int mx_num_threads(void) { return works_alone || mx_current_loop.is_in_task ? 1 : num_threads; }

mx_status mx_set_num_threads(int count) {
    if (count < 1 || count > MX_MOST_THREADS)
        return mx_fail(MX_ERR_ARGUMENT, "set_num_threads: expected 1 to %d threads, got %d", MX_MOST_THREADS, count);
    num_threads = (int)mx_min(count, thread_limit);
    return MX_OK;
}

bool mx_set_single_threaded(bool is_single_threaded) {
    const bool previous = works_alone;
    works_alone = is_single_threaded;
    return previous;
}

int mx_threads_for(int64_t work) { return work < 2 * (int64_t)MX_WORK_PER_THREAD ? 1 : mx_num_threads(); }

int mx_thread_index(void) { return mx_current_loop.index; }
