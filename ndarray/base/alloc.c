#include "ndarray/base/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/account.h"
#include "ndarray/base/error.h"

/* Lies before each allocation. An aligned one has a header of zeros, and is charged to no account. */
typedef struct header {
    _Alignas(max_align_t) mx_account *account;
    size_t bytes; /* Including this header. */
} header;

static atomic_bool injecting, injection_persists;
static _Atomic int64_t until_failure;

void mx_alloc_inject_failure(int64_t nth, bool persistent) {
    until_failure = nth;
    injection_persists = persistent;
    injecting = nth > 0;
}

bool mx_alloc_failure_was_injected(void) { return injecting && until_failure <= 0; }

static bool may_allocate(size_t bytes) {
    if (bytes > PTRDIFF_MAX - 2 * (size_t)MX_ALIGNMENT) return false;
    if (!atomic_load_explicit(&injecting, memory_order_relaxed)) return true;
    const int64_t left = --until_failure;
    return left > 0 || (left < 0 && !injection_persists);
}

static void *checked(void *memory, size_t bytes) {
    if (!memory) mx_error_set("out of memory: the system refused %zu bytes", bytes);
    return memory;
}

static size_t total_bytes(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

/* Gives `old`, which may be NULL, room for at least as many bytes as it had. It stays with its first account. */
static void *enlarge(void *old, size_t bytes, bool is_zeroed) {
    if (!may_allocate(bytes)) return checked(NULL, bytes);
    header *before = old ? (header *)old - 1 : NULL;
    const header next = {before ? before->account : mx_current_account(), sizeof next + bytes};
    const size_t growth = next.bytes - (before ? before->bytes : 0);
    if (!mx_account_charge(next.account, growth)) return NULL;
    header *after = is_zeroed ? calloc(1, next.bytes) : before ? realloc(before, next.bytes) : malloc(next.bytes);
    if (!after) {
        mx_account_refund(next.account, growth);
        return checked(NULL, bytes);
    }
    *after = next;
    return after + 1;
}

void *mx_alloc(size_t bytes) { return enlarge(NULL, bytes, false); }
void *mx_alloc_zeroed(size_t count, size_t size) { return enlarge(NULL, total_bytes(count, size), true); }

void *mx_alloc_aligned(size_t bytes) {
    char *start = may_allocate(bytes) ? aligned_alloc(MX_ALIGNMENT, MX_ALIGNMENT + mx_align_up(bytes)) : NULL;
    if (!start) return checked(NULL, bytes);
    ((header *)(start + MX_ALIGNMENT))[-1] = (header){0};
    return start + MX_ALIGNMENT;
}

char *mx_strdup(const char *text) {
    const size_t bytes = strlen(text) + 1;
    char *copy = mx_alloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void mx_free(void *memory) {
    if (!memory) return;
    const header found = ((header *)memory)[-1];
    free((char *)memory - (found.bytes ? sizeof found : MX_ALIGNMENT));
    mx_account_refund(found.account, found.bytes);
}

bool mx_reserve(void *items, size_t *capacity, size_t count, size_t size) {
    if (count <= *capacity) return true;
    size_t grown = *capacity < 4 ? 8 : 2 * *capacity;
    if (grown < count) grown = count;
    const size_t bytes = total_bytes(grown, size);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = enlarge(memory, bytes, false);
    if (!memory) return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}
