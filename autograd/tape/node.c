#include "autograd/tape/node.h"

#include <string.h>

#include "ops/core/dynamic.h"
#include "ops/core/registry.h"

const mx_op mx_op_vmap_argument = {.name = "vmap"};

static _Atomic uint64_t next_serial;

/* Inputs whose last reference this was join the `to_free` list: a long tape must not become a deep recursion. */
static void release_inputs(mx_tape_node *node, mx_tape_node **to_free) {
    if (node->function) node->function->release(node->function);
    node->function = NULL;
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        mx_ndarray *array = &node->saved[i].array;
        mx_tape_node *input = i < node->num_in ? mx_tape_node_of(array) : NULL;
        mx_storage_release(array->storage);
        array->storage = NULL;
        array->history = NULL;
        if (!input || !mx_drop_reference(&input->history.references)) continue;
        input->next_doomed = *to_free;
        *to_free = input;
    }
}

static void destroy_all(mx_tape_node *to_free) {
    while (to_free) {
        mx_tape_node *node = to_free;
        to_free = node->next_doomed;
        release_inputs(node, &to_free);
        for (int i = 0; i < node->num_out; i++) mx_ndarray_release(node->saved[node->num_in + i].batch);
        mx_ndarray_release(node->grad);
        mx_ndarray_release(node->reducer);
        mx_op_release(node->op);
        mx_free(node);
    }
}

static void destroy(mx_history *history) { destroy_all((mx_tape_node *)history); }

void mx_tape_node_free(mx_tape_node *node) {
    mx_tape_node *to_free = NULL;
    node->is_freed = true;
    release_inputs(node, &to_free);
    destroy_all(to_free);
}

mx_tape_node *mx_tape_node_new(const mx_op *op, const void *attrs, int num_in, int num_out) {
    const size_t saved_bytes = ((size_t)num_in + (size_t)num_out) * sizeof(mx_saved),
                 attrs_size = op ? op->attrs_size : 0;
    mx_tape_node *node = mx_alloc(sizeof *node + saved_bytes + attrs_size);
    if (!node) return NULL;
    *node = (mx_tape_node){
        .history = {.references = 1, .destroy = destroy}, .op = mx_op_retain(op), .num_in = num_in, .num_out = num_out};
    node->serial = atomic_fetch_add_explicit(&next_serial, 1, memory_order_relaxed);
    memset(node->saved, 0, saved_bytes);
    if (attrs_size) node->attrs = memcpy((char *)node->saved + saved_bytes, attrs, attrs_size);
    return node;
}

static void save(mx_saved *saved, const mx_ndarray *array, bool keeps_data) {
    saved->array = (mx_ndarray){.references = 1, .dtype = array->dtype, .ctx = array->ctx, .shape = array->shape};
    if (!keeps_data) return;
    saved->array.storage = mx_storage_retain(array->storage);
    saved->array.offset = array->offset;
    saved->version = mx_array_stamp(array);
}

void mx_tape_link_input(mx_tape_node *node, int position, const mx_ndarray *array, bool keeps_data) {
    mx_saved *saved = &node->saved[position];
    save(saved, array, keeps_data);
    if (mx_tape_tracks(array)) saved->array.history = mx_history_retain(array->history);
    saved->array.history_output = array->history_output;
}

void mx_tape_link_output(mx_tape_node *node, int position, mx_ndarray *array, bool keeps_data) {
    mx_saved *saved = &node->saved[node->num_in + position];
    save(saved, array, keeps_data);
    saved->array.history = &node->history;
    saved->array.history_output = position;
    mx_array_set_history(array, mx_history_retain(&node->history), position);
}

mx_status mx_tape_infer_declined(mx_tape_node *node) {
    const int n = node->num_in, count = n + node->num_out;
    mx_shape *shapes = mx_alloc_zeroed((size_t)count, sizeof(mx_shape) + sizeof(mx_dtype));
    if (!shapes) return MX_ERR_MEMORY;
    mx_dtype *dtypes = (mx_dtype *)(shapes + count);
    for (int i = 0; i < count; i++) {
        const mx_ndarray *array = &node->saved[i].array;
        shapes[i] = array->ctx.type ? array->shape : MX_UNKNOWN_SHAPE;
        dtypes[i] = array->ctx.type ? array->dtype : MX_DTYPE_UNKNOWN;
    }
    mx_status status = mx_op_infer_shape(&(mx_shapes){node->op, node->attrs, n, node->num_out, shapes, shapes + n});
    if (status == MX_OK)
        status = mx_op_infer_dtype(&(mx_types){node->op, node->attrs, n, node->num_out, dtypes, dtypes + n});
    for (int i = n; i < count && status == MX_OK; i++)
        if (!node->saved[i].array.ctx.type)
            node->saved[i].array =
                (mx_ndarray){.references = 1, .dtype = dtypes[i], .ctx = node->saved[0].array.ctx, .shape = shapes[i]};
    mx_free(shapes);
    return status;
}
