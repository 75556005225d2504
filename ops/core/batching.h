/* How batching rules are written.
 *
 * Under vmap, an operator is called once for a whole batch of calls, which are its members. The rule describes calls
 * that do the work of them all, as a gradient rule does, but it sees every shape. A result may have any shape that
 * holds the members' results one after another. A hidden output must be what each member's own call could have given.
 *
 * A rule that cannot serve a call leaves `out` zero, and the members are then called one by one. Operands are dense,
 * and have room for one more axis. */
#pragma once

#include "ops/core/op.h"

typedef struct mx_batching {
    const mx_op *op;
    const void *attrs;
    int num_in, num_out;
    int64_t size; /* The number of members. */
    /* A batched input has an axis of members in front. The members share any other, which has its own shape. One that
     * only lends its shape is never batched. */
    const mx_value *in;
    const bool *is_batched;
    const bool *is_wanted;               /* For each output. The others may be left zero. */
    const mx_shape *shapes, *out_shapes; /* Of one member. */
    const mx_dtype *dtypes, *out_dtypes;
    mx_shape *as; /* Room for a shape for each input and output: see mx_b_call_as. */
    bool is_train;
} mx_batching;

typedef void mx_batch_rule(mx_builder *b, const mx_batching *v, mx_value *out);

/* The operator's own rule, or the one that follows from its descriptor. */
mx_batch_rule mx_batch;

/* Rules that many operators share. */

/* For inputs that have one shape, or that broadcast. */
mx_batch_rule mx_batch_elementwise;

/* For an operator that treats the rows along axis 0 one by one, in every operand but the `whole_inputs`. The members'
 * rows are joined. */
mx_batch_rule mx_batch_rows;

/* For one that takes any number of leading axes: it is given one more. Attributes that are axes move along. */
mx_batch_rule mx_batch_stacked;

/* For a view: the result is input 0. */
mx_batch_rule mx_batch_identity;

/* (size, shape...), and (size * shape[0], ...). */
mx_shape mx_stacked(const mx_batching *v, const mx_shape *shape);
mx_shape mx_folded(const mx_batching *v, const mx_shape *shape);

/* Stacked, with 1s after the first axis so that a member has `rank` axes. */
mx_shape mx_stacked_to_rank(const mx_batching *v, const mx_shape *shape, int rank);

/* The same elements in another shape. It costs nothing, and keeps the layout, until a call reads the value. */
mx_value mx_b_shaped(mx_builder *b, mx_value x, mx_shape shape);

/* No elements, with the dtype of `x` and any shape: for an input that only lends those. */
mx_value mx_b_like(mx_builder *b, mx_value x, mx_shape shape);

/* A value of `count` elements that the members share, repeated for each. */
mx_value mx_b_repeated(mx_builder *b, const mx_batching *v, mx_value x, int64_t count);

/* An input in another shape. If the members share it and the shape has room for them all, it is repeated. */
mx_value mx_b_input(mx_builder *b, const mx_batching *v, int input, mx_shape shape);

/* Makes the result a call of `op` on the inputs in the shapes that the rule has put in `v->as`. If those do not suit
 * the inputs or the operator, it describes nothing and gives false. */
bool mx_b_call_as(mx_builder *b, const mx_batching *v, const mx_op *op, const void *attrs, mx_value *out);

/* Describes a call, and gives all its outputs. */
void mx_b_call(mx_builder *b, const mx_batching *v, const void *attrs, const mx_value *inputs, mx_value *out);

/* What mx_b_shaped and mx_b_like describe, with an mx_shape for attributes. They have no kernels. */
extern const mx_op mx_op_shaped, mx_op_like;
