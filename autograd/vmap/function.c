/* Tape nodes whose gradient is code, under a vmap whose caller is recording.
 *
 * The code is written for one member. So the node for the batches opens the vmap again, runs the code on members, and
 * sums the gradients of the inputs that they shared. It has to hold the original node, which therefore cannot hold it:
 * the members' history is a third node, which runs the code as it is. */
#include "autograd/vmap/members.h"
#include "ops/core/like.h"

typedef struct delegate {
    mx_tape_function function;
    mx_tape_node *original; /* Owned. */
    const mx_tape_node *node;
    bool is_for_batches;
    mx_vmap vmap;
    bool is_batched[]; /* For each input. */
} delegate;

static mx_status run_original(const delegate *d, bool record, mx_ndarray **dy, mx_ndarray **dx) {
    mx_tape_function *function = d->original->function;
    return record ? function->record_backward(function, d->original, dy, dx) : function->backward(function, dy, dx);
}

static mx_status gather_gradient(const delegate *d, const mx_vmap *vmap, int input, mx_ndarray *member,
                                 mx_ndarray **dx) {
    const mx_shape *shape = &d->node->saved[input].array.shape;
    if (d->is_batched[input]) return mx_vmap_leave(vmap, member, shape, dx);
    const int64_t count = mx_shape_size(shape);
    mx_ndarray *rows, like = {.references = 1, .dtype = member->dtype, .ctx = member->ctx, .shape = MX_SHAPE(count)};
    MX_TRY(mx_vmap_leave(vmap, member, &MX_SHAPE(vmap->size, count), &rows));
    const mx_status status = mx_apply(&mx_op_sum_like, NULL, (mx_ndarray *[]){rows, &like}, 2, vmap->records, dx);
    mx_ndarray_release(rows);
    return status == MX_OK ? mx_reshape_owned(dx, shape, vmap->records) : status;
}

/* `members` is zeroed room for the gradients of the inputs and then of the outputs. */
static mx_status run_for_members(const delegate *d, bool record, mx_ndarray **dy, mx_ndarray **dx,
                                 mx_ndarray **members) {
    const int n = d->original->num_in;
    mx_vmap vmap = d->vmap;
    vmap.records = record;
    for (int i = 0; i < d->original->num_out; i++)
        if (dy[i]) MX_TRY(mx_vmap_enter(&vmap, dy[i], &d->original->saved[n + i].array.shape, &members[n + i]));
    mx_vmap_open(&vmap);
    const mx_status status = run_original(d, record, members + n, members);
    mx_vmap_close(&vmap);
    MX_TRY(status);
    for (int i = 0; i < n; i++)
        if (members[i]) MX_TRY(gather_gradient(d, &vmap, i, members[i], &dx[i]));
    return MX_OK;
}

static mx_status run(const delegate *d, bool record, mx_ndarray **dy, mx_ndarray **dx) {
    if (!d->is_for_batches) return run_original(d, record, dy, dx);
    const int count = d->original->num_in + d->original->num_out;
    mx_ndarray **members = mx_alloc_zeroed((size_t)count, sizeof(mx_ndarray *));
    if (!members) return MX_ERR_MEMORY;
    const mx_status status = run_for_members(d, record, dy, dx, members);
    for (int i = 0; i < count; i++) mx_ndarray_release(members[i]);
    mx_free(members);
    return status;
}

static mx_status backward(mx_tape_function *self, mx_ndarray **dy, mx_ndarray **dx) {
    return run((delegate *)self, false, dy, dx);
}

static mx_status record_backward(mx_tape_function *self, const mx_tape_node *node, mx_ndarray **dy, mx_ndarray **dx) {
    return run((delegate *)self, true, dy, dx);
}

static void release(mx_tape_function *self) {
    mx_history_release(&((delegate *)self)->original->history);
    mx_free(self);
}

