/* Reductions over chosen axes, for other operators and their rules to build on. */
#pragma once

#include "ops/reduce/engine.h"

typedef struct mx_reduce_attrs {
    mx_ints axis; /* None or empty: every axis. */
    bool keepdims, exclude, promote, share_ties;
} mx_reduce_attrs;

/* The attributes that reduce one axis, or all the others, and leave length 1 there. */
#define MX_ALONG(which) ((mx_reduce_attrs){.axis = {1, {which}}, .keepdims = true})
#define MX_ALL_BUT(which) ((mx_reduce_attrs){.axis = {1, {which}}, .keepdims = true, .exclude = true})

/* The attribute of an operator with MX_OP_PROMOTES, to whose integers MXNet gives a result of their own dtype. */
#define MX_PROMOTE_FIELD                                                          \
    .name = "promote", .kind = MX_ATTR_BOOL, .preset = "True", .extension = true, \
    .doc = "Integers and bools give int64, or float32 for a mean or norm. False keeps their dtype, as MXNet does."

/* Part of the descriptor of such an operator. */
#define MX_PROMOTES .flags = MX_OP_PROMOTES, .decompose = mx_cast_explicitly
mx_decompose_rule mx_cast_explicitly;

/* Output 0 has the dtype of input 0, or `for_integers` if that is no float. MX_DTYPE_UNKNOWN keeps theirs too. */
mx_status mx_infer_promoted(const mx_types *t, mx_dtype for_integers);
mx_status mx_infer_total_dtype(const mx_types *t); /* For a sum with mx_reduce_attrs. */

extern const mx_attr mx_reduce_schema[];
extern const mx_op mx_op_sum, mx_op_mean, mx_op_prod, mx_op_max, mx_op_min;

typedef struct mx_cumsum_attrs {
    int64_t axis;
    mx_dtype dtype;
    bool promote;
} mx_cumsum_attrs;

extern const mx_op mx_op_cumsum;

/* (reduced, like), with the attributes that reduced `like`. keep_dims is a view in which the lost axes are back with
 * length 1. The other two repeat it to the shape of `like`, and are the gradients of sum and mean. */
extern const mx_op mx_op_keep_dims, mx_op_backward_sum, mx_op_backward_mean;

/* The axes that these attributes name, or an error for one that is out of range or repeated. */
mx_status mx_reduce_axes(const mx_reduce_attrs *attrs, int rank, mx_axes *axes);

/* `shape` without `axes`, or with length 1 there. Losing every axis leaves (1), as in MXNet. */
mx_shape mx_reduced_shape(const mx_shape *shape, mx_axes axes, bool keepdims);

/* The inference and the kernel of an operator that reduces input 0 to each of its outputs. */
mx_status mx_infer_reduced(const mx_shapes *s, const mx_reduce_attrs *attrs);
mx_status mx_reduce_kernel(const mx_call *call, const mx_reduce_attrs *attrs, mx_reduction reduction, int output);

/* The batching rules of a reduction whose attributes start with an mx_reduce_attrs, and of the way back from one. */
void mx_batch_reduction(mx_builder *b, const struct mx_batching *v, mx_value *out);
void mx_batch_spread(mx_builder *b, const struct mx_batching *v, mx_value *out);

/* Gives the shape in which to reduce all the members at once, and changes the attributes to suit it. */
mx_shape mx_batch_reduced_axes(const struct mx_batching *v, const mx_shape *shape, mx_reduce_attrs *attrs);

/* For reductions with no result for no elements. */
mx_status mx_check_not_empty(const mx_shape *shape, mx_axes axes);
