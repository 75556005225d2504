/* Copies of a host's arrays in an executor's context, which follow what the host writes to the originals. */
#pragma once

#include "ndarray/core/array.h"

/* Starts zeroed. */
typedef struct mx_copies {
    struct mx_copy *at;
    size_t count, room;
} mx_copies;

/* Assigns `source` to `target`, now and after each change. The caller keeps `target` alive. */
mx_status mx_copies_add(mx_copies *copies, mx_ndarray *target, mx_ndarray *source);

/* Copies the sources that have changed, and lets go of those that never can again. */
mx_status mx_copies_refresh(mx_copies *copies);

void mx_copies_free(mx_copies *copies);
