/* Replacing a file, or several that belong together, so that a crash or a full disk spoils none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mx/ndarray.h"

typedef struct mx_writer mx_writer;

/* Has `write` produce the contents. A failure's message gains the file's name. */
mx_status mx_write_file(const char *path, void (*write)(mx_writer *writer, const void *context), const void *context);

mx_status mx_write_bytes(const char *path, const void *bytes, size_t size);

/* For contents that come over many calls, and for several files. Committing or discarding frees a writer. */
mx_status mx_writer_open(const char *path, mx_writer **out);
const char *mx_writer_path(const mx_writer *writer);
mx_status mx_writer_discard(mx_writer *writer); /* Accepts NULL. Gives the writer's failure, with the file's name. */

/* Replaces all the files, or on failure none. A process that dies here may leave some missing, but never old ones
 * beside new ones. The first is missing for longest, so it should be the one without which the others cannot be loaded.
 * The old files are then at NAME.<hash>.old, until NAME is saved again. */
mx_status mx_writer_commit(mx_writer *const *writers, size_t count);

/* The writer keeps its first failure and ignores what comes after, so these need no checks. */
void mx_writer_bytes(mx_writer *writer, const void *bytes, size_t size);
void mx_writer_seek(mx_writer *writer, int64_t offset, int whence);
int64_t mx_writer_tell(mx_writer *writer);
void mx_writer_pad(mx_writer *writer, int64_t alignment); /* With zeros, to a multiple of that. */
void mx_writer_remove(mx_writer *writer); /* The commit is to remove the old file, and put none in its place. */
void mx_writer_report(mx_writer *writer, mx_status status); /* If it is a failure, the save is given up. */
mx_status mx_writer_status(const mx_writer *writer);
void mx_writer_elements(mx_writer *writer, const mx_ndarray *array);    /* Row-major, from any device and layout. */
void mx_writer_gzip(mx_writer *writer, const void *bytes, size_t size); /* As a whole gzip stream. */

/* The CRC-32 of what is written between these two calls. */
void mx_writer_begin_checksum(mx_writer *writer);
uint32_t mx_writer_checksum(const mx_writer *writer);
