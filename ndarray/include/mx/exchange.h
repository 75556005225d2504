/* Sharing an array's elements, without copying, with the host, with other libraries and between threads.
 *
 * Between calls, the host may write the elements that it has a pointer to, and every later call reads the new values.
 * Executors and compiled functions therefore keep no packed copy of such elements, unless they are frozen. */
#ifndef MX_EXCHANGE_H
#define MX_EXCHANGE_H

#include <stdbool.h>

#include "mx/ndarray.h"

/* An array over the host's row-major elements, which are aligned to their size. `release`, unless it is NULL, is called
 * with `owner` when the last array that shares them goes, on whichever thread that happens. A failure does not call
 * it. */
MX_API mx_status mx_ndarray_wrap(void *data, const int64_t *dims, int rank, mx_dtype dtype, mx_context ctx,
                                 void (*release)(void *owner), void *owner, mx_ndarray **out);

/* The row-major elements, in the array's context, once a GPU has finished its queued work. They stay there for as long
 * as the array lives. */
MX_API mx_status mx_ndarray_data(mx_ndarray *array, void **data);

/* Makes the elements read-only for good, through every array that shares them; the host promises as much for its
 * pointers and DLPack tensors. Threads may then read them at once. */
MX_API mx_status mx_ndarray_freeze(mx_ndarray *array);
MX_API bool mx_ndarray_is_frozen(const mx_ndarray *array);

struct DLManagedTensor; /* From <dlpack/dlpack.h>. */

/* Takes a compact row-major tensor. On success its deleter becomes the array's to call. */
MX_API mx_status mx_ndarray_from_dlpack(struct DLManagedTensor *tensor, mx_ndarray **out);

/* The tensor keeps the elements alive until its deleter is called. */
MX_API mx_status mx_ndarray_to_dlpack(mx_ndarray *array, struct DLManagedTensor **out);

#endif
