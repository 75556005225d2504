/* How gradient rules and decompositions are written.
 *
 * A rule computes nothing: it describes the inputs' gradients as calls of other operators. It sees no shapes, dtypes
 * or modes, so the one description serves the tape, graphs and higher orders. Calls that no wanted gradient needs are
 * dropped, and a forward value is kept alive only if a remaining call reads its elements. The builder keeps the first
 * error, so a rule has neither checks nor cleanup.
 *
 * Where a rule needs a shape, it passes the value to an operator that lists it in `shape_inputs`. A fused backward
 * kernel is such an operator, with a rule of its own for the next order; that rule gives the whole derivative to the
 * forward inputs, and none to statistics that the forward call saved. */
#pragma once

#include "ops/core/infer.h"

typedef struct mx_builder mx_builder;

typedef struct mx_value {
    int id; /* 0 is a gradient known to be zero. */
} mx_value;

typedef struct mx_grad {
    const mx_op *op;
    const void *attrs;
    int num_in, num_out;
    const mx_value *in, *out, *dy;
} mx_grad;

/* `dx` has an entry for each input, and starts as all zero. */
typedef void mx_grad_rule(mx_builder *b, const mx_grad *g, mx_value *dx);

/* The rule of an operator that is flat almost everywhere. */
mx_grad_rule mx_zero_grad;

/* A call that is to be described in simpler operators. */
typedef struct mx_decomposition {
    const mx_op *op;
    const void *attrs;
    int num_in, num_out; /* Hidden outputs are not counted, and not described. */
    const mx_value *in;
    /* Of the inputs. In a graph any may be unknown, and a length may change later, so a rule reads few of them. */
    const mx_shape *shapes;
    const mx_dtype *dtypes;
    /* For a derivative, where all the above are known: what the forward call drew or decided. NULL in a graph. */
    const struct mx_forward_run *run;
} mx_decomposition;

/* `out` has an entry for each output, and starts as all zero. A rule that does not know enough, or finds the call
 * simple already, leaves it so. With `run`, an output that is left zero depends on nothing. */
typedef void mx_decompose_rule(mx_builder *b, const mx_decomposition *d, mx_value *out);

/* Describes one call, and gives its first output. The attributes are copied; NULL means the defaults. */
mx_value mx_b_apply(mx_builder *b, const mx_op *op, const void *attrs, const mx_value *inputs, int num_inputs);

/* Likewise, for an operator whose inputs are `first` and then a list. */
mx_value mx_b_apply_after(mx_builder *b, const mx_op *op, const void *attrs, mx_value first, const mx_value *rest,
                          int num_rest);

#define MX_APPLY(b, id, attrs, ...)                              \
    mx_b_apply(b, &mx_op_##id, attrs, (mx_value[]){__VA_ARGS__}, \
               (int)(sizeof((mx_value[]){__VA_ARGS__}) / sizeof(mx_value)))

/* Another output of the call whose first output is `first`. */
static inline mx_value mx_b_output(mx_value first, int position) {
    return (mx_value){first.id ? first.id + position : 0};
}

/* Declares that these attributes have no gradient. Backward fails with the reason, which is a literal. */
void mx_b_refuse(mx_builder *b, const char *reason);
