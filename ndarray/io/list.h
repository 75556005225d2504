/* The inside of a list of arrays, for the formats that fill one. */
#pragma once

#include <stdbool.h>

#include "mx/io.h"
#include "ndarray/core/quantized.h"

typedef struct mx_array_entry {
    char *name; /* From mx_alloc, or NULL. */
    mx_ndarray *array;
    char *problem;                 /* From mx_alloc: why a member of a file was not read. Otherwise NULL. */
    const mx_quant_format *format; /* Set if the array holds blocks, which only GGUF files do. */
} mx_array_entry;

typedef struct mx_metadata {
    char *key, *value;    /* From mx_alloc. */
    size_t encoded_bytes; /* 0 for text. Otherwise the value is a type's code and a value, as a GGUF file has them. */
} mx_metadata;

struct mx_array_list {
    mx_array_entry *entries;
    size_t count, capacity;
    mx_metadata *metadata;
    size_t metadata_count, metadata_capacity;
    bool is_one_array;      /* It came from a format that holds an array, and not a list. */
    bool is_for_numpy_mode; /* It goes with a graph of MXNet's NumPy mode, which reads only version 3 of .params. */
};

/* Adds a member that could not be read, with this thread's last error as its problem. */
mx_status mx_array_list_append_unread(mx_array_list *list, const char *name);

/* Fails if the list has such a member, which a save would lose. */
mx_status mx_array_list_check_whole(const mx_array_list *list);

/* Adds metadata that is not text. Both are copied. */
mx_status mx_array_list_add_encoded(mx_array_list *list, const char *key, const void *value, size_t bytes);

/* Of two values with one key, the later. NULL if there is none. */
const mx_metadata *mx_array_list_find_metadata(const mx_array_list *list, const char *key);

void mx_array_list_drop_names(mx_array_list *list);

/* Puts the metadata, and arrays that have names, in byte order. */
void mx_array_list_sort(mx_array_list *list);

/* The same, and fails with `refusal` if two arrays have one name. */
mx_status mx_array_list_sort_distinct(mx_array_list *list, mx_status refusal);
