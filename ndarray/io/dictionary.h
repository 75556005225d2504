/* Numbers the different texts of a column, from 0 as they first appear. */
#pragma once

#include "ndarray/io/buffer.h"

/* Zeroed, it is empty. Its owner frees it, also after a failure. */
typedef struct mx_dictionary {
    mx_buffer texts; /* In order, each followed by a zero byte. */
    size_t *starts;  /* Of each text. */
    size_t count, capacity;
    struct mx_dictionary_slot *slots; /* A hash table with linear probing, never more than half full. */
    size_t num_slots;
} mx_dictionary;

mx_status mx_dictionary_code(mx_dictionary *dictionary, const char *text, int32_t *code);
void mx_dictionary_free(mx_dictionary *dictionary);
