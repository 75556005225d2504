/* Raising and passing on errors. Messages live in a fixed buffer, so reporting never allocates. */
#pragma once

#include <errno.h>
#include <string.h>

#include "mx/status.h"

#define MX_PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))
#define MX_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Returns a failed status to the caller. Only for functions that own nothing at that point. */
#define MX_TRY(call)                        \
    do {                                    \
        const mx_status tried_ = (call);    \
        if (tried_ != MX_OK) return tried_; \
    } while (0)

void mx_error_set(const char *format, ...) MX_PRINTF(1);
void mx_error_prepend(const char *format, ...) MX_PRINTF(1);
void mx_error_append(const char *format, ...) MX_PRINTF(1);

/* Sets this thread's message, and evaluates to `status`. A macro, so that analysers see the status. */
#define mx_fail(status, ...) (mx_error_set(__VA_ARGS__), (mx_status)(status))

/* Follows a list of names, and keeps the one that a misspelt name most likely meant. */
typedef struct mx_suggestion {
    const char *wrong, *nearest;
    int distance;
} mx_suggestion;

void mx_suggestion_offer(mx_suggestion *suggestion, const char *candidate);

/* Appends "; did you mean 'x'?" to the message, if any candidate came close. */
void mx_suggestion_append(const mx_suggestion *suggestion);

/* The system's failures as ours. */

/* For a call that has just set errno. */
static inline mx_status mx_system_failure(void) {
    const int code = errno;
    return code == ENOMEM ? mx_fail(MX_ERR_MEMORY, "out of memory") : mx_fail(MX_ERR_IO, "%s", strerror(code));
}

/* For a library that fails in one way, whether its input is wrong or malloc refuses. Clear errno before the call. */
static inline mx_status mx_library_failure(mx_status otherwise, const char *message) {
    return errno == ENOMEM ? mx_system_failure() : mx_fail(otherwise, "%s", message);
}
