#include "ndarray/core/storage.h"

#include <string.h>

#include "mx/ndarray.h"
#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

enum { SMALL_BYTES = 256 };

_Thread_local uint64_t mx_storage_scope;

static mx_storage *new_storage(size_t bytes, size_t small_bytes) {
    mx_storage *storage = mx_alloc(sizeof *storage + small_bytes);
    if (storage)
        *storage = (mx_storage){.references = 1, .data = storage->small, .bytes = bytes, .made_in = mx_storage_scope};
    return storage;
}

static bool is_small(mx_context ctx, size_t bytes) { return ctx.type == MX_CPU && ctx.id >= 0 && bytes <= SMALL_BYTES; }

mx_status mx_storage_create(mx_context ctx, size_t bytes, mx_storage **out) {
    const bool small = is_small(ctx, bytes);
    mx_storage *storage = new_storage(bytes, small ? bytes : 0);
    if (!storage) return MX_ERR_MEMORY;
    const mx_status status = small ? mx_memory_charge(bytes) : mx_pool_acquire(ctx, bytes, &storage->block);
    if (status != MX_OK) {
        mx_free(storage);
        return status;
    }
    if (!small) storage->data = storage->block->data;
    *out = storage;
    return MX_OK;
}

mx_status mx_storage_create_stand_in(mx_context ctx, size_t bytes, mx_storage **out) {
    mx_storage *storage = new_storage(bytes, is_small(ctx, bytes) ? bytes : 0);
    if (!storage) return MX_ERR_MEMORY;
    storage->data = NULL;
    *out = storage;
    return MX_OK;
}

void mx_storage_move(mx_storage *stand_in, mx_storage *from) {
    const bool is_inline = !from->block && !from->release;
    stand_in->data = is_inline ? memcpy(stand_in->small, from->data, from->bytes) : from->data;
    stand_in->layout = from->layout;
    stand_in->bytes = from->bytes;
    stand_in->block = from->block;
    stand_in->release = from->release;
    stand_in->owner = from->owner;
    from->data = NULL;
    from->block = NULL;
    from->release = NULL;
}

mx_status mx_storage_borrow(void *data, size_t bytes, void (*release)(void *), void *owner, mx_storage **out) {
    mx_storage *storage = new_storage(bytes, 0);
    if (!storage) return MX_ERR_MEMORY;
    storage->data = data;
    storage->release = release;
    storage->owner = owner;
    *out = storage;
    return MX_OK;
}

void mx_storage_release(mx_storage *storage) {
    if (!storage || !mx_drop_reference(&storage->references)) return;
    if (storage->batch) mx_ndarray_release(storage->batch);
    if (storage->release)
        storage->release(storage->owner);
    else if (storage->block)
        mx_pool_release(storage->block);
    else if (storage->data)
        mx_memory_refund(storage->bytes);
    mx_free(storage);
}
