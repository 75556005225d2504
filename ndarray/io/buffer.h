/* A run of bytes that grows. */
#pragma once

#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

/* Zeroed, it is empty. Its owner frees it, also after a failure. */
typedef struct mx_buffer {
    uint8_t *data;
    size_t size, capacity;
} mx_buffer;

/* Adds `count` unspecified bytes at the end. */
static inline mx_status mx_buffer_extend(mx_buffer *bytes, size_t count) {
    if (!mx_reserve(&bytes->data, &bytes->capacity, bytes->size + count, 1)) return MX_ERR_MEMORY;
    bytes->size += count;
    return MX_OK;
}

static inline mx_status mx_buffer_append(mx_buffer *bytes, const void *more, size_t count) {
    MX_TRY(mx_buffer_extend(bytes, count));
    if (count) memcpy(bytes->data + bytes->size - count, more, count);
    return MX_OK;
}

static inline void mx_buffer_free(mx_buffer *bytes) {
    mx_free(bytes->data);
    *bytes = (mx_buffer){0};
}
