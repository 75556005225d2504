#include "autograd/vmap/call.h"

static _Atomic uint64_t last_scope;

mx_vmap mx_vmap_make(int64_t size, bool records) {
    return (mx_vmap){{mx_vmap_invoke}, size, records, .id = ++last_scope};
}

void mx_vmap_open(mx_vmap *vmap) {
    vmap->outer = mx_swap_batcher(&vmap->batcher);
    vmap->outer_scope = mx_storage_scope;
    vmap->scope = mx_storage_scope = ++last_scope;
}

void mx_vmap_close(mx_vmap *vmap) {
    mx_swap_batcher(vmap->outer);
    mx_storage_scope = vmap->outer_scope;
}

mx_status mx_vmap_check_open(const mx_ndarray *member) {
    for (const mx_vmap *vmap = (mx_vmap *)mx_current_batcher(); vmap; vmap = (mx_vmap *)vmap->outer)
        if (mx_vmap_has_member(vmap, member)) return MX_OK;
    return mx_fail(MX_ERR_STATE,
                   "this array of shape %s stands for one item of a vmap, and cannot be used outside its function; "
                   "return it from there",
                   MX_SHAPE_TEXT(&member->shape));
}

/* So that calls on the member are recorded. */
static mx_status link_argument(const mx_vmap *vmap, const mx_ndarray *batch, mx_ndarray *member) {
    mx_tape_node *node = mx_tape_node_new(&mx_op_vmap_argument, NULL, 0, 1);
    if (!node) return MX_ERR_MEMORY;
    node->carries_grad = mx_tape_needs_grad(batch);
    mx_tape_link_output(node, 0, member, false);
    mx_history_release(&node->history);
    return mx_note_batch_history(vmap, node, 0, batch);
}

mx_status mx_vmap_enter(const mx_vmap *vmap, mx_ndarray *batch, const mx_shape *shape, mx_ndarray **out) {
    mx_ndarray *member;
    MX_TRY(mx_array_check_dense(batch));
    MX_TRY(mx_member_of(vmap, batch, shape, &member));
    member->is_view = true;
    const mx_status status = vmap->records && mx_tape_tracks(batch) ? link_argument(vmap, batch, member) : MX_OK;
    if (status == MX_OK)
        *out = member;
    else
        mx_ndarray_release(member);
    return status;
}

mx_status mx_vmap_leave(const mx_vmap *vmap, mx_ndarray *array, const mx_shape *shape, mx_ndarray **out) {
    MX_TRY(mx_batch_of(vmap, array, vmap->records, out));
    return mx_reshape_owned(out, shape, vmap->records);
}
