#include "ndarray/gpu/cuda/host.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

static const mx_gpu_host *_Atomic served;

bool mx_cuda_serve(const mx_gpu_host *host) {
    const mx_gpu_host *before = NULL;
    return atomic_compare_exchange_strong(&served, &before, host) || before == host;
}

void *mx_alloc_zeroed(size_t count, size_t size) { return served->alloc_zeroed(count, size); }
void mx_free(void *memory) { served->free(memory); }

bool mx_reserve(void *items, size_t *capacity, size_t count, size_t size) {
    return served->reserve(items, capacity, count, size);
}

void mx_cuda_copy_on_host(void *to, const void *from, size_t bytes) { served->copy(to, from, bytes); }

const char *mx_last_error(void) { return served->last_error(); }

#define DEFINE_ERROR_FUNCTION(name, before, after)            \
    void name(const char *format, ...) {                      \
        char text[2048];                                      \
        va_list arguments;                                    \
        va_start(arguments, format);                          \
        vsnprintf(text, sizeof text, format, arguments);      \
        va_end(arguments);                                    \
        served->set_error("%s%s%s", (before), text, (after)); \
    }

DEFINE_ERROR_FUNCTION(mx_error_set, "", "")
DEFINE_ERROR_FUNCTION(mx_error_prepend, "", served->last_error())
DEFINE_ERROR_FUNCTION(mx_error_append, served->last_error(), "")
