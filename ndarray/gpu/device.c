/* A GPU as a device for arrays, over the module's table. */
#include "ndarray/core/device.h"

#include "ndarray/base/error.h"
#include "ndarray/gpu/gpu.h"

static mx_status gpu_allocate(int id, size_t bytes, void **data) {
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(id, &gpu));
    return gpu->allocate(id, bytes, data);
}

static void gpu_deallocate(int id, void *data) {
    const mx_gpu *gpu;
    if (mx_gpu_of(id, &gpu) == MX_OK) gpu->deallocate(id, data);
}

static mx_status gpu_copy(void *to, mx_context to_ctx, const void *from, mx_context from_ctx, size_t bytes) {
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(from_ctx.type == MX_CPU ? to_ctx.id : from_ctx.id, &gpu));
    if (from_ctx.type == MX_CPU) return gpu->copy(to_ctx.id, MX_GPU_UPLOAD, to, from, bytes);
    if (to_ctx.type == MX_CPU) {
        MX_TRY(gpu->copy(from_ctx.id, MX_GPU_DOWNLOAD, to, from, bytes));
        return mx_gpu_raise_fault(from_ctx.id);
    }
    if (to_ctx.id != from_ctx.id) return gpu->copy_across(to_ctx.id, to, from_ctx.id, from, bytes);
    return to == from ? MX_OK : gpu->copy(to_ctx.id, MX_GPU_WITHIN, to, from, bytes);
}

static mx_status gpu_fill(int id, const mx_tensor *to, double value) {
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(id, &gpu));
    _Alignas(double) char element[sizeof(double)];
    mx_convert(element, to->dtype, &value, MX_FLOAT64, 1);
    return gpu->fill(id, to->data, element, mx_dtype_size(to->dtype), (size_t)mx_tensor_size(to));
}

static mx_status gpu_synchronize(int id) {
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(id, &gpu));
    MX_TRY(gpu->synchronize(id));
    return mx_gpu_raise_fault(id);
}

mx_status mx_gpu_device(int id, const mx_device **device) {
    static const mx_device on_gpu = {gpu_allocate, gpu_deallocate, gpu_copy, gpu_fill, gpu_synchronize};
    const mx_gpu *gpu;
    MX_TRY(mx_gpu_of(id, &gpu));
    *device = &on_gpu;
    return MX_OK;
}

int mx_num_gpus(void) {
    const mx_gpu *gpu;
    return mx_gpu_of(0, &gpu) == MX_OK && !gpu->emulated ? mx_gpu_devices(true) : 0;
}

mx_status mx_wait_all(void) {
    for (int id = 0; id < mx_gpu_devices(false); id++) MX_TRY(gpu_synchronize(id));
    return MX_OK;
}
