/* The public way to bind: arrays by name, in lists. */
#include <string.h>

#include "autograd/api/signature.h"
#include "autograd/executor/executor.h"
#include "autograd/graph/inputs.h"
#include "autograd/graph/map.h"
#include "autograd/graph/symbol.h"

/* What a host has asked for, by variable. The arrays are borrowed from its lists. */
typedef struct request {
    mx_graph *graph;
    mx_map positions;
    mx_scratch scratch;
    mx_ndarray **arrays;
    mx_req *reqs;
    bool *are_inputs;
} request;

static const char *name_of(const request *r, int position) {
    return r->graph->nodes[r->graph->variables[position]].def->name;
}

static mx_status take_list(request *r, const mx_array_list *list, bool are_inputs, bool has_grads) {
    for (size_t i = 0; list && i < mx_array_list_count(list); i++) {
        const char *name = mx_array_list_name(list, i);
        mx_ndarray *array = mx_array_list_array(list, i);
        if (!name) return mx_fail(MX_ERR_ARGUMENT, "expected arrays with names");
        const int position = mx_map_get(&r->positions, mx_without_prefix(name));
        if (position < 0 && are_inputs) return mx_refuse_input(r->graph, name);
        if (position < 0 || !array) continue;
        r->arrays[position] = array;
        r->are_inputs[position] = are_inputs;
        r->reqs[position] = has_grads && mx_dtype_is_float(array->dtype) ? MX_REQ_WRITE : MX_REQ_NULL;
    }
    return MX_OK;
}

static bool is_fixed(const request *r, int position) {
    const mx_def *variable = r->graph->nodes[r->graph->variables[position]].def;
    const char *req = mx_def_tag(variable, "__grad_req__");
    return !r->are_inputs[position] && (mx_def_tag(variable, "__constant__") || (req && strcmp(req, "null") == 0));
}

static mx_status bind(request *r, mx_context ctx, const mx_array_list *inputs, const mx_array_list *params,
                      unsigned flags, mx_exec **exec) {
    const int count = r->graph->num_variables;
    r->arrays = MX_SCRATCH(&r->scratch, mx_ndarray *, 2 * count); /* And then no gradients. */
    r->reqs = MX_SCRATCH(&r->scratch, mx_req, count);
    r->are_inputs = MX_SCRATCH(&r->scratch, bool, count);
    int *last_writer = MX_SCRATCH(&r->scratch, int, r->graph->num_nodes);
    if (r->scratch.has_failed) return MX_ERR_MEMORY;
    MX_TRY(mx_graph_check_names(r->graph));
    for (int i = 0; i < count; i++) {
        MX_TRY(mx_map_set(&r->positions, name_of(r, i), i));
        r->reqs[i] = flags & MX_EXEC_PARAM_GRADS ? MX_REQ_WRITE : MX_REQ_NULL;
    }
    MX_TRY(take_list(r, params, false, flags & MX_EXEC_PARAM_GRADS));
    MX_TRY(take_list(r, inputs, true, flags & MX_EXEC_INPUT_GRADS));
    mx_graph_find_writers(r->graph, last_writer);
    for (int i = 0; i < count; i++)
        if (last_writer[r->graph->variables[i]] != MX_NO_NODE || is_fixed(r, i)) r->reqs[i] = MX_REQ_NULL;
    const mx_binding binding = {.completion = {.ctx = ctx, .reqs = r->reqs},
                                .arrays = r->arrays,
                                .grads = r->arrays + count,
                                .required = params ? MX_REQUIRE_PARAMETERS : MX_REQUIRE_NONE,
                                .copies_arrays = true};
    return mx_exec_create(r->graph, &binding, exec);
}

static mx_status list_output(const mx_exec *exec, const mx_graph *graph, int head) {
    char *name = mx_entry_name(graph, graph->heads[head].entry);
    const mx_status status =
        name ? mx_array_list_append(exec->outputs, name, mx_exec_result(exec, head)) : MX_ERR_MEMORY;
    mx_free(name);
    return status;
}

