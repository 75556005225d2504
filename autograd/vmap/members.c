#include "autograd/vmap/members.h"

#include "ops/core/like.h"
#include "ops/core/registry.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/slice.h"

extern const mx_op mx_op_broadcast_like;

mx_status mx_apply(const mx_op *op, const void *attrs, mx_ndarray *const *in, int num_in, bool record,
                   mx_ndarray **out) {
    mx_attrs defaults;
    if (!attrs) mx_op_default_attrs(op, &defaults);
    return mx_tape_invoke(&(mx_invocation){op, attrs ? attrs : &defaults, num_in, 1, in, out, .ctx = in[0]->ctx},
                          record);
}

/* A call of (data, like). */
static mx_status apply_like(const mx_op *op, mx_ndarray *data, const mx_shape *shape, bool record, mx_ndarray **out) {
    mx_ndarray like = {.references = 1, .dtype = data->dtype, .ctx = data->ctx, .shape = *shape};
    *out = NULL;
    return mx_apply(op, NULL, (mx_ndarray *[]){data, &like}, 2, record, out);
}

mx_status mx_reshape_owned(mx_ndarray **array, const mx_shape *shape, bool record) {
    mx_ndarray *from = *array;
    if (mx_shape_equal(&from->shape, shape)) return MX_OK;
    *array = NULL;
    const bool needs_call = (record && mx_tape_tracks(from)) || mx_array_is_sparse(from);
    const mx_status status =
        needs_call ? apply_like(&mx_op_reshape_like, from, shape, record, array) : mx_array_view(from, 0, shape, array);
    mx_ndarray_release(from);
    return status;
}

const mx_ndarray *mx_batch_history(const mx_vmap *vmap, const mx_ndarray *member) {
    const mx_tape_node *node = mx_tape_node_of(member);
    const mx_saved *saved = node ? &node->saved[node->num_in + member->history_output] : NULL;
    return saved && saved->vmap == vmap->id ? saved->batch : NULL;
}

mx_status mx_note_batch_history(const mx_vmap *vmap, mx_tape_node *node, int output, const mx_ndarray *batch) {
    mx_saved *saved = &node->saved[node->num_in + output];
    if (!mx_tape_tracks(batch)) return MX_OK;
    MX_TRY(mx_array_over(NULL, 0, &batch->shape, batch->dtype, batch->ctx, &saved->batch));
    mx_array_set_history(saved->batch, mx_history_retain(batch->history), batch->history_output);
    saved->vmap = vmap->id;
    return MX_OK;
}

/* A storage's batch as a matrix with a row for each member, and the columns of that which a view takes. */
static mx_status view_rows(const mx_vmap *vmap, const mx_ndarray *member, mx_ndarray **rows) {
    const int64_t width = (int64_t)(member->storage->bytes / mx_dtype_size(member->dtype));
    return mx_array_view(member->storage->batch, 0, &MX_SHAPE(vmap->size, width), rows);
}

static mx_slice_attrs columns_of(const mx_ndarray *member) {
    const int64_t first = (int64_t)(member->offset / mx_dtype_size(member->dtype));
    return (mx_slice_attrs){.begin = {2, {0, first}}, .end = {2, {MX_NONE, first + mx_ndarray_size(member)}}};
}

static mx_status elements_of(const mx_vmap *vmap, const mx_ndarray *member, mx_ndarray **out) {
    mx_ndarray *batch = member->storage->batch, *rows;
    if (mx_member_is_whole(member)) return mx_array_view(batch, 0, &batch->shape, out);
    MX_TRY(view_rows(vmap, member, &rows));
    const mx_slice_attrs columns = columns_of(member);
    const mx_status status = mx_apply(&mx_op_slice, &columns, &rows, 1, false, out);
    mx_ndarray_release(rows);
    return status;
}

/* Always a copy, even for a batch of one. */
static mx_status repeat(const mx_vmap *vmap, mx_ndarray *array, bool record, mx_ndarray **out) {
    const int64_t count = mx_ndarray_size(array);
    mx_ndarray *row = mx_ndarray_retain(array);
    MX_TRY(mx_reshape_owned(&row, &MX_SHAPE(1, count), record));
    const mx_status status = apply_like(&mx_op_broadcast_like, row, &MX_SHAPE(vmap->size, count), record, out);
    mx_ndarray_release(row);
    return status;
}

