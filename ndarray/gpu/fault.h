/* Read by both C and kernels, so it includes nothing: the fixed-width integers must be declared already. */
#ifndef MX_GPU_FAULT_H
#define MX_GPU_FAULT_H

/* Where a kernel reports a bad index and carries on, since a trap would cost the process its device. The first report
 * stays until the host has raised it. */
typedef struct mx_gpu_fault {
    uint32_t raised;
    int64_t index, size; /* With a size of -1, the site is the whole message. */
    const char *site;    /* Host text that outlives the launch, such as an operator's name. Kernels only pass it on. */
} mx_gpu_fault;

#endif
