/* RecordIO: a run of records, each of any bytes. */
#pragma once

#include "ndarray/io/buffer.h"
#include "ndarray/io/writer.h"

typedef struct mx_records mx_records; /* A file open for reading, which threads may share. */

mx_status mx_records_open(const char *path, mx_records **out);
void mx_records_close(mx_records *records); /* Accepts NULL. */
int64_t mx_records_size(const mx_records *records);

/* Appends the record at `*offset` to `record`, unless that is NULL, and moves the offset on to the next one. */
mx_status mx_records_read(const mx_records *records, int64_t *offset, mx_buffer *record);

/* Starts the message of a failure with the file and the record. */
void mx_records_blame(const mx_records *records, int64_t offset);

void mx_records_write(mx_writer *writer, const void *record, size_t size);
