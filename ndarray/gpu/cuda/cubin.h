/* From kernel text to machine code, by way of a cache on disk. None of this needs a device. */
#pragma once

#include <stdint.h>

#include "ndarray/gpu/gpu.h"

/* Owned by whoever receives one, and freed with mx_free. */
typedef struct mx_cuda_bytes {
    char *data;
    size_t size;
} mx_cuda_bytes;

/* With a `report`, which receives each kernel's registers and spills as text, the cache is bypassed. */
mx_status mx_cuda_build_cubin(const char *source, int architecture, mx_cuda_bytes *cubin, mx_cuda_bytes *report);

/* The cache is only ever a shortcut: an entry that is absent, damaged or cannot be written is no error. */
bool mx_cuda_cache_read(const char *key, mx_cuda_bytes *value);
void mx_cuda_cache_write(const char *key, mx_cuda_bytes value);

/* FNV-1a. */
static inline uint64_t mx_cuda_hash(const void *data, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return hash;
}
