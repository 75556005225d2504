/* What PyTorch's two kinds of file share. Each has a pickle, whose tensors are views of storages that lie outside it.
 */
#pragma once

#include "ndarray/io/elements.h"
#include "ndarray/io/list.h"
#include "ndarray/io/pickle.h"

/* The bytes that the pickle knows by a key. */
typedef struct mx_torch_storage {
    const char *key;
    size_t element_bytes;   /* 0 for a class that we do not know. */
    uint64_t offset, bytes; /* In the file. The offset is 0 until they have been found. */
    mx_ndarray *contents;   /* As uint8, once a tensor with strides has needed them. */
} mx_torch_storage;

/* It starts with only the reader set. Its owner frees it, also after a failure. */
typedef struct mx_torch_file {
    mx_reader *reader;
    bool is_big_endian;
    mx_py_heap heap;
    const mx_py_value *root;
    uint64_t pickle_bytes;
    mx_torch_storage *storages; /* In order of key. */
    size_t storage_count, storage_capacity;
} mx_torch_file;

void mx_torch_file_free(mx_torch_file *file);

/* Reads the saved object, and lists the storages that it names. Refuses one that is more than tensors and data. */
mx_status mx_torch_read_pickle(mx_torch_file *file);

mx_torch_storage *mx_torch_find_storage(const mx_torch_file *file, const char *key); /* NULL if there is none. */

/* Once the storages have been found: fills an empty list with the tensors by dotted name, and with the numbers and
 * texts as its metadata. */
mx_status mx_torch_flatten(mx_torch_file *file, mx_array_list *list);
