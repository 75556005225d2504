#include "ndarray/core/array.h"

#include <inttypes.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"
#include "ndarray/core/mapping.h"
#include "ndarray/core/sparse.h"

mx_status mx_array_over(mx_storage *storage, size_t offset, const mx_shape *shape, mx_dtype dtype, mx_context ctx,
                        mx_ndarray **out) {
    mx_ndarray *array = mx_alloc(sizeof *array);
    if (!array) return MX_ERR_MEMORY;
    *array = (mx_ndarray){.references = 1,
                          .dtype = dtype,
                          .ctx = ctx,
                          .shape = *shape,
                          .storage = mx_storage_retain(storage),
                          .offset = offset};
    *out = array;
    return MX_OK;
}

mx_status mx_array_new(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    mx_ndarray *array;
    MX_TRY(mx_array_over(NULL, 0, shape, dtype, ctx, &array));
    const mx_status status = mx_storage_create(ctx, mx_array_bytes(array), &array->storage);
    if (status == MX_OK)
        *out = array;
    else
        mx_free(array);
    return status;
}

mx_status mx_array_stand_in(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout stype, mx_ndarray **out) {
    mx_ndarray *array;
    if (stype != MX_PLAIN) MX_TRY(mx_stype_check(stype, shape, ctx));
    MX_TRY(mx_array_over(NULL, 0, shape, dtype, ctx, &array));
    const mx_status status = mx_storage_create_stand_in(ctx, mx_array_bytes(array), &array->storage);
    if (status != MX_OK) {
        mx_free(array);
        return status;
    }
    array->storage->layout = stype;
    *out = array;
    return MX_OK;
}

mx_status mx_array_zeros(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    mx_ndarray *array;
    MX_TRY(mx_array_new(shape, dtype, ctx, &array));
    const mx_status status = mx_array_fill(array, 0);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}

static mx_status check_dtype(mx_dtype dtype) {
    return mx_dtype_is_valid(dtype) ? MX_OK : mx_fail(MX_ERR_DTYPE, "there is no dtype with the code %d", (int)dtype);
}

mx_status mx_ndarray_create(const int64_t *dims, int rank, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    mx_shape shape;
    MX_TRY(mx_shape_make(dims, rank, &shape));
    MX_TRY(check_dtype(dtype));
    return mx_array_new(&shape, dtype, ctx, out);
}

mx_ndarray *mx_ndarray_retain(mx_ndarray *array) {
    if (array) atomic_fetch_add_explicit(&array->references, 1, memory_order_relaxed);
    return array;
}

void mx_ndarray_release(mx_ndarray *array) {
    if (!array || !mx_drop_reference(&array->references)) return;
    mx_storage_release(array->storage);
    mx_array_set_history(array, NULL, 0);
    mx_free(array);
}

int mx_ndarray_rank(const mx_ndarray *array) { return array->shape.rank; }
const int64_t *mx_ndarray_dims(const mx_ndarray *array) { return array->shape.dims; }
int64_t mx_ndarray_size(const mx_ndarray *array) { return mx_shape_size(&array->shape); }
mx_dtype mx_ndarray_dtype(const mx_ndarray *array) { return array->dtype; }
mx_context mx_ndarray_context(const mx_ndarray *array) { return array->ctx; }

mx_status mx_array_check_real(const mx_ndarray *array) {
    if (mx_array_is_batched(array))
        return mx_fail(MX_ERR_STATE,
                       "this array of shape %s has other values for each item of a vmap, so they cannot be read; "
                       "compute with arrays, and choose with `where`",
                       MX_SHAPE_TEXT(&array->shape));
    if (!mx_array_is_stand_in(array)) return MX_OK;
    return mx_fail(MX_ERR_STATE,
                   "this array of shape %s has no values: it was made by a compiled call that failed, or while a "
                   "block was traced for export or a summary",
                   MX_SHAPE_TEXT(&array->shape));
}

mx_status mx_array_check_writable(const mx_ndarray *array) {
    const mx_storage *storage = array ? array->storage : NULL;
    if (storage && storage->is_selection)
        return mx_fail(MX_ERR_STATE,
                       "this array of shape %s holds elements copied from another, which a write would not reach; "
                       "assign to that one with one bracket, as in m[{i, j}] = v, or write to a copy()",
                       MX_SHAPE_TEXT(&array->shape));
    if (storage && storage->is_frozen)
        return mx_fail(MX_ERR_STATE, "this array of shape %s is read-only; write to a copy",
                       MX_SHAPE_TEXT(&array->shape));
    return storage && mx_storage_is_mapped(storage) ? mx_storage_copy_on_write(storage) : MX_OK;
}

mx_status mx_array_check_dense(const mx_ndarray *array) {
    if (!mx_array_is_sparse(array)) return MX_OK;
    return mx_fail(MX_ERR_UNSUPPORTED, "expected a dense array, got a %s one of shape %s; convert it with tostype",
                   mx_stype_name(array->storage->layout), MX_SHAPE_TEXT(&array->shape));
}

