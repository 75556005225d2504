/* A first layer usually reads embeddings of tokens, which repeat, or padding. Then its products with the input need
 * only the rows that differ. They are found by their bytes, so it does not matter what made them. */
#pragma once

#include "ops/cpu/rows.h"
#include "ops/rnn/rnn.h"

typedef struct mx_distinct {
    int64_t count;         /* Of distinct rows; 0 if they are not in use. */
    mx_rows inputs, gates; /* For each of them. */
    /* The rest is private. */
    int64_t rows, most, num_slots;
    int32_t *kinds;  /* Which of them each row is. */
    int32_t *firsts; /* A hash table of the first row of each, counted from 1. */
} mx_distinct;

mx_distinct mx_distinct_carve(mx_carver *carver, const mx_rnn *r, mx_dtype dtype);

/* Sets `count` and `inputs`, if enough rows repeat. */
void mx_distinct_find(mx_distinct *d, mx_rows input);

/* Gives `count` rows of `all_gates`, from `first` on, the gates of their kinds. */
void mx_distinct_spread(const mx_distinct *d, mx_rows all_gates, int64_t first, int64_t count);

/* The reverse: `gates` becomes the sum over all the rows of each kind. */
void mx_distinct_sum(const mx_distinct *d, mx_rows all_gates);
