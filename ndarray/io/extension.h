/* What the end of a file's name promises about its contents. Case does not matter. */
#pragma once

#include <stdbool.h>

#include "mx/status.h"

/* `extensions` is a list such as ".json .txt". */
bool mx_has_extension(const char *path, const char *extensions);

/* Refuses to save under the extension of a well-known format, other than those that are accepted. An extension that
 * names no format, such as .bin or .states, passes. */
mx_status mx_check_extension(const char *path, const char *accepted);
