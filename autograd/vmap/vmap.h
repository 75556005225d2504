/* vmap runs a function once for a whole batch of arguments.
 *
 * The function sees members: arrays that have the shape of one item, and no elements. A member's storage refers to the
 * batch, an array that holds the elements of every item, so views of a member, and the tape's saved values, are members
 * too. While a vmap is open it is the thread's batcher. It passes on a call that has no member among its operands, and
 * turns any other into calls on the batches (ops/core/batching.h). Those go to whatever was there before: an outer
 * vmap, a compiler, or the kernels.
 *
 * Calls on members are recorded as any others, so a backward pass inside the function gives each member's own gradient.
 * If the caller of vmap is recording, the calls on batches are recorded as well, and its backward pass meets only
 * those. A member's tape node holds the history of its batch.
 *
 * An array that the function has made becomes a member when one is written into it. To write one into any other array
 * is an error. */
#pragma once

#include "autograd/tape/tape.h"

typedef struct mx_vmap {
    mx_batcher batcher;
    int64_t size; /* The number of members. */
    bool records; /* Whether the caller is recording. */
    uint64_t id;
    /* While it is open. */
    mx_batcher *outer;
    uint64_t scope, outer_scope; /* Values of mx_storage_scope. */
} mx_vmap;

mx_vmap mx_vmap_make(int64_t size, bool records);

/* Vmaps nest. One that has been closed may be opened again, which makes its members usable again. */
void mx_vmap_open(mx_vmap *vmap);
void mx_vmap_close(mx_vmap *vmap);

/* These two are called while the vmap is closed, and the caller owns *out. */

/* The member of `shape` whose batch is `batch`. It shares the batch's elements. */
mx_status mx_vmap_enter(const mx_vmap *vmap, mx_ndarray *batch, const mx_shape *shape, mx_ndarray **out);

/* The batch of an array, in `shape`. An array that is no member is repeated. */
mx_status mx_vmap_leave(const mx_vmap *vmap, mx_ndarray *array, const mx_shape *shape, mx_ndarray **out);

static inline bool mx_vmap_has_member(const mx_vmap *vmap, const mx_ndarray *array) {
    return array && array->storage && array->storage->vmap == vmap->id;
}

/* For a batched array: fails unless its vmap is open on this thread. */
mx_status mx_vmap_check_open(const mx_ndarray *member);

/* For a node that was made by hand and not by a call, and is the history of `out`: records it for the batches too.
 * The arrays of `out` are the caller's own views, which it changes. Entries of both lists may be NULL. */
mx_status mx_vmap_record_node(struct mx_tape_node *node, mx_ndarray *const *in, mx_ndarray *const *out);

/* The operator of this thread's latest call that was run member by member, or NULL. It is then forgotten. */
const char *mx_vmap_take_looped(void);
