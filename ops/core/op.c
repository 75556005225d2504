#include "ops/core/op.h"

int mx_any_count(const void *attrs) { return MX_ANY_COUNT; }

int mx_just_one(const void *attrs) { return 1; }

bool mx_any_channels_last(const mx_call *call) {
    for (int i = 0; i < call->num_in; i++)
        if (call->in[i].layout == MX_CHANNELS_LAST && mx_mask_has(call->op->layout_inputs, i)) return true;
    return false;
}

int mx_axes_of_first(const mx_call *call) { return call->in[0].shape.rank; }

int mx_axes_before(const mx_call *call, int64_t axis) {
    return axis == MX_NONE ? 0 : (int)(axis < 0 ? axis + call->in[0].shape.rank : axis);
}

mx_status mx_copy_kernel(const mx_call *call) { return mx_device_assign(call->ctx, &call->out[0], &call->in[0]); }

void *mx_carve(mx_carver *carver, int64_t count, size_t size) {
    const size_t too_large = (size_t)1 << 62, start = carver->used;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes >= too_large - start)
        carver->used = too_large;
    else
        carver->used += mx_align_up(bytes);
    return carver->base ? carver->base + start : NULL;
}
