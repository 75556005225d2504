#include "ndarray/core/device.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "ndarray/core/alloc.h"
#include "ndarray/core/error.h"
#include "ndarray/core/gpu.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* They spare a large array most of its page faults and TLB misses. Where they are refused, small pages serve. */
static void ask_for_huge_pages(char *data, size_t bytes) {
    const size_t lead = -(uintptr_t)data % HUGE_PAGE_BYTES;
    madvise(data + lead, (bytes - lead) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

static mx_status cpu_allocate(int id, size_t bytes, void **data) {
    *data = mx_alloc_aligned(bytes);
    if (*data && bytes >= 2 * (size_t)HUGE_PAGE_BYTES) ask_for_huge_pages(*data, bytes);
    return *data ? MX_OK : MX_ERR_MEMORY;
}

static void cpu_deallocate(int id, void *data) { mx_free(data); }

static mx_status cpu_copy(void *to, mx_context to_ctx, const void *from, mx_context from_ctx, size_t bytes) {
    memmove(to, from, bytes);
    return MX_OK;
}

static mx_status cpu_fill(int id, const mx_tensor *to, double value) {
    mx_tensor_fill(to, value);
    return MX_OK;
}

static mx_status cpu_synchronize(int id) { return MX_OK; }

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

mx_status mx_device_of(mx_context ctx, const mx_device **device) {
    static const mx_device on_cpu = {cpu_allocate, cpu_deallocate, cpu_copy, cpu_fill, cpu_synchronize};
    static const mx_device on_gpu = {gpu_allocate, gpu_deallocate, gpu_copy, gpu_fill, gpu_synchronize};
    if (ctx.id < 0 || (ctx.type != MX_CPU && ctx.type != MX_GPU))
        return mx_fail(MX_ERR_ARGUMENT, "there is no context of type %d and id %d", (int)ctx.type, ctx.id);
    const mx_gpu *gpu;
    if (ctx.type == MX_GPU) MX_TRY(mx_gpu_of(ctx.id, &gpu));
    *device = ctx.type == MX_GPU ? &on_gpu : &on_cpu;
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

mx_status mx_device_copy(void *to, mx_context to_ctx, const void *from, mx_context from_ctx, size_t bytes) {
    const mx_device *device;
    MX_TRY(mx_device_of(to_ctx.type == MX_CPU ? from_ctx : to_ctx, &device));
    return bytes ? device->copy(to, to_ctx, from, from_ctx, bytes) : MX_OK;
}

mx_status mx_device_fill(const mx_tensor *to, mx_context ctx, double value) {
    const mx_device *device;
    MX_TRY(mx_device_of(ctx, &device));
    return device->fill(ctx.id, to, value);
}

mx_context_name mx_context_format(mx_context ctx) {
    mx_context_name name;
    snprintf(name.text, sizeof name.text, "%s(%d)", ctx.type == MX_GPU ? "gpu" : "cpu", ctx.id);
    return name;
}
