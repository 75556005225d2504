#include "autograd/trace/values.h"

#include <stdio.h>

#include "ndarray/core/changes.h"
#include "ops/core/dynamic.h"
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/reshape.h"
#include "ops/shape/slice.h"

enum { NONE = -1 };

mx_status mx_trace_add_port(mx_ports *ports, mx_port port) {
    if (!mx_reserve(&ports->at, &ports->room, ports->count + 1, sizeof port)) return MX_ERR_MEMORY;
    mx_ndarray_retain(port.array);
    ports->at[ports->count++] = port;
    return MX_OK;
}

mx_status mx_trace_add_node(mx_trace *t, const mx_op *op, const void *attrs, const mx_entry *inputs, int num_inputs,
                            const mx_ndarray *like, mx_entry *entry) {
    char name[80];
    snprintf(name, sizeof name, "%s%d", op ? mx_op_kind(op)->name : "var", t->graph->num_nodes);
    t->graph->traits.ctx = like->ctx;
    const mx_tag predicts = {MX_PREDICT_TAG, "True"};
    const int num_tags = op && t->scope.is_predicting;
    mx_def *def;
    MX_TRY(mx_def_create(&(mx_def){op, attrs, name, .num_tags = num_tags, .tags = &predicts}, &def));
    const mx_status status = mx_graph_add(t->graph, def, inputs, num_inputs, entry);
    mx_def_release(def);
    MX_TRY(status);
    *mx_graph_type(t->graph, *entry) = (mx_value_type){like->shape, like->dtype, mx_array_stype(like)};
    return MX_OK;
}

static mx_status add_variable(mx_trace *t, const mx_ndarray *like, mx_port port, mx_entry *entry) {
    /* Room first, so that the ports and the graph's variables stay in step. */
    if (!mx_reserve(&t->variables.at, &t->variables.room, t->variables.count + 1, sizeof port)) return MX_ERR_MEMORY;
    MX_TRY(mx_trace_add_node(t, NULL, NULL, NULL, 0, like, entry));
    if (port.array) {
        mx_graph_type(t->graph, *entry)->layout = port.array->storage->layout;
        t->graph->nodes[entry->node].traits.is_volatile = mx_array_is_volatile(port.array);
    }
    return mx_trace_add_port(&t->variables, port);
}

/* Binds a view, which keeps the storage and leaves the array's history alone. */
static mx_status add_held_variable(mx_trace *t, mx_ndarray *array, mx_entry *entry) {
    mx_ndarray *view;
    MX_TRY(mx_array_view(array, 0, &array->shape, &view));
    const mx_status status = add_variable(t, view, (mx_port){.kind = MX_PORT_HELD, .array = view}, entry);
    mx_ndarray_release(view);
    return status;
}

static mx_trace_buffer *find_buffer(const mx_trace *t, const mx_ndarray *array) {
    const int number = mx_map_get(&t->buffer_numbers, array->storage);
    return number == NONE ? NULL : &t->buffers[number];
}

/* With `is_computed` the array spans its storage. Otherwise a variable's port must come to hold the storage. */
static mx_status add_buffer(mx_trace *t, mx_ndarray *array, bool is_computed, mx_trace_buffer **buffer) {
    if (!mx_reserve(&t->buffers, &t->buffers_room, t->num_buffers + 1, sizeof *t->buffers)) return MX_ERR_MEMORY;
    *buffer = &t->buffers[t->num_buffers++];
    **buffer = (mx_trace_buffer){.value = MX_NO_ENTRY, .argument = MX_NO_ENTRY, .first_window = NONE};
    if (is_computed) MX_TRY(mx_array_view(array, 0, &array->shape, &(*buffer)->whole));
    return mx_map_set(&t->buffer_numbers, array->storage, (int)t->num_buffers - 1);
}

static bool find_window(const mx_trace *t, const mx_trace_buffer *buffer, const mx_ndarray *view, mx_entry *entry) {
    for (int w = buffer->first_window; w != NONE; w = t->windows[w].next) {
        *entry = t->windows[w].entry;
        if (t->windows[w].offset == view->offset &&
            mx_shape_equal(&mx_graph_type(t->graph, *entry)->shape, &view->shape))
            return true;
    }
    return false;
}

