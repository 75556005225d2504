/* The parts of the emulator. They are called under the table's lock. */
#pragma once

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"
#include "ndarray/gpu/gpu.h"

#include "thread.h"

enum {
    POISON = 0xff, /* NaN in every floating-point dtype. */
    WARP = 32,
    MOST_THREADS = 1024,
    MOST_SHARED_BYTES = 232448, /* An H100's. */
    TASK_WORKSPACE_BYTES = 256,
};

struct mx_gpu_kernel {
    const emulated_entry *entry;
    char name[64];
    mx_gpu_kernel *next;
};

mx_status compile_kernels(const char *source, const char *const *names, int count, mx_gpu_kernel **kernels);

/* Refuses what a card would. */
mx_status check_launch(const mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, size_t argument_bytes);
mx_status run_kernel(const mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, const void *arguments);

/* Refuses what the libraries are known to. */
mx_status check_task(const mx_gpu_task *task);
mx_status run_task(const mx_gpu_task *task, const mx_gpu_call *call);

/* Device memory. Where the processor has protection keys, touching it while it is closed is a crash, as on a card. */
mx_status allocate_block(size_t bytes, void **data);
void free_block(void *data);
mx_status check_on_device(const char *what, const void *data, size_t bytes);
void set_memory_open(bool open);
