/* create_graph through a plan. A plan's backward phase records nothing, so the plan also keeps a model of the tape that
 * it was traced from. When a higher derivative is wanted, a second program computes the values that this tape saved,
 * and the tape is built anew around them. From there on all is as in eager mode. */
#pragma once

#include "autograd/executor/program.h"
#include "autograd/tape/node.h"
#include "autograd/trace/trace.h"

typedef struct mx_tape_model mx_tape_model;

typedef struct mx_traced_tape {
    const mx_tape_order *order; /* Behind the results. Nothing in it has been freed. */
    mx_ndarray *const *results;
    int num_results;
    mx_ndarray *const *sources; /* The marked arrays whose gradients the plan gives. */
    const int *source_numbers;
    int num_sources;
} mx_traced_tape;

/* *out is to be freed whether or not this succeeds. */
mx_status mx_tape_model_create(mx_trace *trace, const mx_traced_tape *tape, mx_tape_model **out);
void mx_tape_model_free(mx_tape_model *model); /* Accepts NULL. */

/* An mx_tape_function's `record_backward`, for the run that `frame` has made and `node` stands for. */
mx_status mx_tape_model_backward(mx_tape_model *model, const mx_frame *frame, const mx_tape_node *node, mx_ndarray **dy,
                                 mx_ndarray **dx);