/* Makes a node like `original` the history of `out`, which then owns it. */
static mx_status link_delegate(mx_tape_node *original, mx_ndarray *const *in, mx_ndarray *const *out,
                               mx_tape_node **made) {
    mx_tape_node *node = *made = mx_tape_node_new(original->op, NULL, original->num_in, original->num_out);
    if (!node) return MX_ERR_MEMORY;
    if (original->function) {
        delegate *d = mx_alloc_zeroed(1, sizeof *d + (size_t)node->num_in);
        if (!d) {
            mx_history_release(&node->history);
            return MX_ERR_MEMORY;
        }
        *d = (delegate){{backward, release, record_backward}, original, .node = node};
        mx_history_retain(&original->history);
        node->function = &d->function;
    }
    for (int i = 0; i < node->num_in; i++) {
        if (in[i]) mx_tape_link_input(node, i, in[i], false);
        node->carries_grad |= in[i] && mx_tape_needs_grad(in[i]);
    }
    for (int i = 0; i < node->num_out; i++)
        if (out[i]) mx_tape_link_output(node, i, out[i], false);
    mx_history_release(&node->history);
    return MX_OK;
}

/* What the node for the batches has in place of an input: only its type and history matter. */
static mx_status batch_input(const mx_vmap *vmap, mx_ndarray *array, mx_ndarray **out) {
    if (mx_vmap_has_member(vmap, array)) return mx_batch_of(vmap, array, true, out);
    const mx_ndarray *past = array->storage ? NULL : mx_batch_history(vmap, array);
    *out = mx_ndarray_retain(past ? (mx_ndarray *)past : array);
    return MX_OK;
}

/* Has a view that the caller owns stand for the members of `batch`. */
static mx_status rebind(const mx_vmap *vmap, mx_ndarray *view, mx_ndarray *batch) {
    mx_ndarray *member;
    MX_TRY(mx_member_of(vmap, batch, &view->shape, &member));
    mx_storage *former = view->storage;
    view->storage = member->storage;
    view->offset = 0;
    member->storage = former;
    mx_ndarray_release(member);
    return MX_OK;
}

/* `batches` is zeroed room for the inputs and then the outputs. */
static mx_status record_batches(const mx_vmap *vmap, mx_tape_node *original, mx_ndarray *const *in,
                                mx_ndarray *const *out, mx_ndarray **batches) {
    const int n = original->num_in;
    mx_tape_node *for_batches, *for_members;
    for (int i = 0; i < n; i++)
        if (in[i]) MX_TRY(batch_input(vmap, in[i], &batches[i]));
    for (int i = 0; i < original->num_out; i++)
        if (out[i]) MX_TRY(mx_batch_of(vmap, out[i], false, &batches[n + i]));
    MX_TRY(link_delegate(original, batches, batches + n, &for_batches));
    delegate *d = (delegate *)for_batches->function;
    if (d) {
        d->is_for_batches = true;
        d->vmap = *vmap;
        for (int i = 0; i < n; i++) d->is_batched[i] = mx_vmap_has_member(vmap, in[i]);
    }
    MX_TRY(mx_vmap_record_node(for_batches, batches, batches + n));
    MX_TRY(link_delegate(original, in, out, &for_members));
    for (int i = 0; i < original->num_out; i++) {
        if (!out[i]) continue;
        MX_TRY(rebind(vmap, out[i], batches[n + i]));
        MX_TRY(mx_note_batch_history(vmap, for_members, i, batches[n + i]));
    }
    return MX_OK;
}

static mx_status record_in(const mx_vmap *vmap, mx_tape_node *node, mx_ndarray *const *in, mx_ndarray *const *out) {
    const int n = node->num_in, count = n + node->num_out;
    bool has_member = false, has_output = false;
    for (int i = 0; i < count; i++) {
        has_member |= mx_vmap_has_member(vmap, i < n ? in[i] : out[i - n]);
        has_output |= i >= n && out[i - n];
    }
    if (!has_member) return mx_vmap_record_node(node, in, out);
    if (!vmap->records || !has_output) return MX_OK;
    mx_ndarray **batches = mx_alloc_zeroed((size_t)count, sizeof(mx_ndarray *));
    if (!batches) return MX_ERR_MEMORY;
    mx_history_retain(&node->history);
    const mx_status status = record_batches(vmap, node, in, out, batches);
    mx_history_release(&node->history);
    for (int i = 0; i < count; i++) mx_ndarray_release(batches[i]);
    mx_free(batches);
    return status;
}

mx_status mx_vmap_record_node(mx_tape_node *node, mx_ndarray *const *in, mx_ndarray *const *out) {
    mx_vmap *vmap = (mx_vmap *)mx_current_batcher();
    if (!vmap) return MX_OK;
    mx_swap_batcher(vmap->outer);
    const mx_status status = record_in(vmap, node, in, out);
    mx_swap_batcher(&vmap->batcher);
    return status;
}
