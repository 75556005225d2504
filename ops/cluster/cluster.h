/* Operators that every rank of a job runs together. They change their inputs in place, and their output is a zero. */
#pragma once

#include "ndarray/cluster/cluster.h"
#include "ndarray/core/array.h"
#include "ops/core/op.h"

typedef struct mx_cluster_attrs {
    int64_t label; /* Whatever else the ranks must agree on. For an offer, the position of its gradient. */
} mx_cluster_attrs;

/* Any number of arrays each. */
extern const mx_op mx_op_cluster_sum, mx_op_cluster_broadcast;

/* A reducer sums one list of gradients over the ranks again and again, and starts on each as backward offers it. It is
 * held as an array, so that tapes and plans keep it alive and its operators run in order. All ranks make it together.
 */
mx_status mx_reducer_create(mx_ndarray **out);

/* `state` is the reducer. Has no effect on any result: the gradient may be changed afterwards, offered again, or not
 * offered at all. */
mx_status mx_reducer_offer(mx_ndarray *state, int64_t position, mx_ndarray *grad);

/* Takes the reducer, and then the gradients. */
extern const mx_op mx_op_reducer_finish;

/* The rest is for these operators' own files. */
extern const mx_attr mx_cluster_schema[];
mx_status mx_cluster_shape(const mx_shapes *s);
mx_status mx_cluster_dtype(const mx_types *t);
int64_t mx_cluster_call_hash(const mx_call *call, int64_t kind);

#define MX_CLUSTER_OP                                                                             \
    .family = "cluster", .flags = MX_OP_INTERNAL, MX_SCHEMA(mx_cluster_attrs, mx_cluster_schema), \
    .num_inputs = mx_any_count, .infer_shape = mx_cluster_shape, .infer_dtype = mx_cluster_dtype
