#include "ops/core/slabs.h"

enum {
    STAGED_BYTES = 1 << 20, /* For each slab: enough to share among threads, and within their caches. */
    WHOLE_VECTORS = 64      /* Items. */
};

static bool is_cut(const mx_step *step, int operand) {
    return operand >= step->call.num_in || !mx_mask_has(step->call.op->whole_inputs, operand);
}

/* Channels-last storage keeps only axis 0 in its place. That does not matter if the items are single elements, which
 * every operand stores in one order. */
static int axes_in_stored_order(const mx_step *step, int axes) {
    const int count = step->call.num_in + step->call.num_out;
    int channels_last = 0;
    for (int i = 0; i < count; i++) channels_last += step->operands[i].tensor.layout == MX_CHANNELS_LAST;
    return channels_last == 0 || (channels_last == count && axes == 4) ? axes : (int)mx_min(axes, 1);
}

/* A slab must not overwrite what a later one reads, nor stage a whole input over again. */
static bool can_be_cut(const mx_step *step) {
    const mx_call *call = &step->call;
    if (call->ctx.type != MX_CPU || call->num_in + call->num_out > MX_SLAB_OPERANDS) return false;
    for (int i = 0; i < call->num_in + call->num_out; i++)
        if (i < call->num_in ? !is_cut(step, i) && step->operands[i].is_staged : step->operands[i].overlaps)
            return false;
    return true;
}

mx_slabs mx_slabs_for(const mx_step *step) {
    const mx_call *call = &step->call;
    const int64_t staged = (int64_t)step->kernel_workspace_at;
    if (staged <= STAGED_BYTES || !step->has_work || !call->op->independent_axes || !can_be_cut(step))
        return (mx_slabs){0};
    const int axes = axes_in_stored_order(step, call->op->independent_axes(call));
    const int64_t items = mx_shape_span(&call->out[0].shape, 0, axes);
    const int64_t size = mx_max(1, STAGED_BYTES / mx_ceil_div(staged, items));
    return (mx_slabs){axes, items, size < WHOLE_VECTORS ? size : size - size % WHOLE_VECTORS};
}

/* The items go on axis 0 and the other leading axes get length 1, so that attributes name the same axes as before. */
static void cut(mx_tensor *tensor, const mx_slabs *slabs, int64_t first) {
    const size_t item_bytes = mx_tensor_bytes(tensor) / (size_t)slabs->items;
    if (tensor->data) tensor->data = (char *)tensor->data + first * item_bytes;
    tensor->shape.dims[0] = mx_min(slabs->size, slabs->items - first);
    for (int axis = 1; axis < slabs->axes; axis++) tensor->shape.dims[axis] = 1;
}

void mx_slab_take(mx_slab *slab, const mx_step *step, int64_t first) {
    slab->step = (mx_step){.call = step->call, .operands = slab->operands};
    slab->step.call.in = slab->tensors;
    for (int i = 0; i < step->call.num_in + step->call.num_out; i++) {
        slab->operands[i] = step->operands[i];
        slab->operands[i].picks_layout = false;
        if (is_cut(step, i)) cut(&slab->operands[i].tensor, &step->slabs, first);
    }
}
