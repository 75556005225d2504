/* Derivatives of any order through an operator's decomposition.
 *
 * A gradient rule sees no shapes, so it cannot write out a loop. It calls the derivative operator instead, whose kernel
 * does see them: it decomposes the forward call and differentiates the parts. The derivative operator's own rule is the
 * same operator, one order higher. Its descriptor is in autograd/control/derivative.c, beside the tape that it uses.
 *
 * Order 0 is the forward call. The inputs of each higher order are a memo, in which the forward call has noted what it
 * drew or decided, the inputs of the order below, and a gradient for each output of that order. Its outputs are the
 * gradients of those inputs. */
#pragma once

#include "ops/core/op.h"

enum { MX_MAX_DECOMPOSED_ATTRS_BYTES = 128, MX_MAX_DERIVATIVE_INPUTS = 4096 };

typedef struct mx_derivative_attrs {
    _Alignas(8) char forward[MX_MAX_DECOMPOSED_ATTRS_BYTES]; /* The attributes of `op`. */
    const mx_op *op;                                         /* The forward operator, which has `decompose`. */
    const mx_op *derivative;                                 /* NULL for the usual descriptor. */
    int num_in, num_out;                                     /* Of `op`, less its hidden outputs. */
    int order;
    uint8_t absent[MX_MAX_DERIVATIVE_INPUTS / 8]; /* Bits for the inputs that are zero. The memo fills their places. */
} mx_derivative_attrs;

/* Inputs are numbered without the memo, here and below. */
static inline bool mx_derivative_is_absent(const mx_derivative_attrs *a, int input) {
    return a->absent[input / 8] >> input % 8 & 1;
}

typedef struct mx_operand_counts {
    int in, out;
} mx_operand_counts;

mx_operand_counts mx_derivative_counts(const mx_derivative_attrs *a, int order);

/* What a decomposition is told of the call that it repeats. */
typedef struct mx_forward_run {
    mx_value memo;
    const mx_call *call; /* The derivative's. It has the forward call's mode, and the memo as input 0. */
} mx_forward_run;

/* Describes the gradients `dx` of the inputs `in` of order `below->order`. */
void mx_b_derivative(mx_builder *b, const mx_derivative_attrs *below, mx_value memo, const mx_value *in,
                     const mx_value *dy, mx_value *dx);

/* A fused backward operator, for a forward one with a single visible output. Its input 0 is that output's gradient. */
typedef struct mx_fused_backward {
    const mx_op *forward; /* It has the same attributes. */
    int memo;             /* The position of the input that the forward call saved. */
    int first, count;     /* Where the forward call's inputs lie, of which there are fewer than MX_MAX_NAMES. */
    mx_mask skipped;      /* Those whose gradients are not among the outputs, which are otherwise in their order. */
} mx_fused_backward;

/* The rule of such an operator. */
void mx_b_second_derivative(mx_builder *b, const mx_grad *g, mx_fused_backward fused, mx_value *dx);
