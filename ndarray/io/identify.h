/* What kind of file something is, by its first bytes or by its name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mx/status.h"

/* Telling users what a file is, when it is not what they took it for. */

enum { MX_HEAD_BYTES = 32 }; /* Enough of a file's start to recognise it. */

/* Fails with MX_ERR_FORMAT and "expected <expected>, got <what the file is>". */
mx_status mx_refuse_kind(const char *expected, const void *head, size_t size);

/* What the end of a file's name promises about its contents. Case does not matter. */

/* `extensions` is a list such as ".json .txt". */
bool mx_has_extension(const char *path, const char *extensions);

/* Refuses to save under the extension of a well-known format, other than those that are accepted. An extension that
 * names no format, such as .bin or .states, passes. */
mx_status mx_check_extension(const char *path, const char *accepted);
