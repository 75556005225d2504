/* Device memory, and the ways in and out of it.
 *
 * Only the compute stream ever touches an array, which is why the pool needs no events. A large upload crosses the bus
 * on the copy stream, beside running kernels, into a stage on the device; the compute stream takes it from there. */
#include <string.h>

#include "ndarray/base/cpu.h"
#include "ndarray/gpu/cuda/device.h"
#include "ndarray/gpu/cuda/fill_arguments.h"
#include "ndarray/gpu/cuda/host.h"

enum {
    STAGE_BYTES = 4 << 20,
    DIRECT_BYTES = 256 << 10, /* Up to here, a second copy costs more than the overlap gains. */
    FILL_THREADS = 256,
    FILL_BLOCKS = 1 << 16,
    PACK_BYTES = 16,
};

extern const char mx_cuda_fill_source[];

/* Made with the block, so that a free which has to wait for the end of a capture cannot fail. */
typedef struct mx_cuda_allocation {
    struct mx_cuda_allocation *next;
    void *data;
    bool is_due;
} allocation;

mx_status mx_cuda_allocate(mx_cuda_device *device, size_t bytes, void **data) {
    MX_TRY(mx_cuda_outside_capture(device, "allocate"));
    allocation *made = mx_alloc_zeroed(1, sizeof *made);
    if (!made) return MX_ERR_MEMORY;
    const mx_status status = mx_cuda_check(cudaMalloc(&made->data, bytes ? bytes : 1), "allocate");
    if (status != MX_OK) {
        size_t available, total;
        if (status == MX_ERR_MEMORY && cudaMemGetInfo(&available, &total) == cudaSuccess)
            mx_error_append(" %zu bytes on gpu(%d), where %zu of %zu are free", bytes, device->id, available, total);
        mx_free(made);
        return status;
    }
    made->next = device->allocations;
    device->allocations = made;
    *data = made->data;
    return MX_OK;
}

static void free_allocation(mx_cuda_device *device, allocation **link) {
    allocation *doomed = *link;
    *link = doomed->next;
    (void)cudaStreamSynchronize(device->stream);
    (void)cudaFree(doomed->data);
    mx_free(doomed);
}

void mx_cuda_deallocate(mx_cuda_device *device, void *data) {
    allocation **link = &device->allocations;
    while (*link && (*link)->data != data) link = &(*link)->next;
    if (!*link) return;
    if (device->capture)
        (*link)->is_due = device->frees_are_due = true;
    else
        free_allocation(device, link);
}

void mx_cuda_free_what_is_due(mx_cuda_device *device) {
    for (allocation **link = &device->allocations; device->frees_are_due && *link;) {
        if ((*link)->is_due)
            free_allocation(device, link);
        else
            link = &(*link)->next;
    }
    device->frees_are_due = false;
}

static mx_status copied(cudaError_t error) { return mx_cuda_check(error, "copy to or from the GPU"); }

/* The next stage of the ring, once its last use is over. Its parts are made when first needed. */
static mx_status take_stage(mx_cuda_device *device, mx_cuda_stage **out) {
    mx_cuda_stage *stage = &device->stages[device->next_stage++ % MX_CUDA_STAGES];
    if (!stage->pinned) MX_TRY(copied(cudaHostAlloc(&stage->pinned, STAGE_BYTES, cudaHostAllocDefault)));
    if (!stage->arrived) MX_TRY(copied(cudaEventCreateWithFlags(&stage->arrived, cudaEventDisableTiming)));
    if (!stage->vacated) MX_TRY(copied(cudaEventCreateWithFlags(&stage->vacated, cudaEventDisableTiming)));
    *out = stage;
    return copied(cudaEventSynchronize(stage->vacated));
}

