#include "mx/exchange.h"

#include <dlpack/dlpack.h>
#include <inttypes.h>

#include "ndarray/base/alloc.h"
#include "ndarray/core/changes.h"

static void release_nothing(void *owner) {}

mx_status mx_ndarray_wrap(void *data, const int64_t *dims, int rank, mx_dtype dtype, mx_context ctx,
                          void (*release)(void *), void *owner, mx_ndarray **out) {
    static max_align_t no_elements; /* A null pointer would mark a stand-in. */
    mx_shape shape;
    MX_TRY(mx_shape_make(dims, rank, &shape));
    MX_TRY(mx_device_of(ctx, &(const mx_device *){NULL}));
    if (!mx_dtype_is_valid(dtype)) return mx_fail(MX_ERR_DTYPE, "wrap: there is no dtype with the code %d", (int)dtype);
    if (mx_shape_size(&shape) == 0) data = &no_elements;
    if (!data || (uintptr_t)data % mx_dtype_size(dtype))
        return mx_fail(MX_ERR_ARGUMENT, "wrap: expected %s elements aligned to %zu bytes, got the address %p",
                       mx_dtype_name(dtype), mx_dtype_size(dtype), data);
    mx_ndarray *array;
    MX_TRY(mx_array_over(NULL, 0, &shape, dtype, ctx, &array));
    const mx_status status =
        mx_storage_borrow(data, mx_array_bytes(array), release ? release : release_nothing, owner, &array->storage);
    if (status != MX_OK) {
        mx_ndarray_release(array);
        return status;
    }
    mx_array_expose(array);
    *out = array;
    return MX_OK;
}

/* The host's own streams know nothing of our queue, so the device finishes first. */
mx_status mx_ndarray_data(mx_ndarray *array, void **data) {
    const mx_device *device;
    MX_TRY(mx_array_check_real(array));
    MX_TRY(mx_array_make_plain(array));
    MX_TRY(mx_device_of(array->ctx, &device));
    MX_TRY(device->synchronize(array->ctx.id));
    mx_array_expose(array);
    *data = mx_array_data(array);
    return MX_OK;
}

mx_status mx_ndarray_freeze(mx_ndarray *array) {
    if (mx_ndarray_is_frozen(array)) return MX_OK;
    if (!mx_array_is_sparse(array)) MX_TRY(mx_array_make_plain(array));
    array->storage->is_frozen = true;
    return MX_OK;
}

bool mx_ndarray_is_frozen(const mx_ndarray *array) { return array->storage->is_frozen; }

enum { DLPACK_BOOL = 6 }; /* kDLBool, which headers before DLPack 0.8 lack. */

static DLDataType dlpack_type(mx_dtype dtype) {
    static const uint8_t codes[MX_DTYPE_CODES] = {
        [MX_FLOAT32] = kDLFloat,   [MX_FLOAT64] = kDLFloat, [MX_FLOAT16] = kDLFloat,
        [MX_BFLOAT16] = kDLBfloat, [MX_UINT8] = kDLUInt,    [MX_INT8] = kDLInt,
        [MX_INT32] = kDLInt,       [MX_INT64] = kDLInt,     [MX_BOOL] = DLPACK_BOOL};
    return (DLDataType){codes[dtype], (uint8_t)(8 * mx_dtype_size(dtype)), 1};
}

static mx_status dtype_of(DLDataType type, mx_dtype *dtype) {
    for (int code = 0; code < MX_DTYPE_CODES && type.lanes == 1; code++) {
        const DLDataType known = dlpack_type(*dtype = (mx_dtype)code);
        if (mx_dtype_is_valid(code) && known.code == type.code && known.bits == type.bits) return MX_OK;
    }
    return mx_fail(MX_ERR_DTYPE, "from_dlpack: no dtype has the type code %d with %d bits and %d lanes", type.code,
                   type.bits, type.lanes);
}

static mx_status check_strides(const mx_shape *shape, const int64_t *strides) {
    for (int axis = 0; strides && mx_shape_size(shape) && axis < shape->rank; axis++) {
        const int64_t compact = mx_shape_span(shape, axis + 1, shape->rank);
        if (shape->dims[axis] > 1 && strides[axis] != compact)
            return mx_fail(MX_ERR_UNSUPPORTED,
                           "from_dlpack: expected a stride of %" PRId64 " on axis %d of shape %s, got %" PRId64
                           "; make the tensor contiguous first",
                           compact, axis, MX_SHAPE_TEXT(shape), strides[axis]);
    }
    return MX_OK;
}

static void delete_imported(void *owner) {
    DLManagedTensor *tensor = owner;
    if (tensor->deleter) tensor->deleter(tensor);
}

mx_status mx_ndarray_from_dlpack(DLManagedTensor *tensor, mx_ndarray **out) {
    const DLTensor *t = &tensor->dl_tensor;
    const DLDeviceType device = t->device.device_type;
    if (device != kDLCPU && device != kDLCUDAHost && device != kDLCUDA)
        return mx_fail(MX_ERR_UNSUPPORTED, "from_dlpack: expected host or CUDA memory, got device type %d", device);
    mx_shape shape;
    mx_dtype dtype;
    MX_TRY(mx_shape_make(t->shape, t->ndim, &shape));
    MX_TRY(dtype_of(t->dtype, &dtype));
    MX_TRY(check_strides(&shape, t->strides));
    const mx_context ctx = device == kDLCUDA ? (mx_context){MX_GPU, t->device.device_id} : MX_HOST;
    return mx_ndarray_wrap(t->data ? (char *)t->data + t->byte_offset : NULL, t->shape, t->ndim, dtype, ctx,
                           delete_imported, tensor, out);
}

typedef struct exported {
    DLManagedTensor tensor;
    int64_t dims[MX_MAX_RANK], strides[MX_MAX_RANK];
} exported;

static void delete_exported(DLManagedTensor *tensor) {
    mx_storage_release(tensor->manager_ctx);
    mx_free(tensor);
}

mx_status mx_ndarray_to_dlpack(mx_ndarray *array, DLManagedTensor **out) {
    void *data;
    MX_TRY(mx_ndarray_data(array, &data));
    exported *e = mx_alloc(sizeof *e);
    if (!e) return MX_ERR_MEMORY;
    const mx_shape *shape = &array->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        e->dims[axis] = shape->dims[axis];
        e->strides[axis] = mx_shape_span(shape, axis + 1, shape->rank);
    }
    const DLDevice place = array->ctx.type == MX_GPU ? (DLDevice){kDLCUDA, array->ctx.id} : (DLDevice){kDLCPU, 0};
    e->tensor = (DLManagedTensor){{data, place, shape->rank, dlpack_type(array->dtype), e->dims, e->strides, 0},
                                  mx_storage_retain(array->storage),
                                  delete_exported};
    *out = &e->tensor;
    return MX_OK;
}
