/* Arrays that are freed together, so that a walk over a graph has one check and one line of cleanup. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct mx_scratch {
    struct mx_scratch_chunk *chunks;
    bool has_failed; /* One of the allocations so far. */
} mx_scratch;

/* Zeroed, or NULL with the message set. */
void *mx_scratch_alloc(mx_scratch *scratch, size_t count, size_t size);
void mx_scratch_free(mx_scratch *scratch);

/* Formatted text, and a copy of a list of texts that ends with NULL. They fail as above. */
const char *mx_scratch_text(mx_scratch *scratch, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *const *mx_scratch_texts(mx_scratch *scratch, const char *const *texts);

#define MX_SCRATCH(scratch, type, count) ((type *)mx_scratch_alloc(scratch, (size_t)(count), sizeof(type)))
