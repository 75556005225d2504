/* Turns intercepted calls into nodes. */
#include "autograd/graph/scratch.h"
#include "autograd/trace/values.h"
#include "ops/elementwise/elementwise.h"

/* One intercepted call. */
typedef struct traced_call {
    mx_trace *trace;
    const mx_invocation *call;
    const mx_inferred *inferred;
    mx_entry *inputs;
    bool *is_proxy;
    mx_ndarray **made;
    mx_entry first;
} traced_call;

static mx_ndarray output_type(const traced_call *c, int output) {
    return (mx_ndarray){
        .dtype = c->inferred->dtypes[output], .ctx = c->inferred->ctx, .shape = c->inferred->shapes[output]};
}

/* A supplied output decides the storage type, unless it is only added to. */
static mx_layout output_stype(const traced_call *c) {
    const bool is_supplied = c->call->out[0] && mx_invocation_req(c->call, 0) == MX_REQ_WRITE;
    return is_supplied ? mx_array_stype(c->call->out[0]) : c->inferred->stype;
}

static mx_status add_call(traced_call *c) {
    const mx_invocation *call = c->call;
    mx_trace *t = c->trace;
    for (int i = 0; i < call->num_in; i++) {
        if (mx_op_writes_input(call->op, call->attrs, i, call->is_train))
            MX_TRY(mx_trace_lend(t, call->in[i], &c->inputs[i], &c->is_proxy[i]));
        else /* The value of a view serves all views of its elements, detached or not. */
            MX_TRY((c->inferred->is_view ? mx_trace_read : mx_trace_read_operand)(t, call->in[i], &c->inputs[i]));
    }
    const mx_ndarray first = output_type(c, 0);
    t->graph->traits.mode = call->is_train ? MX_ALWAYS_TRAINS : MX_NEVER_TRAINS;
    /* A node in the output's context; the copies between contexts are added when the graph is planned. */
    if (call->op->flags & MX_OP_CROSSES_CONTEXTS)
        MX_TRY(mx_trace_add_node(t, &mx_op_cast, &(mx_cast_attrs){first.dtype}, c->inputs, 1, &first, &c->first));
    else
        MX_TRY(mx_trace_add_node(t, call->op, call->attrs, c->inputs, call->num_in, &first, &c->first));
    mx_graph_type(t->graph, c->first)->layout = output_stype(c);
    for (int i = 1; i < call->num_out; i++)
        *mx_graph_type(t->graph, (mx_entry){c->first.node, i}) =
            (mx_value_type){c->inferred->shapes[i], c->inferred->dtypes[i], MX_PLAIN};
    return MX_OK;
}

static mx_status write_copy(mx_trace *t, mx_ndarray *array, mx_entry value) {
    mx_entry copy;
    MX_TRY(mx_trace_add_node(t, &mx_op_copy, NULL, &value, 1, array, &copy));
    return mx_trace_write(t, array, copy);
}

static mx_status deliver(traced_call *c, int output) {
    mx_trace *t = c->trace;
    mx_ndarray *given = c->call->out[output];
    const mx_ndarray type = output_type(c, output);
    const mx_req req = mx_invocation_req(c->call, output);
    mx_entry terms[] = {MX_NO_ENTRY, {c->first.node, output}}, value = terms[1];
    if (req == MX_REQ_NULL) return MX_OK;
    if (!given) {
        MX_TRY(mx_trace_stand_in(t, &type.shape, type.dtype, type.ctx, &c->made[output]));
        if (output == 0) c->made[0]->storage->layout = c->inferred->stype;
        if (t->scope.is_paused) MX_TRY(mx_trace_detach(t, c->made[output]));
        return mx_trace_write(t, c->made[output], value);
    }
    mx_array_touch(given);
    if (req == MX_REQ_ADD) {
        MX_TRY(mx_trace_read(t, given, &terms[0]));
        MX_TRY(mx_trace_add_node(t, &mx_op_elemwise_add, NULL, terms, 2, given, &value));
    } else if ((c->call->op->flags & MX_OP_VIEW) && !mx_trace_computes(t, c->call->in[0])) {
        return write_copy(t, given, value); /* The node would share a variable's bytes, and see its later changes. */
    }
    return mx_trace_write(t, given, value);
}

