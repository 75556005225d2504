/* The sum of the gradients that arrive at one value during a backward pass. */
#pragma once

#include "autograd/tape/tape.h"
#include "ops/index/gradient_sum.h"

/* It starts zeroed. Where `records` is set below, the calls that add go on the tape, for create_graph. */
typedef struct mx_tape_sum {
    mx_ndarray *total; /* NULL is zero. It is whole, and in the value's dtype, only once finished. */
    int num_terms;     /* How many are expected. */
    struct mx_partial_sum *sparse;
} mx_tape_sum;

/* Takes over the caller's reference to `term`. */
mx_status mx_tape_sum_add(mx_tape_sum *sum, mx_ndarray *term, bool records);

/* Whether a term that is zero but for a part had better come through mx_tape_sum_add_part. */
bool mx_tape_sum_takes_parts(const mx_tape_sum *sum);

/* Adds what the call `scatter` would give, which is one that mx_scatters_part has described as `adding`. */
mx_status mx_tape_sum_add_part(mx_tape_sum *sum, const mx_invocation *scatter, const mx_add_part_attrs *adding,
                               bool records);

mx_status mx_tape_sum_finish(mx_tape_sum *sum, mx_dtype dtype, bool records);
void mx_tape_sum_free(mx_tape_sum *sum);