mx_status mx_batch_of(const mx_vmap *vmap, mx_ndarray *array, bool record, mx_ndarray **out) {
    *out = NULL;
    if (!mx_vmap_has_member(vmap, array)) return repeat(vmap, array, record, out);
    MX_TRY(elements_of(vmap, array, out));
    const mx_ndarray *past = record ? mx_batch_history(vmap, array) : NULL;
    if (!past) return MX_OK;
    MX_TRY(mx_reshape_owned(out, &past->shape, false));
    mx_array_set_history(*out, mx_history_retain(past->history), past->history_output);
    return MX_OK;
}

mx_status mx_member_of(const mx_vmap *vmap, mx_ndarray *batch, const mx_shape *shape, mx_ndarray **out) {
    mx_ndarray *elements;
    MX_TRY(mx_array_view(batch, 0, &batch->shape, &elements));
    const mx_status status = mx_array_stand_in(shape, batch->dtype, batch->ctx, MX_PLAIN, out);
    if (status != MX_OK) {
        mx_ndarray_release(elements);
        return status;
    }
    (*out)->storage->batch = elements;
    (*out)->storage->vmap = vmap->id;
    return MX_OK;
}

mx_status mx_make_member(const mx_vmap *vmap, mx_ndarray *array) {
    mx_storage *storage = array->storage;
    if (mx_vmap_has_member(vmap, array)) return MX_OK;
    if (storage->made_in < vmap->scope)
        return mx_fail(MX_ERR_STATE,
                       "under vmap, each item would write its own values into one array of shape %s, which was made "
                       "outside the mapped function",
                       MX_SHAPE_TEXT(&array->shape));
    MX_TRY(mx_array_check_dense(array));
    const mx_shape flat = MX_SHAPE((int64_t)(storage->bytes / mx_dtype_size(array->dtype)));
    mx_ndarray *whole, *batch;
    MX_TRY(
        mx_array_over(storage, 0, mx_member_is_whole(array) ? &array->shape : &flat, array->dtype, array->ctx, &whole));
    const mx_status status = repeat(vmap, whole, false, &batch);
    mx_ndarray_release(whole);
    MX_TRY(status);
    mx_ndarray_release(storage->batch); /* That of an outer vmap. */
    storage->batch = batch;
    storage->vmap = vmap->id;
    return MX_OK;
}

static mx_status store_whole(mx_ndarray *target, mx_ndarray **value, mx_req req) {
    MX_TRY(mx_reshape_owned(value, &target->shape, false));
    return mx_op_invoke(&(mx_invocation){&mx_op_copy, NULL, 1, 1, value, &target, &req, .ctx = target->ctx});
}

static mx_status store_columns(const mx_vmap *vmap, const mx_ndarray *member, mx_ndarray **value, mx_req req) {
    mx_ndarray *rows = NULL, *sum = NULL;
    const mx_slice_attrs columns = columns_of(member);
    mx_status status = mx_reshape_owned(value, &MX_SHAPE(vmap->size, mx_ndarray_size(member)), false);
    if (status == MX_OK && req == MX_REQ_ADD) status = elements_of(vmap, member, &sum);
    if (status == MX_OK && sum) status = store_whole(sum, value, req);
    if (status == MX_OK) status = view_rows(vmap, member, &rows);
    if (status == MX_OK)
        status = mx_apply(&mx_op_slice_assign, &columns, (mx_ndarray *[]){rows, sum ? sum : *value}, 2, false, &rows);
    mx_ndarray_release(rows);
    mx_ndarray_release(sum);
    return status;
}

mx_status mx_member_store(const mx_vmap *vmap, mx_ndarray *member, mx_ndarray *batch, mx_req req) {
    mx_ndarray *value = mx_ndarray_retain(batch);
    const mx_status status = mx_member_is_whole(member) ? store_whole(member->storage->batch, &value, req)
                                                        : store_columns(vmap, member, &value, req);
    mx_ndarray_release(value);
    return status;
}
