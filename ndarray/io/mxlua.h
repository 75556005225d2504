/* The container of an .mxlua file: a graph's text, which this layer does not look into, and arrays by name.
 * docs/files.md gives the layout. */
#pragma once

#include "ndarray/io/formats.h"

/* Also true of a file that ends within the magic number. */
bool mx_is_mxlua(const mx_reader *reader);

/* Fills an empty list, and an empty buffer unless that is NULL. The caller frees both, also after a failure. */
mx_status mx_mxlua_read(mx_reader *reader, mx_buffer *graph, mx_array_list *list);

/* Every entry has a name of its own. */
mx_status mx_mxlua_save(const char *path, const char *graph, const mx_array_list *list);