/* A weight may have any name, so one that the host gave as a parameter is one. */
static bool is_parameter(const mx_exec *exec, const request *r, int position) {
    const mx_role role = exec->uses[position].role;
    const bool is_listed_input = mx_def_tag(r->graph->nodes[r->graph->variables[position]].def, MX_INPUT_TAG);
    if (r->are_inputs[position] || is_listed_input) return false;
    return role == MX_ROLE_PARAMETER || (r->arrays[position] && role != MX_ROLE_LABEL);
}

static mx_status list_arrays(mx_exec *exec, const request *r) {
    MX_TRY(mx_array_list_create(&exec->variables));
    MX_TRY(mx_array_list_create(&exec->labels));
    MX_TRY(mx_array_list_create(&exec->params));
    MX_TRY(mx_array_list_create(&exec->outputs));
    MX_TRY(mx_array_list_create(&exec->grads));
    exec->trained_grads = mx_alloc_zeroed((size_t)exec->num_given, sizeof *exec->trained_grads);
    if (!exec->trained_grads) return MX_ERR_MEMORY;
    for (int i = 0, head = exec->num_outputs; i < exec->num_given; head += r->reqs[i++] != MX_REQ_NULL) {
        mx_ndarray *array = exec->frame->arrays[i];
        MX_TRY(mx_array_list_append(exec->variables, name_of(r, i), array));
        if (exec->uses[i].role == MX_ROLE_LABEL) MX_TRY(mx_array_list_append(exec->labels, name_of(r, i), array));
        if (is_parameter(exec, r, i)) MX_TRY(mx_array_list_append(exec->params, name_of(r, i), array));
        if (r->reqs[i] == MX_REQ_NULL || !mx_dtype_is_float(array->dtype)) continue;
        MX_TRY(mx_array_list_append(exec->grads, name_of(r, i), mx_exec_result(exec, head)));
        if (is_parameter(exec, r, i)) exec->trained_grads[i] = mx_exec_result(exec, head);
    }
    for (int head = 0; head < exec->num_outputs; head++) MX_TRY(list_output(exec, r->graph, head));
    return MX_OK;
}

mx_status mx_exec_bind(const mx_symbol *symbol, mx_context ctx, const mx_array_list *inputs,
                       const mx_array_list *params, unsigned flags, mx_exec **out) {
    if (flags & ~(unsigned)(MX_EXEC_INPUT_GRADS | MX_EXEC_PARAM_GRADS))
        return mx_fail(MX_ERR_UNSUPPORTED, "bind: this version does not know the flags %#x", flags);
    request r = {0};
    mx_exec *exec = NULL;
    mx_status status = mx_symbol_flatten(symbol, &r.graph);
    if (status == MX_OK) status = bind(&r, ctx, inputs, params, flags, &exec);
    if (status == MX_OK) status = list_arrays(exec, &r);
    if (status == MX_OK) status = mx_symbol_copy(symbol, &exec->symbol);
    mx_map_free(&r.positions);
    mx_scratch_free(&r.scratch);
    mx_graph_free(r.graph);
    if (status == MX_OK) {
        exec->ctx = ctx;
        exec->flags = flags;
        *out = exec;
        return MX_OK;
    }
    mx_exec_free(exec);
    mx_error_prepend("bind: ");
    return status;
}

mx_status mx_exec_reshape(const mx_exec *exec, const mx_array_list *inputs, mx_exec **out) {
    return mx_exec_bind(exec->symbol, exec->ctx, inputs, exec->params, exec->flags, out);
}

const mx_array_list *mx_exec_variables(const mx_exec *exec) { return exec->variables; }
const mx_array_list *mx_exec_labels(const mx_exec *exec) { return exec->labels; }
const mx_array_list *mx_exec_params(const mx_exec *exec) { return exec->params; }
const mx_array_list *mx_exec_outputs(const mx_exec *exec) { return exec->outputs; }
const mx_array_list *mx_exec_grads(const mx_exec *exec) { return exec->grads; }
