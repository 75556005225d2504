/* The inside of an array, for the layers of the runtime. */
#pragma once

#include "ndarray/base/error.h"
#include "ndarray/core/storage.h"

/* How an array came to be. The tape owns the rest of this struct; arrays only hold references to it. */
typedef struct mx_history {
    atomic_int references;
    void (*destroy)(struct mx_history *);
    void (*disown)(struct mx_history *); /* If set, called when an array lets go of this history. */
} mx_history;

struct mx_ndarray {
    atomic_int references;
    mx_dtype dtype;
    mx_context ctx;
    mx_shape shape;
    mx_storage *storage; /* NULL where only the shape and dtype are kept. */
    size_t offset;       /* In bytes. */
    mx_history *history;
    int history_output; /* Which of that history's results this is. */
    bool is_view;       /* Made from another array, which would not learn of a history given to this one. */
};

/* The caller owns every *out below. Contents are unspecified unless the name says otherwise. */
mx_status mx_array_new(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out);
mx_status mx_array_zeros(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out);
/* In any layout. A sparse array starts as zeros. */
mx_status mx_array_new_as(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout layout, mx_ndarray **out);

/* An array over `storage`, which it retains and which may be NULL. */
mx_status mx_array_over(mx_storage *storage, size_t offset, const mx_shape *shape, mx_dtype dtype, mx_context ctx,
                        mx_ndarray **out);

/* Shares the elements of `array` from the `first` on, in row-major order, under another shape. It has no history. */
mx_status mx_array_view(mx_ndarray *array, int64_t first, const mx_shape *shape, mx_ndarray **out);

/* Rearranges channels-last storage, so that the data may be read as row-major. Refuses a sparse array. */
mx_status mx_array_make_plain(mx_ndarray *array);

/* Copies between arrays of one shape, across contexts, dtypes and layouts. They may overlap. */
mx_status mx_array_assign(mx_ndarray *to, const mx_ndarray *from);
mx_status mx_array_fill(mx_ndarray *array, double value);

static inline size_t mx_array_bytes(const mx_ndarray *a) {
    return (size_t)mx_shape_size(&a->shape) * mx_dtype_size(a->dtype);
}

static inline mx_layout mx_array_layout(const mx_ndarray *a) { return a->storage ? a->storage->layout : MX_PLAIN; }
static inline mx_layout mx_array_stype(const mx_ndarray *a) { return mx_stype_of(mx_array_layout(a)); }
static inline bool mx_array_is_sparse(const mx_ndarray *a) { return mx_is_sparse(mx_array_layout(a)); }
mx_status mx_array_check_dense(const mx_ndarray *array);

/* These are row-major elements only if the layout is plain. */
static inline void *mx_array_data(const mx_ndarray *a) { return a->storage ? a->storage->data + a->offset : NULL; }

static inline mx_tensor mx_array_tensor(const mx_ndarray *a) {
    return (mx_tensor){mx_array_data(a), a->shape, a->dtype, mx_array_layout(a)};
}

/* A stand-in is the result of a call whose kernel has not run. It has a shape, a dtype and a storage that its views
 * share, but no elements. */
mx_status mx_array_stand_in(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout stype, mx_ndarray **out);
static inline bool mx_array_is_stand_in(const mx_ndarray *a) { return a->storage && !a->storage->data; }
mx_status mx_array_check_real(const mx_ndarray *array);

/* Whether the array stands for each member of a batch in turn, under vmap. */
static inline bool mx_array_is_batched(const mx_ndarray *a) { return a->storage && a->storage->vmap; }

/* Whoever writes an array's elements calls both of these. The first accepts NULL. */
mx_status mx_array_check_writable(const mx_ndarray *array);
static inline void mx_array_touch(mx_ndarray *a) { a->storage->version++; }

/* True when the caller's reference is the only way to these bytes. */
static inline bool mx_array_is_private(const mx_ndarray *a) {
    for (; a; a = a->storage->batch)
        if (a->references != 1 || !a->storage || a->storage->references != 1 || a->storage->release ||
            a->storage->is_frozen || a->storage->bytes != mx_array_bytes(a))
            return false;
    return true;
}

static inline bool mx_arrays_overlap(const mx_ndarray *a, const mx_ndarray *b) {
    if (mx_array_is_sparse(a) || mx_array_is_sparse(b)) return a->storage == b->storage;
    const uintptr_t a_begin = (uintptr_t)mx_array_data(a), b_begin = (uintptr_t)mx_array_data(b);
    return a_begin && b_begin && a_begin < b_begin + mx_array_bytes(b) && b_begin < a_begin + mx_array_bytes(a);
}

static inline mx_history *mx_history_retain(mx_history *history) {
    if (history) atomic_fetch_add_explicit(&history->references, 1, memory_order_relaxed);
    return history;
}

static inline void mx_history_release(mx_history *history) {
    if (history && mx_drop_reference(&history->references)) history->destroy(history);
}

/* Takes over the caller's reference to `history`, which may be NULL. */
static inline void mx_array_set_history(mx_ndarray *a, mx_history *history, int output) {
    if (a->history && a->history->disown) a->history->disown(a->history);
    mx_history_release(a->history);
    a->history = history;
    a->history_output = output;
}
