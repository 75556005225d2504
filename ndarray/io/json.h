/* JSON text as jansson's values. Its allocator is one for the whole process, so it stays the host's, and whoever parses
 * bounds the size of the text. */
#pragma once

#include <jansson.h>

#include "ndarray/io/reader.h"

/* `flags` are json_loadb's, and any value may be the root. A byte-order mark is skipped. The caller owns *out. */
mx_status mx_json_parse(const char *text, size_t size, size_t flags, json_t **out);

/* The same, of a file's next `size` bytes. */
mx_status mx_json_read(mx_reader *reader, size_t size, size_t flags, json_t **out);
