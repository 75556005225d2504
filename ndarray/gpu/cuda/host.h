/* The runtime's allocator and error message, under their usual names, for code inside the module. */
#pragma once

#include "ndarray/gpu/gpu.h"

/* False if the module serves another copy of the runtime, to which its errors would go. */
bool mx_cuda_serve(const mx_gpu_host *host);

void mx_cuda_copy_on_host(void *to, const void *from, size_t bytes);