static mx_status upload_piece(mx_cuda_device *device, char *to, const char *from, size_t bytes) {
    mx_cuda_stage *stage;
    MX_TRY(take_stage(device, &stage));
    mx_cuda_copy_on_host(stage->pinned, from, bytes);
    /* A full device still takes uploads, without the overlap. */
    if (bytes > DIRECT_BYTES && !stage->on_device && cudaMalloc(&stage->on_device, STAGE_BYTES) != cudaSuccess)
        (void)cudaGetLastError();
    if (bytes > DIRECT_BYTES && stage->on_device) {
        MX_TRY(copied(cudaMemcpyAsync(stage->on_device, stage->pinned, bytes, cudaMemcpyDefault, device->copy_stream)));
        MX_TRY(copied(cudaEventRecord(stage->arrived, device->copy_stream)));
        MX_TRY(copied(cudaStreamWaitEvent(device->stream, stage->arrived, 0)));
        MX_TRY(copied(cudaMemcpyAsync(to, stage->on_device, bytes, cudaMemcpyDeviceToDevice, device->stream)));
    } else {
        MX_TRY(copied(cudaMemcpyAsync(to, stage->pinned, bytes, cudaMemcpyHostToDevice, device->stream)));
    }
    return copied(cudaEventRecord(stage->vacated, device->stream));
}

static size_t piece_bytes(size_t left) { return left < STAGE_BYTES ? left : STAGE_BYTES; }

/* Each piece crosses the bus while the host copies out the one before. */
static mx_status download(mx_cuda_device *device, char *to, const char *from, size_t bytes) {
    mx_cuda_stage *previous = NULL;
    for (size_t at = 0; at < bytes || previous; at += STAGE_BYTES) {
        mx_cuda_stage *stage = NULL;
        if (at < bytes) {
            MX_TRY(take_stage(device, &stage));
            MX_TRY(copied(cudaMemcpyAsync(stage->pinned, from + at, piece_bytes(bytes - at), cudaMemcpyDeviceToHost,
                                          device->stream)));
            MX_TRY(copied(cudaEventRecord(stage->vacated, device->stream)));
        }
        if (previous) {
            const size_t before = at - STAGE_BYTES;
            MX_TRY(copied(cudaEventSynchronize(previous->vacated)));
            mx_cuda_copy_on_host(to + before, previous->pinned, piece_bytes(bytes - before));
        }
        previous = stage;
    }
    return MX_OK;
}

mx_status mx_cuda_copy(mx_cuda_device *device, mx_gpu_direction direction, void *to, const void *from, size_t bytes) {
    if (direction == MX_GPU_WITHIN)
        return mx_cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->stream), "copy on the GPU");
    MX_TRY(mx_cuda_outside_capture(device, "copy to or from the host"));
    if (direction == MX_GPU_DOWNLOAD) return download(device, to, from, bytes);
    for (size_t at = 0; at < bytes; at += STAGE_BYTES)
        MX_TRY(upload_piece(device, (char *)to + at, (const char *)from + at, piece_bytes(bytes - at)));
    return MX_OK;
}

mx_status mx_cuda_fill(mx_cuda_device *device, void *to, const void *element, size_t element_bytes, size_t count) {
    if (!element_bytes || sizeof(uint64_t) % element_bytes || (uintptr_t)to % element_bytes)
        return mx_fail(MX_ERR_ARGUMENT, "cannot fill address %p with elements of %zu bytes", to, element_bytes);
    if (!count) return MX_OK;
    const int64_t bytes = (int64_t)(count * element_bytes);
    const unsigned char *first = element;
    if (memcmp(first, first + 1, element_bytes - 1) == 0)
        return mx_cuda_check(cudaMemsetAsync(to, *first, (size_t)bytes, device->stream), "fill");

    if (!device->fill) MX_TRY(mx_cuda_compile(device, mx_cuda_fill_source, &(const char *){"fill"}, 1, &device->fill));
    const int64_t head = mx_min(bytes, (int64_t)(-(uintptr_t)to % PACK_BYTES)), rest = bytes - head;
    fill_arguments arguments = {to, head / 2, rest / PACK_BYTES, rest % PACK_BYTES / 2, 0};
    for (size_t at = 0; at < sizeof arguments.pattern; at += element_bytes)
        memcpy((char *)&arguments.pattern + at, element, element_bytes);
    const uint32_t blocks = (uint32_t)mx_min(arguments.packs / FILL_THREADS + 1, FILL_BLOCKS);
    return mx_cuda_launch(device->fill, &(mx_gpu_geometry){.blocks = {blocks}, .threads = {FILL_THREADS}}, &arguments,
                          sizeof arguments);
}
