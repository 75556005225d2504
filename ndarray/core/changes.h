/* Telling whether an array's elements have changed.
 *
 * The runtime counts its own writes in the storage's version. It cannot count those of a host that holds a pointer to
 * the elements. Such storage is "exposed": nothing computed from it is cached, and the tape compares checksums. */
#pragma once

#include "ndarray/core/array.h"

/* Notes, for good, that code outside the runtime has a pointer to the array's storage. */
void mx_array_expose(mx_ndarray *array);

/* Whether the elements could change without the version rising. */
static inline bool mx_array_is_volatile(const mx_ndarray *a) {
    return a->storage->is_exposed && !a->storage->is_frozen;
}

/* A number that stands for the elements as they are now. It takes a pass over them if they are volatile. */
uint64_t mx_array_stamp(const mx_ndarray *array);

/* Whether nothing has written the elements since `stamp` was taken. A host's writes to a GPU's memory go unseen. */
bool mx_array_is_as_stamped(const mx_ndarray *array, uint64_t stamp);

/* An array is blank if it holds the zeros that a binder allocated, and nothing has written them. A blank array is
 * awaited if reading it would be the user's mistake, as with a weight that was never loaded. A write or exposure
 * ends both states, for all who share the storage. */
void mx_array_mark_blank(mx_ndarray *array);
void mx_array_await_if_blank(mx_ndarray *array);
bool mx_array_is_awaited(const mx_ndarray *array);
