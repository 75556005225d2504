/* The formats of arrays, between which arrays.c chooses. */
#pragma once

#include "ndarray/core/sparse.h"
#include "ndarray/io/archive.h"
#include "ndarray/io/list.h"
#include "ndarray/io/reader.h"
#include "ndarray/io/writer.h"

/* Has `parse` fill a new list: from the file at `path`, or if that is NULL from memory. The caller owns *out. */
mx_status mx_load_list(const char *path, const void *bytes, size_t size, mx_parser *parse, mx_array_list **out);

/* As mx_arrays_load, but only for GGUF, and with quantized tensors left as blocks. */
mx_status mx_gguf_load_blocks(const char *path, mx_array_list **out);

/* All of mx_arrays_save but the commit, which is left to the caller. */
mx_status mx_arrays_stage(const char *path, const mx_array_list *list, mx_writer **out);

static inline mx_status mx_blame_array(mx_status status, const char *name) {
    if (status != MX_OK) mx_error_prepend("array '%.200s': ", name);
    return status;
}

/* These append to `list`, which on failure may hold part of the file. */
mx_status mx_params_read(mx_reader *reader, void *result);
mx_status mx_safetensors_read(mx_reader *reader, mx_array_list *list);
mx_status mx_npy_read(mx_reader *reader, void *list);
mx_status mx_npz_read(mx_archive *archive, mx_array_list *list);
mx_status mx_gguf_read(mx_reader *reader, bool keeps_blocks, mx_array_list *list);
mx_status mx_torch_read_archive(mx_archive *archive, mx_array_list *list);
mx_status mx_torch_read_legacy(mx_reader *reader, mx_array_list *list);

bool mx_is_torch_archive(const mx_archive *archive);
bool mx_is_legacy_torch(const mx_reader *reader);

void mx_params_write(mx_writer *writer, const void *context); /* The context is a list. */

/* Every entry has an array, and a name of its own. */
mx_status mx_safetensors_write(mx_writer *writer, const mx_array_list *list);
mx_status mx_gguf_write(mx_writer *writer, const mx_array_list *list);
mx_status mx_npy_write(mx_writer *writer, const mx_array_list *list);
mx_status mx_npz_write(mx_writer *writer, const mx_array_list *list);

/* The same formats as sections of another file. There, each array of the safetensors layout starts at a multiple of
 * `alignment` in that file. */
mx_status mx_params_read_section(mx_reader *reader, mx_array_list *list);
mx_status mx_safetensors_read_section(mx_reader *reader, int alignment, mx_array_list *list);
mx_status mx_safetensors_write_section(mx_writer *writer, int alignment, const mx_array_list *list);

/* What comes before the elements in an .npy file. */
typedef struct mx_npy_header {
    size_t size;
    char bytes[320];
} mx_npy_header;

mx_status mx_npy_header_of(const mx_ndarray *array, mx_npy_header *header);
