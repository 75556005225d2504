/* The system's failures as ours. */
#pragma once

#include <errno.h>
#include <string.h>

#include "ndarray/core/error.h"

/* For a call that has just set errno. */
static inline mx_status mx_system_failure(void) {
    const int code = errno;
    return code == ENOMEM ? mx_fail(MX_ERR_MEMORY, "out of memory") : mx_fail(MX_ERR_IO, "%s", strerror(code));
}

/* For a library that fails in one way, whether its input is wrong or malloc refuses. Clear errno before the call. */
static inline mx_status mx_library_failure(mx_status otherwise, const char *message) {
    return errno == ENOMEM ? mx_system_failure() : mx_fail(otherwise, "%s", message);
}