static mx_status add_window(mx_trace *t, mx_trace_buffer *buffer, const mx_ndarray *view, mx_entry entry) {
    if (!mx_reserve(&t->windows, &t->windows_room, t->num_windows + 1, sizeof *t->windows)) return MX_ERR_MEMORY;
    t->windows[t->num_windows] = (mx_trace_window){view->offset, entry, buffer->first_window};
    buffer->first_window = (int)t->num_windows++;
    return MX_OK;
}

bool mx_trace_computes(const mx_trace *t, const mx_ndarray *array) {
    const mx_trace_buffer *buffer = find_buffer(t, array);
    return buffer && buffer->whole;
}

mx_status mx_trace_name_view(mx_trace *t, const mx_ndarray *view, mx_entry value) {
    return add_window(t, find_buffer(t, view), view, value);
}

static mx_ndarray type_with_shape(const mx_ndarray *like, mx_shape shape) {
    return (mx_ndarray){.dtype = like->dtype, .ctx = like->ctx, .shape = shape};
}

/* Views are spelt with MXNet's own operators, so that a traced graph can be exported. */
static mx_status reshape(mx_trace *t, mx_entry *entry, const mx_ndarray *like) {
    if (mx_shape_equal(&mx_graph_type(t->graph, *entry)->shape, &like->shape)) return MX_OK;
    mx_entry inputs[] = {*entry, MX_NO_ENTRY};
    if (like->shape.rank == 0 || mx_ndarray_size(like) == 0) { /* Reshape's attribute cannot say these. */
        MX_TRY(add_variable(t, like, (mx_port){.kind = MX_PORT_UNBOUND}, &inputs[1]));
        return mx_trace_add_node(t, &mx_op_reshape_like, NULL, inputs, 2, like, entry);
    }
    mx_reshape_attrs attrs = {.shape.count = like->shape.rank};
    for (int axis = 0; axis < like->shape.rank; axis++) attrs.shape.at[axis] = like->shape.dims[axis];
    return mx_trace_add_node(t, &mx_op_reshape, &attrs, inputs, 1, like, entry);
}

/* Where a view lies in its buffer, seen as rows: those of the first axis if it takes them whole, else single elements.
 */
typedef struct rows {
    mx_ndarray all, part;
    int64_t begin, end;
} rows;

static rows rows_of(const mx_ndarray *whole, const mx_ndarray *view) {
    const int64_t first = (int64_t)(view->offset / mx_dtype_size(view->dtype)), count = mx_ndarray_size(view);
    int64_t row = mx_shape_span(&whole->shape, 1, whole->shape.rank);
    rows r = {.all = type_with_shape(whole, whole->shape)};
    if (whole->shape.rank == 0 || first % row || count % row) {
        r.all.shape = MX_SHAPE(mx_ndarray_size(whole));
        row = 1;
    }
    r.begin = first / row;
    r.end = r.begin + count / row;
    r.part = r.all;
    r.part.shape.dims[0] = r.end - r.begin;
    return r;
}

static bool spans_storage(const mx_ndarray *array) { return mx_array_bytes(array) == array->storage->bytes; }

static mx_status read_computed(mx_trace *t, mx_trace_buffer *buffer, const mx_ndarray *array, mx_entry *entry) {
    if (buffer->value.node == MX_NO_NODE) { /* Unspecified elements may as well be zeros. */
        MX_TRY(add_variable(t, buffer->whole, (mx_port){.kind = MX_PORT_UNBOUND}, entry));
        MX_TRY(mx_trace_add_node(t, &mx_op_zeros_like, NULL, &(mx_entry){entry->node, 0}, 1, buffer->whole,
                                 &buffer->value));
    }
    *entry = buffer->value;
    if (!spans_storage(array)) {
        const rows r = rows_of(buffer->whole, array);
        MX_TRY(reshape(t, entry, &r.all));
        const mx_entry all = *entry;
        MX_TRY(mx_trace_add_node(t, &mx_op_slice_axis, &(mx_slice_axis_attrs){0, r.begin, r.end}, &all, 1, &r.part,
                                 entry));
    }
    return reshape(t, entry, array);
}