/* A view shares its input's storage here too, so that writes through either are seen by both. */
static mx_status take_view(traced_call *c) {
    mx_ndarray *input = c->call->in[0];
    MX_TRY(mx_array_view(input, 0, &c->inferred->shapes[0], &c->made[0]));
    MX_TRY(mx_trace_inherit_detached(c->trace, input, c->made[0]));
    if (!mx_trace_computes(c->trace, input) || mx_shape_equal(&input->shape, &c->made[0]->shape)) return MX_OK;
    MX_TRY(add_call(c));
    return mx_trace_name_view(c->trace, c->made[0], c->first);
}

static mx_status take_call(traced_call *c) {
    const mx_invocation *call = c->call;
    MX_TRY(add_call(c));
    for (int i = 0; i < call->num_in; i++) {
        if (mx_op_writes_input(call->op, call->attrs, i, call->is_train)) mx_array_touch(call->in[i]);
        if (c->is_proxy[i]) MX_TRY(write_copy(c->trace, call->in[i], c->inputs[i]));
    }
    for (int i = 0; i < call->num_out; i++) MX_TRY(deliver(c, i));
    return MX_OK;
}

static mx_status take(mx_interceptor *interceptor, const mx_invocation *call, const mx_inferred *inferred,
                      mx_ndarray **made) {
    mx_scratch scratch = {0};
    traced_call c = {(mx_trace *)interceptor,
                     call,
                     inferred,
                     MX_SCRATCH(&scratch, mx_entry, call->num_in),
                     MX_SCRATCH(&scratch, bool, call->num_in),
                     made,
                     MX_NO_ENTRY};
    const mx_status status = scratch.has_failed ? MX_ERR_MEMORY : inferred->is_view ? take_view(&c) : take_call(&c);
    mx_scratch_free(&scratch);
    return status;
}

static mx_status empty(mx_interceptor *interceptor, const mx_inferred *type, mx_ndarray **out) {
    MX_TRY(mx_trace_stand_in((mx_trace *)interceptor, type->shapes, type->dtypes[0], type->ctx, out));
    (*out)->storage->layout = type->stype;
    return MX_OK;
}

mx_trace *mx_trace_current(void) {
    mx_interceptor *interceptor = mx_current_interceptor();
    return interceptor && interceptor->take == take ? (mx_trace *)interceptor : NULL;
}

mx_status mx_trace_create(mx_trace **out) {
    mx_trace *trace = mx_alloc(sizeof *trace);
    if (!trace) return MX_ERR_MEMORY;
    *trace = (mx_trace){.interceptor = {.take = take, .empty = empty, .keeps_composites = true},
                        .is_detached.by_address = true,
                        .buffer_numbers.by_address = true};
    const mx_status status = mx_graph_create(&trace->graph);
    if (status == MX_OK)
        *out = trace;
    else
        mx_free(trace);
    return status;
}

void mx_ports_free(mx_ports *ports) {
    for (size_t i = 0; i < ports->count; i++) mx_ndarray_release(ports->at[i].array);
    mx_free(ports->at);
}

void mx_trace_free(mx_trace *trace) {
    if (!trace) return;
    for (size_t i = 0; i < trace->num_buffers; i++) mx_ndarray_release(trace->buffers[i].whole);
    mx_ports_free(&trace->variables);
    mx_ports_free(&trace->heads);
    mx_ports_free(&trace->detached);
    mx_map_free(&trace->is_detached);
    mx_map_free(&trace->buffer_numbers);
    mx_graph_free(trace->graph);
    mx_free(trace->buffers);
    mx_free(trace->windows);
    mx_free(trace);
}
