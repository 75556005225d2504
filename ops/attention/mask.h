/* Which keys a query sees, what is added to their scores, and which of their weights dropout keeps. */
#pragma once

#include "ops/attention/attention.h"
#include "ops/gpu/kernel.h"

/* After the headers that declare what it uses. */
#include "ops/attention/attention_shared.h"

/* Refuses a mask that holds anything but 0 and 1, and a length that is not a whole number from 0 to `keys`. */
mx_status mx_mask_check(const mx_attention *a);

/* What one sample's length decides. */
typedef struct mx_sight {
    const mx_attention *a;
    int64_t sample, length;
    int64_t first_step; /* The key at the first query's step. It is negative if there are more queries than keys. */
} mx_sight;

mx_sight mx_sight_of(const mx_attention *a, int64_t sample);

typedef struct mx_span {
    int64_t begin, end;
} mx_span;

/* The keys that the length, causality and the window leave to any of `count` queries. */
static inline mx_span mx_sight_span(const mx_sight *s, int64_t query, int64_t count) {
    const int64_t step = s->first_step + query, end = mx_max(mx_min(step + count + s->a->ahead, s->length), 0);
    return (mx_span){mx_min(mx_max(step - s->a->behind, 0), end), end};
}

/* The most keys that the functions below take at once. */
enum { MX_KEYS_AT_ONCE = 128 };

/* Whether there is more to say of the keys within a span. */
static inline bool mx_has_offsets(const mx_attention *a) {
    return a->bias.tensor || (a->mask.tensor && a->attrs->masking != MX_BY_LENGTH);
}

/* What is added to one query's scores, in the dtype of the arithmetic: the bias, or minus infinity for a hidden key. */
void mx_sight_offsets(const mx_sight *s, int64_t head, int64_t query, int64_t key, int64_t count, void *offsets);

/* A sum that hides the key, even if its score is NaN. */
#define MX_OFFSET_SCORE(score, offset) ((offset) == -INFINITY ? (offset) : (score) + (offset))

typedef struct mx_dropout_bits {
    uint32_t least; /* A weight is kept if its bits are at least this, */
    double factor;  /* and is then multiplied by this. */
    union {
        uint32_t words[MX_KEYS_AT_ONCE * MX_QUERIES_PER_BLOCK / 2];
        uint16_t at[MX_KEYS_AT_ONCE][MX_QUERIES_PER_BLOCK];
    };
} mx_dropout_bits;

uint32_t mx_dropout_least(const mx_attention_attrs *attrs);
double mx_dropout_factor(const mx_attention_attrs *attrs);

/* Draws for the block of queries that `query` is in. */
void mx_sight_dropout(const mx_sight *s, int64_t head, int64_t query, int64_t key, int64_t count,
                      mx_dropout_bits *bits);

/* (memo, weights), with attention's attributes: what dropout multiplied the (batch, heads, queries, keys) weights by.
 */
extern const mx_op mx_op_attention_dropout;