mx_status mx_trace_read(mx_trace *t, mx_ndarray *array, mx_entry *entry) {
    if (!array->storage) return add_variable(t, array, (mx_port){.kind = MX_PORT_UNBOUND}, entry);
    mx_trace_buffer *buffer = find_buffer(t, array);
    if (!buffer && mx_array_is_stand_in(array)) MX_TRY(mx_array_check_real(array));
    if (buffer && find_window(t, buffer, array, entry)) return MX_OK;
    if (buffer && buffer->whole) {
        MX_TRY(read_computed(t, buffer, array, entry));
    } else {
        if (buffer) buffer->has_aliases = true;
        MX_TRY(add_held_variable(t, array, entry));
        if (!buffer) MX_TRY(add_buffer(t, array, false, &buffer));
    }
    return add_window(t, buffer, array, *entry);
}

static mx_status store(mx_trace *t, mx_entry variable, mx_entry value, const mx_ndarray *like) {
    mx_entry unused;
    const mx_ndarray nothing = type_with_shape(like, mx_shape_of_rank(0));
    return mx_trace_add_node(t, &mx_op_store, NULL, (mx_entry[]){variable, value}, 2, &nothing, &unused);
}

static mx_status write_part(mx_trace *t, mx_trace_buffer *buffer, const mx_ndarray *array, mx_entry *value) {
    const rows r = rows_of(buffer->whole, array);
    mx_entry inputs[] = {MX_NO_ENTRY, *value};
    MX_TRY(read_computed(t, buffer, buffer->whole, &inputs[0]));
    MX_TRY(reshape(t, &inputs[0], &r.all));
    MX_TRY(reshape(t, &inputs[1], &r.part));
    const mx_slice_attrs attrs = {.begin = {1, {r.begin}}, .end = {1, {r.end}}};
    return mx_trace_add_node(t, &mx_op_slice_assign, &attrs, inputs, 2, &r.all, value);
}

mx_status mx_trace_write(mx_trace *t, mx_ndarray *array, mx_entry value) {
    mx_trace_buffer *buffer = find_buffer(t, array);
    if (!buffer && mx_array_is_stand_in(array)) MX_TRY(mx_array_check_real(array));
    if (mx_stype_of(mx_graph_type(t->graph, value)->layout) != mx_array_stype(array))
        MX_TRY(mx_trace_add_node(t, &mx_op_copy, NULL, &(mx_entry){value.node, value.output}, 1, array, &value));
    if (!buffer && spans_storage(array)) { /* Its old elements are never read, so it can be computed where it lives. */
        MX_TRY(add_buffer(t, array, true, &buffer));
        buffer->is_kept = true;
    }
    if (!buffer || !buffer->whole) {
        mx_entry variable;
        MX_TRY(mx_trace_read(t, array, &variable));
        find_buffer(t, array)->is_mutated = true;
        return store(t, variable, value, array);
    }
    mx_entry whole = value;
    if (!spans_storage(array)) MX_TRY(write_part(t, buffer, array, &whole));
    MX_TRY(reshape(t, &whole, buffer->whole));
    buffer->value = whole;
    buffer->first_window = NONE;
    buffer->is_dirty = true;
    return add_window(t, buffer, array, value);
}

mx_status mx_trace_lend(mx_trace *t, mx_ndarray *array, mx_entry *variable, bool *is_proxy) {
    *is_proxy = mx_trace_computes(t, array);
    MX_TRY(mx_trace_read(t, array, variable));
    find_buffer(t, array)->is_mutated = true;
    if (!*is_proxy) return MX_OK;
    const mx_entry value = *variable;
    mx_ndarray *proxy;
    MX_TRY(mx_array_new_as(&array->shape, array->dtype, array->ctx, mx_array_stype(array), &proxy));
    mx_status status = mx_array_fill(proxy, 0); /* An export saves it. */
    if (status == MX_OK) status = add_held_variable(t, proxy, variable);
    mx_ndarray_release(proxy);
    return status == MX_OK ? store(t, *variable, value, array) : status;
}

