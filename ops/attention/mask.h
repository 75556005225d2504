/* Which keys a query sees. */
#pragma once

#include "ops/attention/attention.h"

typedef struct mx_mask_reader {
    const mx_attention_attrs *attrs;
    const mx_tensor *mask; /* Or the lengths; in any dtype. */
    int64_t queries, keys;
} mx_mask_reader;

/* Refuses a mask that holds anything but 0 and 1, and a length that is not a whole number from 0 to `keys`. */
mx_status mx_mask_check(const mx_mask_reader *reader);

/* The key at the step of a sample's first query. It is negative if there are more queries than keys. */
int64_t mx_mask_first_step(const mx_mask_reader *reader, int64_t sample);

/* No key from this one on is seen, because of the length or of causality. */
int64_t mx_mask_horizon(const mx_mask_reader *reader, int64_t sample, int64_t query);

/* With MX_BY_MASK: whether the mask shows each of `count` keys. */
void mx_mask_read(const mx_mask_reader *reader, int64_t sample, int64_t query, int64_t key, int64_t count,
                  uint8_t *shown);

/* Whether a query sees a key before its horizon. */
static inline bool mx_mask_shows(const mx_mask_reader *reader, int64_t sample, int64_t query, int64_t key) {
    uint8_t is_shown = 1;
    if (reader->attrs->masking == MX_BY_MASK) mx_mask_read(reader, sample, query, key, 1, &is_shown);
    return is_shown;
}
