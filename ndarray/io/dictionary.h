/* Numbers the different texts of a column, from 0 as they first appear. Looking a text up in a large table misses the
 * cache, so once many have come and most were new, as with names or ids, the table is closed. From then on, each text
 * gets a new number, unless it is one of the reserved. */
#pragma once

#include "ndarray/io/buffer.h"

/* Zeroed, it is empty. Its owner frees it, also after a failure. */
typedef struct mx_dictionary {
    mx_buffer texts; /* In order, each followed by a zero byte. */
    size_t *starts;  /* Of each text in the table. */
    size_t count, capacity, lookups;
    size_t reserved; /* The owner sets it once so many have been added. */
    bool is_closed;
    struct mx_dictionary_slot *slots; /* A hash table with linear probing, never more than half full. */
    size_t num_slots;
} mx_dictionary;

/* A zero byte follows the text. */
mx_status mx_dictionary_code(mx_dictionary *dictionary, const char *text, size_t length, int32_t *code);
void mx_dictionary_free(mx_dictionary *dictionary);