mx_status mx_trace_stand_in(mx_trace *t, const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    mx_ndarray *array;
    mx_trace_buffer *buffer;
    MX_TRY(mx_array_stand_in(shape, dtype, ctx, MX_PLAIN, &array));
    const mx_status status = add_buffer(t, array, true, &buffer);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}

mx_status mx_trace_input(mx_trace *t, const mx_ndarray *like, mx_port port, mx_ndarray **out) {
    mx_entry variable;
    MX_TRY(add_variable(t, like, port, &variable));
    MX_TRY(mx_trace_stand_in(t, &like->shape, like->dtype, like->ctx, out));
    (*out)->storage->layout = mx_array_stype(like);
    mx_trace_buffer *buffer = find_buffer(t, *out);
    buffer->value = buffer->argument = variable;
    t->num_arguments += port.kind == MX_PORT_ARGUMENT;
    return MX_OK;
}

mx_status mx_trace_constant(mx_trace *t, mx_ndarray *array) {
    mx_entry variable;
    mx_trace_buffer *buffer;
    MX_TRY(add_held_variable(t, array, &variable));
    MX_TRY(add_buffer(t, array, true, &buffer));
    buffer->value = variable;
    return MX_OK;
}

static mx_status add_head(mx_trace *t, mx_entry entry, mx_port port) {
    if (!mx_reserve(&t->heads.at, &t->heads.room, t->heads.count + 1, sizeof port)) return MX_ERR_MEMORY;
    MX_TRY(mx_graph_add_head(t->graph, (mx_head){entry, MX_REQ_WRITE, 0, !port.array}));
    return mx_trace_add_port(&t->heads, port);
}

static bool is_detached(const mx_trace *t, const mx_ndarray *array) { return mx_map_get(&t->is_detached, array) > 0; }

mx_status mx_trace_detach(mx_trace *t, mx_ndarray *array) {
    MX_TRY(mx_trace_add_port(&t->detached, (mx_port){.array = array}));
    return mx_map_set(&t->is_detached, array, 1);
}

mx_status mx_trace_inherit_detached(mx_trace *t, const mx_ndarray *base, mx_ndarray *view) {
    return t->scope.is_paused || is_detached(t, base) ? mx_trace_detach(t, view) : MX_OK;
}

mx_status mx_trace_read_operand(mx_trace *t, mx_ndarray *array, mx_entry *entry) {
    MX_TRY(mx_trace_read(t, array, entry));
    if (t->scope.is_paused || !is_detached(t, array)) return MX_OK;
    const mx_entry value = *entry;
    return mx_trace_add_node(t, &mx_op_block_grad, NULL, &value, 1, array, entry);
}

mx_status mx_trace_output(mx_trace *t, mx_ndarray *array, mx_port port) {
    mx_entry entry;
    MX_TRY(mx_trace_read_operand(t, array, &entry));
    return add_head(t, entry, port);
}

mx_status mx_trace_finish(mx_trace *t) {
    for (size_t i = 0; i < t->num_buffers; i++) {
        mx_trace_buffer *buffer = &t->buffers[i];
        if (!buffer->is_dirty) continue;
        if (buffer->is_kept)
            MX_TRY(add_head(t, buffer->value, (mx_port){.kind = MX_PORT_HELD, .array = buffer->whole}));
        if (buffer->argument.node != MX_NO_NODE) MX_TRY(store(t, buffer->argument, buffer->value, buffer->whole));
        buffer->is_dirty = false;
    }
    return MX_OK;
}

bool mx_trace_writes_aliases(const mx_trace *t) {
    for (size_t i = 0; i < t->num_buffers; i++)
        if (t->buffers[i].has_aliases && t->buffers[i].is_mutated) return true;
    return false;
}
