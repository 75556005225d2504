/* Replacing a file in one step, so that a crash or a full disk leaves the old one whole. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mx/ndarray.h"

typedef struct mx_writer mx_writer;

/* Has `write` produce the contents. A failure's message gains the file's name. */
mx_status mx_write_file(const char *path, void (*write)(mx_writer *writer, const void *context), const void *context);

mx_status mx_write_bytes(const char *path, const void *bytes, size_t size);

/* For contents that come over many calls. Closing frees the writer, and replaces the file if that is wanted. */
mx_status mx_writer_open(const char *path, mx_writer **out);
mx_status mx_writer_close(mx_writer *writer, bool is_kept);

/* The writer keeps its first failure and ignores what comes after, so these need no checks. */
void mx_writer_bytes(mx_writer *writer, const void *bytes, size_t size);
void mx_writer_seek(mx_writer *writer, int64_t offset, int whence);
int64_t mx_writer_tell(mx_writer *writer);
void mx_writer_flush(mx_writer *writer); /* To the disk, so that closing can no longer run out of room. */
void mx_writer_report(mx_writer *writer, mx_status status); /* If it is a failure, the save is given up. */
mx_status mx_writer_status(const mx_writer *writer);
void mx_writer_elements(mx_writer *writer, const mx_ndarray *array); /* Row-major, from any device and layout. */
