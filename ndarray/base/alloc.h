/* The one source of host memory. Array bytes come through the pool, which draws on this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MX_ALIGNMENT = 64 };

static inline size_t mx_align_up(size_t bytes) { return (bytes + MX_ALIGNMENT - 1) & ~(size_t)(MX_ALIGNMENT - 1); }

/* On failure these set the error message and return NULL; the caller returns MX_ERR_MEMORY. */
void *mx_alloc(size_t bytes);
void *mx_alloc_zeroed(size_t count, size_t size);
void *mx_alloc_aligned(size_t bytes); /* For what is shared: unlike the rest, not charged to the thread's account. */
char *mx_strdup(const char *text);
void mx_free(void *memory); /* Accepts NULL. */

/* Gives a growing array room for `count` items: `items` is the address of its pointer. False, with the message set
 * and the array intact, if memory ran out. */
bool mx_reserve(void *items, size_t *capacity, size_t count, size_t size);

/* For tests: makes the nth allocation from now fail, and with `persistent` every later one. 0 switches this off. */
void mx_alloc_inject_failure(int64_t nth, bool persistent);
bool mx_alloc_failure_was_injected(void);
