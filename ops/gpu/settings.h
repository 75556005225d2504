/* The switches and counters of work on GPUs, which belong to the process, and what it asks of the calling thread's
 * host. */
#pragma once

#include <stdatomic.h>

#include "ops/core/op.h"

typedef enum mx_gpu_switch {
    MX_GPU_USES_TF32,      /* float32 products and convolutions may round their inputs to 10 bits of mantissa. */
    MX_GPU_USES_LIBRARIES, /* If not, our plain kernels do the work of cuBLASLt and cuDNN. */
    MX_GPU_TUNES,          /* The libraries' algorithms are timed, and not just taken as they recommend. */
    MX_GPU_IS_DETERMINISTIC,
    MX_GPU_CAPTURES, /* Compiled steps are replayed as graphs. */
    MX_GPU_SWITCHES
} mx_gpu_switch;

typedef enum mx_gpu_counter {
    MX_GPU_LIBRARY_CALLS,
    MX_GPU_PLAIN_CALLS,
    MX_GPU_HOST_VISITS, /* Calls that went through the CPU. */
    MX_GPU_REPLAYS,
    MX_GPU_COUNTERS
} mx_gpu_counter;

extern atomic_bool mx_gpu_switches[MX_GPU_SWITCHES];
extern _Atomic int64_t mx_gpu_counters[MX_GPU_COUNTERS];

typedef struct mx_gpu_listener {
    /* Writes "file:line" of the script that is running, if there is one. */
    bool (*locate)(char *place, size_t bytes);
    /* Called the first time that each operator goes through the CPU. */
    void (*notice)(const char *op);
} mx_gpu_listener;

/* For the whole process. The listener is kept, not copied. */
void mx_gpu_listen(const mx_gpu_listener *listener);

bool mx_gpu_locate(char *place, size_t bytes);

/* How often the operator at this index of the registry has gone through the CPU. */
int64_t mx_gpu_host_visits(int index);
