/* Elementwise work on a GPU, as one generated kernel with 16-byte accesses. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/gpu/map_shared.h"

/* `body` is one line of statements that set out[j] from in[j], number[j] and the stored position i. All but i have the
 * type T, which is what arithmetic on `dtype` is done in: float, double or int64_t. The words of formulas may be used.
 * The tensors may have any dtypes. Outputs have one shape, to which the inputs broadcast; an input may be an output.
 * NUM_IN is their count, and OWN(j) is an input in its own dtype. */
typedef struct mx_map_args {
    const char *body;
    mx_dtype dtype;
    int num_in, num_out;
    const mx_tensor *in, *out;
    mx_number numbers[MX_MAP_NUMBERS];
} mx_map_args;

#define MX_NO_NUMBERS .numbers = {{0, 0}}

mx_status mx_gpu_map(const mx_call *call, const mx_map_args *map);

/* Maps all of a call's inputs to output 0, in that output's dtype. What follows the body are the numbers, or {0, 0}. */
#define MX_MAP_CALL(call, body, ...) \
    mx_gpu_map(call,                 \
               &(mx_map_args){body, (call)->out[0].dtype, (call)->num_in, 1, (call)->in, (call)->out, {__VA_ARGS__}})
