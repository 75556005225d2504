/* Telling users what a file is, when it is not what they took it for. */
#pragma once

#include <stddef.h>

#include "mx/status.h"

enum { MX_HEAD_BYTES = 32 }; /* Enough of a file's start to recognise it. */

/* Fails with MX_ERR_FORMAT and "expected <expected>, got <what the file is>". */
mx_status mx_refuse_kind(const char *expected, const void *head, size_t size);
