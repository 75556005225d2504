#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "mx/runtime.h"
#include "ndarray/base/alloc.h"

static check_test *tests, **last = &tests;

void check_register(check_test *test) {
    *last = test;
    last = &test->next;
}

void check_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_FAILURE); /* Unlike exit, this does not bury the message under a list of leaks. */
}

/* Whether the attempt got as far as its nth allocation. */
static bool fail_allocation(int64_t nth, bool persistent, mx_status (*attempt)(void *), void *context) {
    mx_memory_trim(); /* A block from the pool would spare it an allocation. */
    const size_t live = mx_memory_live();
    mx_alloc_inject_failure(nth, persistent);
    const mx_status status = attempt(context);
    const bool reached = mx_alloc_failure_was_injected();
    mx_alloc_inject_failure(0, false);
    CHECK_THAT(status == MX_OK || (reached && status == MX_ERR_MEMORY), "failing allocation %" PRId64 " gave: %s", nth,
               mx_last_error());
    CHECK_THAT(mx_memory_live() == live, "failing allocation %" PRId64 " leaked array bytes", nth);
    return reached;
}

void check_allocation_failures(mx_status (*attempt)(void *context), void *context) {
    for (int persistent = 0; persistent < 2; persistent++) {
        int64_t nth = 1;
        while (fail_allocation(nth, persistent, attempt, context)) nth++;
        CHECK_THAT(nth > 1, "the attempt allocates nothing");
    }
}

int main(int count, char **words) {
    const bool listing = count > 1 && strcmp(words[1], "--list") == 0;
    bool found = false;
    for (const check_test *test = tests; test; test = test->next) {
        if (count > 1 && !listing && strcmp(words[1], test->name) != 0) continue;
        found = true;
        puts(test->name);
        fflush(stdout);
        if (!listing) test->run();
    }
    CHECK_THAT(found, "there is no such test");
    return EXIT_SUCCESS;
}
