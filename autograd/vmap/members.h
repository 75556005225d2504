/* The way between members and their batches. All of it runs with the vmap's outer batcher as the thread's. */
#pragma once

#include "autograd/tape/node.h"
#include "autograd/vmap/vmap.h"

/* A call with one output, and with NULL the default attributes. The caller owns *out, unless it supplied it. */
mx_status mx_apply(const mx_op *op, const void *attrs, mx_ndarray *const *in, int num_in, bool record,
                   mx_ndarray **out);

/* Replaces an array that the caller owns with the same elements in another shape; or with NULL, if that fails. */
mx_status mx_reshape_owned(mx_ndarray **array, const mx_shape *shape, bool record);

/* The history of a member's batch, in an array that has no storage; or NULL. */
const mx_ndarray *mx_batch_history(const mx_vmap *vmap, const mx_ndarray *member);

/* Notes the history of an output's batch in the node. */
mx_status mx_note_batch_history(const mx_vmap *vmap, mx_tape_node *node, int output, const mx_ndarray *batch);

/* The batch of an array, in any shape, and with its history if `record`. An array that is no member is repeated. */
mx_status mx_batch_of(const mx_vmap *vmap, mx_ndarray *array, bool record, mx_ndarray **out);

/* A member that shares the elements of `batch`, and has no history. */
mx_status mx_member_of(const mx_vmap *vmap, mx_ndarray *batch, const mx_shape *shape, mx_ndarray **out);

/* Makes the array a member, if it is not one, so that each member can write something else into it. */
mx_status mx_make_member(const mx_vmap *vmap, mx_ndarray *array);

/* Whether the batch of a member is all that its storage refers to, so that mx_batch_of gives a view. */
static inline bool mx_member_is_whole(const mx_ndarray *member) {
    return mx_array_bytes(member) == member->storage->bytes;
}

/* Writes or adds a batch into a member. */
mx_status mx_member_store(const mx_vmap *vmap, mx_ndarray *member, mx_ndarray *batch, mx_req req);
