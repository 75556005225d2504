#include "ndarray/base/watch.h"

#include <time.h>

#include "ndarray/base/error.h"

static _Thread_local mx_watch *current;

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

mx_watch *mx_watch_swap(mx_watch *watch) {
    mx_watch *previous = current;
    current = watch;
    return previous;
}

void mx_watch_set_deadline(mx_watch *watch, uint32_t milliseconds) {
    watch->deadline = milliseconds ? nanoseconds(CLOCK_MONOTONIC) + (int64_t)milliseconds * 1000000 : 0;
}

/* The coarse clock is several times cheaper to read, and is never ahead of the fine one. */
mx_status mx_watch_poll(const mx_watch *watch) {
    if (atomic_load_explicit(&watch->is_interrupted, memory_order_relaxed)) return MX_ERR_INTERRUPTED;
    return watch->deadline && nanoseconds(CLOCK_MONOTONIC_COARSE) >= watch->deadline ? MX_ERR_TIMEOUT : MX_OK;
}

mx_status mx_check_interrupt(void) {
    const mx_status status = current ? mx_watch_poll(current) : MX_OK;
    return status == MX_OK ? MX_OK : mx_fail(status, status == MX_ERR_TIMEOUT ? "out of time" : "interrupted!");
}
