#include "autograd/executor/executor.h"
#include "ndarray/base/alloc.h"
#include "ndarray/core/changes.h"

typedef struct mx_copy {
    mx_ndarray *target;
    mx_ndarray *source;                    /* A view, which is owned. */
    uint64_t source_stamp, target_version; /* As of the last assignment. */
} mx_copy;

static mx_status assign(mx_copy *copy) {
    MX_TRY(mx_array_assign(copy->target, copy->source));
    copy->source_stamp = mx_array_stamp(copy->source);
    copy->target_version = copy->target->storage->version;
    return MX_OK;
}

mx_status mx_copies_add(mx_copies *copies, mx_ndarray *target, mx_ndarray *source) {
    if (!mx_reserve(&copies->at, &copies->room, copies->count + 1, sizeof *copies->at)) return MX_ERR_MEMORY;
    mx_copy *copy = &copies->at[copies->count];
    copy->target = target;
    MX_TRY(mx_array_view(source, 0, &source->shape, &copy->source));
    copies->count++;
    return assign(copy);
}

/* A stamp cannot see into a GPU, so a volatile source there is copied each time, until the target itself is written. */
static bool is_stale(const mx_copy *copy) {
    if (!mx_array_is_as_stamped(copy->source, copy->source_stamp)) return true;
    return copy->source->ctx.type != MX_CPU && mx_array_is_volatile(copy->source) &&
           copy->target->storage->version == copy->target_version;
}

mx_status mx_copies_refresh(mx_copies *copies) {
    for (size_t i = copies->count; i-- > 0;) {
        mx_copy *copy = &copies->at[i];
        if (is_stale(copy)) MX_TRY(assign(copy));
        if (!copy->source->storage->is_frozen && !mx_array_is_private(copy->source)) continue;
        mx_ndarray_release(copy->source);
        *copy = copies->at[--copies->count];
    }
    return MX_OK;
}

void mx_copies_free(mx_copies *copies) {
    for (size_t i = 0; i < copies->count; i++) mx_ndarray_release(copies->at[i].source);
    mx_free(copies->at);
}
