/* What the runtime asks of a kind of device. ndarray/gpu defines the functions here that need to know about GPUs. */
#pragma once

#include <stdbool.h>

#include "ndarray/core/tensor.h"

#define MX_HOST ((mx_context){MX_CPU, 0})

typedef struct mx_device {
    mx_status (*allocate)(int id, size_t bytes, void **data); /* Aligned to MX_ALIGNMENT. */
    void (*deallocate)(int id, void *data);
    /* One side is on this device; the other is too, or on the host. Host memory is free for reuse on return. */
    mx_status (*copy)(void *to, mx_context to_ctx, const void *from, mx_context from_ctx, size_t bytes);
    mx_status (*fill)(int id, const mx_tensor *to, double value);
    mx_status (*synchronize)(int id);
} mx_device;

/* Fails, saying what is missing, when the context names no usable device. */
mx_status mx_device_of(mx_context ctx, const mx_device **device);
mx_status mx_gpu_device(int id, const mx_device **device); /* The same, of gpu(id). */
int mx_num_gpus(void);                                     /* Loads the GPU module. */

/* Waits for the work queued on every device, and reports a fault in any of it. */
mx_status mx_wait_all(void);

mx_status mx_device_copy(void *to, mx_context to_ctx, const void *from, mx_context from_ctx, size_t bytes);

/* Fills a tensor whose data is in `ctx`. */
mx_status mx_device_fill(const mx_tensor *to, mx_context ctx, double value);

/* mx_tensor_assign and mx_tensor_accumulate, for tensors whose data is in `ctx`. */
mx_status mx_device_assign(mx_context ctx, const mx_tensor *to, const mx_tensor *from);
mx_status mx_device_accumulate(mx_context ctx, const mx_tensor *to, const mx_tensor *from);

static inline bool mx_context_equal(mx_context a, mx_context b) { return a.type == b.type && a.id == b.id; }

typedef struct mx_context_name {
    char text[24];
} mx_context_name;

/* "cpu(0)". The text lasts to the end of the calling statement. */
mx_context_name mx_context_format(mx_context ctx);
#define MX_CONTEXT_TEXT(ctx) (mx_context_format(ctx).text)