/* Between two contexts, the host does the rearranging and converting. */
static mx_status transfer(const mx_tensor *to, mx_context to_ctx, const mx_tensor *from, mx_context from_ctx) {
    if (to_ctx.type == MX_CPU && from_ctx.type == MX_CPU) return mx_sparse_assign(to, from);
    if (mx_context_equal(to_ctx, from_ctx)) return mx_device_assign(to_ctx, to, from);
    if (to->dtype == from->dtype && to->layout == from->layout)
        return mx_device_copy(to->data, to_ctx, from->data, from_ctx, mx_tensor_bytes(to));
    mx_tensor on_host = from_ctx.type == MX_CPU ? *to : *from;
    mx_block *block;
    MX_TRY(mx_pool_acquire(MX_HOST, mx_tensor_bytes(&on_host), &block));
    on_host.data = block->data;
    mx_status status = transfer(&on_host, MX_HOST, from, from_ctx);
    if (status == MX_OK) status = transfer(to, to_ctx, &on_host, MX_HOST);
    mx_pool_release(block);
    return status;
}

/* For a source that the destination overlaps. */
static mx_status transfer_through_copy(const mx_tensor *to, mx_context to_ctx, const mx_tensor *from,
                                       mx_context from_ctx) {
    mx_tensor copy = *to;
    mx_block *block;
    MX_TRY(mx_pool_acquire(to_ctx, mx_tensor_bytes(to), &block));
    copy.data = block->data;
    mx_status status = transfer(&copy, to_ctx, from, from_ctx);
    if (status == MX_OK) status = transfer(to, to_ctx, &copy, to_ctx);
    mx_pool_release(block);
    return status;
}

mx_status mx_array_make_plain(mx_ndarray *array) {
    if (!array->storage || array->storage->layout == MX_PLAIN) return MX_OK;
    MX_TRY(mx_array_check_dense(array));
    const mx_tensor stored = mx_array_tensor(array);
    mx_tensor plain = stored;
    plain.layout = MX_PLAIN;
    MX_TRY(transfer_through_copy(&plain, array->ctx, &stored, array->ctx));
    array->storage->layout = MX_PLAIN;
    return MX_OK;
}

mx_status mx_array_view(mx_ndarray *array, int64_t first, const mx_shape *shape, mx_ndarray **out) {
    if (first < 0 || mx_shape_size(shape) > mx_ndarray_size(array) - first)
        return mx_fail(MX_ERR_SHAPE, "a view of shape %s from element %" PRId64 " does not fit in shape %s",
                       MX_SHAPE_TEXT(shape), first, MX_SHAPE_TEXT(&array->shape));
    if (!mx_shape_equal(shape, &array->shape)) {
        MX_TRY(mx_array_make_plain(array));
        if (mx_array_is_stand_in(array)) array->storage->is_reshaped = true;
    }
    const size_t offset = array->offset + (size_t)first * mx_dtype_size(array->dtype);
    MX_TRY(mx_array_over(array->storage, offset, shape, array->dtype, array->ctx, out));
    (*out)->is_view = true;
    return MX_OK;
}

mx_status mx_array_assign(mx_ndarray *to, const mx_ndarray *from) {
    if (!mx_shape_equal(&to->shape, &from->shape))
        return mx_fail(MX_ERR_SHAPE, "cannot copy shape %s into shape %s", MX_SHAPE_TEXT(&from->shape),
                       MX_SHAPE_TEXT(&to->shape));
    const mx_tensor target = mx_array_tensor(to), source = mx_array_tensor(from);
    MX_TRY(mx_array_check_writable(to));
    mx_array_touch(to);
    const bool needs_copy = !mx_array_is_sparse(to) && mx_arrays_overlap(to, from);
    return (needs_copy ? transfer_through_copy : transfer)(&target, to->ctx, &source, from->ctx);
}

mx_status mx_array_fill(mx_ndarray *array, double value) {
    const mx_tensor target = mx_array_tensor(array);
    MX_TRY(mx_array_check_writable(array));
    if (value != 0) MX_TRY(mx_array_check_dense(array));
    mx_array_touch(array);
    return mx_array_is_sparse(array) ? mx_sparse_clear(&target) : mx_device_fill(&target, array->ctx, value);
}

static mx_status check_buffer(const mx_ndarray *array, mx_dtype dtype, int64_t count) {
    if (count == mx_ndarray_size(array)) return check_dtype(dtype);
    return mx_fail(MX_ERR_SHAPE, "an array of shape %s has %" PRId64 " elements, but the buffer has %" PRId64,
                   MX_SHAPE_TEXT(&array->shape), mx_ndarray_size(array), count);
}

mx_status mx_ndarray_write(mx_ndarray *array, const void *values, mx_dtype dtype, int64_t count) {
    MX_TRY(check_buffer(array, dtype, count));
    const mx_tensor target = mx_array_tensor(array), source = {(void *)values, array->shape, dtype, MX_PLAIN};
    MX_TRY(mx_array_check_writable(array));
    mx_array_touch(array);
    return transfer(&target, array->ctx, &source, MX_HOST);
}

mx_status mx_ndarray_read(const mx_ndarray *array, void *values, mx_dtype dtype, int64_t count) {
    MX_TRY(check_buffer(array, dtype, count));
    const mx_tensor target = {values, array->shape, dtype, MX_PLAIN}, source = mx_array_tensor(array);
    return transfer(&target, MX_HOST, &source, array->ctx);
}
