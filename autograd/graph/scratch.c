#include "autograd/graph/scratch.h"

#include <stdarg.h>
#include <stdio.h>

#include "ndarray/base/alloc.h"

typedef struct mx_scratch_chunk {
    struct mx_scratch_chunk *next;
    max_align_t items[];
} chunk;

void *mx_scratch_alloc(mx_scratch *scratch, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) bytes = PTRDIFF_MAX;
    chunk *made = mx_alloc_zeroed(1, sizeof *made + bytes);
    if (!made) {
        scratch->has_failed = true;
        return NULL;
    }
    made->next = scratch->chunks;
    scratch->chunks = made;
    return made->items;
}

void mx_scratch_free(mx_scratch *scratch) {
    while (scratch->chunks) {
        chunk *first = scratch->chunks;
        scratch->chunks = first->next;
        mx_free(first);
    }
}

const char *mx_scratch_text(mx_scratch *scratch, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = MX_SCRATCH(scratch, char, bytes);
    va_start(arguments, format);
    if (text) vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

const char *const *mx_scratch_texts(mx_scratch *scratch, const char *const *texts) {
    size_t count = 0;
    while (texts[count]) count++;
    const char **copies = MX_SCRATCH(scratch, const char *, count + 1);
    for (size_t i = 0; copies && i < count; i++) copies[i] = mx_scratch_text(scratch, "%s", texts[i]);
    return copies;
}
