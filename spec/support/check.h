/* All that a C test needs. Each *_test.c under spec/ is a program of its own, linked with the runtime's insides:
 *
 *     TEST(adds_small_numbers) { CHECK_EQUAL(1 + 1, 2); }
 *
 * Given a test's name the program runs that test; given --list it names them; given nothing it runs them all. The first
 * check that fails ends the process, so a test needs no cleanup on that path. */
#pragma once

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "ndarray/base/error.h"

typedef struct check_test {
    const char *name;
    void (*run)(void);
    struct check_test *next;
} check_test;

void check_register(check_test *test);
_Noreturn void check_fail(const char *file, int line, const char *format, ...) MX_PRINTF(3);

#define TEST(name)                                                   \
    static void name(void);                                          \
    __attribute__((constructor)) static void register_##name(void) { \
        static check_test test = {#name, name, NULL};                \
        check_register(&test);                                       \
    }                                                                \
    static void name(void)

#define CHECK_THAT(condition, ...) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s is false", #condition)
#define CHECK_OK(call) CHECK_THAT((call) == MX_OK, "%s failed: %s", #call, mx_last_error())

/* The call returns `status`, with `text` somewhere in its message. */
#define CHECK_FAILS(call, status, text)                             \
    CHECK_THAT((call) == (status) && strstr(mx_last_error(), text), \
               "%s did not fail with %s and '%s'; the last "        \
               "error is: %s",                                      \
               #call, #status, text, mx_last_error())

#define CHECK_EQUAL(actual, expected)                                                                     \
    do {                                                                                                  \
        const int64_t actual_ = (int64_t)(actual), expected_ = (int64_t)(expected);                       \
        CHECK_THAT(actual_ == expected_, "%s is %" PRId64 ", not %" PRId64, #actual, actual_, expected_); \
    } while (0)

#define CHECK_NEAR(actual, expected, tolerance)                                                                \
    do {                                                                                                       \
        const double actual_ = (actual), expected_ = (expected);                                               \
        CHECK_THAT(actual_ == expected_ || fabs(actual_ - expected_) <= (tolerance), "%s is %.17g, not %.17g", \
                   #actual, actual_, expected_);                                                               \
    } while (0)

/* Runs `attempt` with its first allocation failing, then its second, and so on until a run meets no failure: once with
 * single failures, and once with lasting ones. Each run must succeed or report MX_ERR_MEMORY, and release all that it
 * acquired. */
void check_allocation_failures(mx_status (*attempt)(void *context), void *context);
