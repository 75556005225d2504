/* Loading our own kernels, and launching them. */
#include <stdio.h>

#include "ndarray/gpu/cuda/cubin.h"
#include "ndarray/gpu/cuda/device.h"

typedef struct mx_cuda_program {
    struct mx_cuda_program *next;
    mx_cuda_bytes cubin; /* CUDA loads lazily, and may read this at any time. */
    cudaLibrary_t library;
    mx_gpu_kernel kernels[];
} program;

static mx_status find_kernel(mx_cuda_device *device, cudaLibrary_t library, const char *name, mx_gpu_kernel *kernel) {
    size_t offset;
    kernel->device = device;
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    mx_status status = mx_cuda_check(cudaLibraryGetKernel(&kernel->handle, library, name), "find it");
    if (status == MX_OK)
        status = mx_cuda_check(cudaFuncGetParamInfo(kernel->handle, 0, &offset, &kernel->argument_bytes),
                               "measure its arguments");
    if (status != MX_OK) mx_error_prepend("kernel '%s': ", name);
    return status;
}

mx_status mx_cuda_compile(mx_cuda_device *device, const char *source, const char *const *names, int count,
                          mx_gpu_kernel **kernels) {
    MX_TRY(mx_cuda_outside_capture(device, "compile a kernel"));
    program *made = mx_alloc_zeroed(1, sizeof *made + (size_t)count * sizeof *made->kernels);
    if (!made) return MX_ERR_MEMORY;
    mx_status status = mx_cuda_build_cubin(source, device->properties.architecture, &made->cubin, NULL);
    if (status == MX_OK)
        status = mx_cuda_check(cudaLibraryLoadData(&made->library, made->cubin.data, NULL, NULL, 0, NULL, NULL, 0),
                               "load a kernel");
    for (int i = 0; status == MX_OK && i < count; i++)
        status = find_kernel(device, made->library, names[i], &made->kernels[i]);
    if (status != MX_OK) {
        if (made->library) (void)cudaLibraryUnload(made->library);
        mx_free(made->cubin.data);
        mx_free(made);
        return status;
    }
    for (int i = 0; i < count; i++) kernels[i] = &made->kernels[i];
    made->next = device->programs;
    device->programs = made;
    return MX_OK;
}

static dim3 extent(const uint32_t axes[3]) { return (dim3){axes[0], axes[1] ? axes[1] : 1, axes[2] ? axes[2] : 1}; }

static mx_status launch(mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, const void *arguments, size_t bytes) {
    if (bytes != kernel->argument_bytes)
        return mx_fail(MX_ERR_ARGUMENT, "takes %zu bytes of arguments, but was given %zu", kernel->argument_bytes,
                       bytes);
    if (geometry->shared_bytes > kernel->shared_bytes) {
        MX_TRY(
            mx_cuda_check(cudaKernelSetAttributeForDevice(kernel->handle, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                          (int)geometry->shared_bytes, kernel->device->id),
                          "have that much shared memory"));
        kernel->shared_bytes = geometry->shared_bytes;
    }
    return mx_cuda_check(cudaLaunchKernel(kernel->handle, extent(geometry->blocks), extent(geometry->threads),
                                          (void *[]){(void *)arguments}, geometry->shared_bytes,
                                          kernel->device->stream),
                         "be launched");
}

mx_status mx_cuda_launch(mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, const void *arguments, size_t bytes) {
    const mx_status status = launch(kernel, geometry, arguments, bytes);
    if (status != MX_OK) mx_error_prepend("kernel '%s': ", kernel->name);
    return status;
}
