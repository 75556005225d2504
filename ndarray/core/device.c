#include "ndarray/core/device.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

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

mx_status mx_device_of(mx_context ctx, const mx_device **device) {
    static const mx_device on_cpu = {cpu_allocate, cpu_deallocate, cpu_copy, cpu_fill, cpu_synchronize};
    if (ctx.id < 0 || (ctx.type != MX_CPU && ctx.type != MX_GPU))
        return mx_fail(MX_ERR_ARGUMENT, "there is no context of type %d and id %d", (int)ctx.type, ctx.id);
    if (ctx.type == MX_GPU) return mx_gpu_device(ctx.id, device);
    *device = &on_cpu;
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
