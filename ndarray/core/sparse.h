/* Sparse arrays, which live on the host.
 *
 * Being sparse is a layout, so whatever makes sure that bytes are plain before it reads them copes with a sparse array
 * too: copying and reading convert it, and asking for its bytes is refused. The data of a sparse tensor is an
 * mx_sparse, which a write fills with other parts.
 *
 * The two formats are one thing to most code: lines of items, of which only some are stored. A csr matrix has a line
 * for each row, and its items are elements. A row_sparse array has a single line, and its items are whole rows. */
#pragma once

#include "ndarray/core/array.h"

/* Each part is owned, plain and no view. Other sparse arrays may share it, so only a private one is ever written. */
typedef struct mx_sparse {
    mx_ndarray *values;  /* The stored items, along its first axis. */
    mx_ndarray *indices; /* int64: the place of each in its line, ascending there. */
    mx_ndarray *starts;  /* int64: how many items come before each line, and last how many there are. */
} mx_sparse;

/* A borrowed view, which lasts until the tensor is written. */
typedef struct mx_lines {
    int64_t count, length; /* Of lines, and of items in a line, stored or not. */
    int64_t width, item_bytes, num_stored;
    const int64_t *starts, *indices;
    char *values;
} mx_lines;

static inline mx_sparse *mx_parts_of(const mx_tensor *sparse) { return sparse->data; }
static inline void *mx_part_data(const mx_ndarray *part) { return part->storage->data; }
mx_lines mx_lines_of(const mx_tensor *sparse);

/* Where an item is among the stored ones, or -1. `guess` is tried first. */
int64_t mx_lines_find(const mx_lines *lines, int64_t line, int64_t index, int64_t guess);

/* "default", "row_sparse" and "csr", and the numbers that MXNet's files give them. */
const char *mx_stype_name(mx_layout layout);
mx_status mx_stype_parse(const char *name, mx_layout *stype);
int mx_stype_code(mx_layout layout);
mx_status mx_stype_of_code(int64_t code, mx_layout *stype);

/* Fails unless an array of this shape, which may be unknown, can have this storage type in this context. */
mx_status mx_stype_check(mx_layout stype, const mx_shape *shape, mx_context ctx);

/* The shape of `count` stored items. */
mx_shape mx_sparse_values_shape(const mx_tensor *sparse, int64_t count);

/* Makes those of the parts that are NULL, with room for `count` items of a tensor like this. Whatever happens, the
 * caller then owns them, and ends with one of the next two. */
mx_status mx_sparse_allocate(const mx_tensor *like, int64_t count, mx_sparse *parts);
void mx_sparse_release(mx_sparse *parts);

/* Moves the parts into the tensor if `status` is MX_OK, and otherwise releases them. Gives `status`. */
mx_status mx_sparse_install(const mx_tensor *sparse, mx_sparse *parts, mx_status status);

/* New references to the indices and starts, with no values. */
mx_sparse mx_sparse_pattern(const mx_tensor *sparse);

/* An array of copies of untrusted parts of any dtypes, which it checks. For row_sparse, `starts` is NULL. */
mx_status mx_sparse_from_parts(mx_layout stype, const mx_shape *shape, const mx_sparse *given, mx_context ctx,
                               mx_ndarray **out);

/* Floats serve as positions, as they do everywhere, but one with a fraction is refused. */
mx_status mx_read_positions(const mx_ndarray *given, const char *name, int64_t *positions);

/* The functions below take host tensors of one shape, in any layouts and dtypes unless they say otherwise. */

mx_status mx_sparse_clear(const mx_tensor *to);

/* to = from, and to += from. Zeros are dropped where the storage type changes, and otherwise stay stored. */
mx_status mx_sparse_assign(const mx_tensor *to, const mx_tensor *from);
mx_status mx_sparse_accumulate(const mx_tensor *to, const mx_tensor *from);

/* Stores zeros in `to` wherever only `other`, which has its layout, stores an item, and makes its values private. */
mx_status mx_sparse_widen(const mx_tensor *to, const mx_tensor *other);

/* Copies out the items of `from`, which is plain or has the layout of `pattern`, that `pattern` stores. */
void mx_sparse_gather(void *items, const mx_tensor *from, const mx_tensor *pattern);

/* Overwrites those items of `to`, which is plain or has the layout of `from`, that `from` stores. One dtype. */
mx_status mx_sparse_put(const mx_tensor *to, const mx_tensor *from);
