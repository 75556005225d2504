/* The bytes behind arrays, shared by their views. */
#pragma once

#include <stdatomic.h>

#include "ndarray/core/pool.h"
#include "ndarray/core/tensor.h"

typedef struct mx_storage {
    atomic_int references;
    /* Channels-last storage is only ever seen whole, by arrays of one 4-D shape. Taking any other view first turns it
     * plain, for all who share it. */
    mx_layout layout;
    _Atomic uint64_t version; /* Rises with every write by the runtime. */
    bool is_frozen;           /* Nothing may write it, and it is plain, so threads can share it. */
    bool is_selection;        /* A copy that looks like a view, as m.T does. Writing it is an error, and not a loss. */
    atomic_bool is_exposed;   /* The host has a pointer to the data. See changes.h for this and the checksum. */
    _Atomic uint64_t checksum_when_exposed;
    bool is_reshaped; /* Of a stand-in: it has a view of another shape, so its elements must come plain. */
    char *data;
    size_t bytes;
    mx_block *block;         /* Holds the data, unless it is in `small` or borrowed. */
    void (*release)(void *); /* Set when the data is borrowed: called with `owner` at the end. */
    void *owner;
    /* Under vmap, a storage may stand for one member of a batch: see autograd/vmap/vmap.h. Its data is then unused. */
    uint64_t vmap;             /* The id of that vmap, or 0. */
    struct mx_ndarray *batch;  /* Owned: the elements of all the members, one after another. */
    uint64_t made_in;          /* What mx_storage_scope was when this storage was made. */
    _Alignas(16) char small[]; /* Tiny host arrays skip the pool. */
} mx_storage;

/* The innermost vmap whose function the thread is running, or 0. Later scopes have larger numbers. */
extern _Thread_local uint64_t mx_storage_scope;

mx_status mx_storage_create(mx_context ctx, size_t bytes, mx_storage **out);

/* Storage whose data is NULL, until mx_storage_move gives it that of another of its context and size. The other is left
 * with none, and nothing else may use it. */
mx_status mx_storage_create_stand_in(mx_context ctx, size_t bytes, mx_storage **out);
void mx_storage_move(mx_storage *stand_in, mx_storage *from);

/* Wraps memory that `owner` keeps alive. On failure `release` is not called. */
mx_status mx_storage_borrow(void *data, size_t bytes, void (*release)(void *), void *owner, mx_storage **out);

static inline mx_storage *mx_storage_retain(mx_storage *storage) {
    if (storage) atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
}

void mx_storage_release(mx_storage *storage); /* Accepts NULL. */

/* Drops one reference from a count, and says whether it was the last. A sole owner skips the locked instruction. */
static inline bool mx_drop_reference(atomic_int *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}
