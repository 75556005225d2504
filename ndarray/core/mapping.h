/* Arrays whose bytes are the pages of a file, until the array or the file is written. */
#pragma once

#include "ndarray/core/array.h"

typedef struct mx_mapped_file mx_mapped_file;

/* NULL if the file cannot be mapped safely, and so has to be read. The descriptor must be read-only. It stays the
 * caller's. */
mx_mapped_file *mx_mapped_file_open(int descriptor);
void mx_mapped_file_close(mx_mapped_file *file); /* Accepts NULL. Its arrays stay valid. */

/* Sets *out to NULL if the elements have to be read instead, as they do when `file` is NULL. */
mx_status mx_array_map(mx_mapped_file *file, uint64_t offset, const mx_shape *shape, mx_dtype dtype, mx_ndarray **out);

/* Zeros on the host that are mapped in the same way, and so take no memory until they are written. */
mx_status mx_array_mapped_zeros(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out);

void mx_mapping_release(void *owner);
static inline bool mx_storage_is_mapped(const mx_storage *storage) { return storage->release == mx_mapping_release; }

/* Before a write: moves a mapped storage's bytes into memory of its own, at the same address. From then on they count
 * against the memory limits. */
mx_status mx_storage_copy_on_write(const mx_storage *storage);
