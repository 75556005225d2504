/* The public way to bind: arrays by name, in lists. */
#include <string.h>

#include "autograd/executor/executor.h"
#include "autograd/graph/map.h"
#include "autograd/graph/symbol.h"

/* What a host has asked for, by variable. The arrays are borrowed from its lists. */
typedef struct request {
    mx_graph *graph;
    mx_map positions;
    mx_scratch scratch;
    mx_ndarray **arrays;
    mx_req *reqs;
} request;

static const char *name_of(const request *r, int position) {
    return r->graph->nodes[r->graph->variables[position]].def->name;
}

static mx_status refuse_input(const request *r, const char *name) {
    mx_suggestion suggestion = {.wrong = name};
    for (int i = 0; i < r->graph->num_variables; i++) mx_suggestion_offer(&suggestion, name_of(r, i));
    mx_error_set("the graph has no input '%.200s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

static mx_status take_list(request *r, const mx_array_list *list, bool are_inputs, bool has_grads) {
    for (size_t i = 0; list && i < mx_array_list_count(list); i++) {
        const char *name = mx_array_list_name(list, i);
        mx_ndarray *array = mx_array_list_array(list, i);
        if (!name) return mx_fail(MX_ERR_ARGUMENT, "expected arrays with names");
        const bool has_prefix = strncmp(name, "arg:", 4) == 0 || strncmp(name, "aux:", 4) == 0;
        const int position = mx_map_get(&r->positions, has_prefix ? name + 4 : name);
        if (position < 0 && are_inputs) return refuse_input(r, name);
        if (position < 0 || !array) continue;
        r->arrays[position] = array;
        r->reqs[position] = has_grads && mx_dtype_is_float(array->dtype) ? MX_REQ_WRITE : MX_REQ_NULL;
    }
    return MX_OK;
}

static mx_status bind(request *r, mx_context ctx, const mx_array_list *inputs, const mx_array_list *params,
                      unsigned flags, mx_exec **exec) {
    const int count = r->graph->num_variables;
    r->arrays = MX_SCRATCH(&r->scratch, mx_ndarray *, 2 * count); /* And then no gradients. */
    r->reqs = MX_SCRATCH(&r->scratch, mx_req, count);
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
        if (last_writer[r->graph->variables[i]] != MX_NO_NODE) r->reqs[i] = MX_REQ_NULL;
    const mx_binding binding = {.completion = {.ctx = ctx, .reqs = r->reqs},
                                .arrays = r->arrays,
                                .grads = r->arrays + count,
                                .required = params ? MX_REQUIRE_PARAMETERS : MX_REQUIRE_NONE,
                                .copies_arrays = true};
    return mx_exec_create(r->graph, &binding, exec);
}

static mx_status list_output(const mx_exec *exec, const mx_graph *graph, int head) {
    const mx_entry entry = graph->heads[head].entry;
    const mx_def *def = graph->nodes[entry.node].def;
    char *name = def->op ? mx_join_names(def->name, mx_op_output_name(def->op, def->attrs, entry.output).text)
                         : mx_strdup(def->name);
    const mx_status status =
        name ? mx_array_list_append(exec->outputs, name, mx_exec_result(exec, head)) : MX_ERR_MEMORY;
    mx_free(name);
    return status;
}

static mx_status list_arrays(mx_exec *exec, const request *r) {
    MX_TRY(mx_array_list_create(&exec->variables));
    MX_TRY(mx_array_list_create(&exec->labels));
    MX_TRY(mx_array_list_create(&exec->outputs));
    MX_TRY(mx_array_list_create(&exec->grads));
    for (int i = 0, head = exec->num_outputs; i < exec->num_given; head += r->reqs[i++] != MX_REQ_NULL) {
        mx_ndarray *array = exec->frame->arrays[i];
        MX_TRY(mx_array_list_append(exec->variables, name_of(r, i), array));
        if (exec->uses[i].role == MX_ROLE_LABEL) MX_TRY(mx_array_list_append(exec->labels, name_of(r, i), array));
        if (r->reqs[i] != MX_REQ_NULL && mx_dtype_is_float(array->dtype))
            MX_TRY(mx_array_list_append(exec->grads, name_of(r, i), mx_exec_result(exec, head)));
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
    mx_map_free(&r.positions);
    mx_scratch_free(&r.scratch);
    mx_graph_free(r.graph);
    if (status == MX_OK) {
        *out = exec;
        return MX_OK;
    }
    mx_exec_free(exec);
    mx_error_prepend("bind: ");
    return status;
}

const mx_array_list *mx_exec_variables(const mx_exec *exec) { return exec->variables; }
const mx_array_list *mx_exec_labels(const mx_exec *exec) { return exec->labels; }
const mx_array_list *mx_exec_outputs(const mx_exec *exec) { return exec->outputs; }
const mx_array_list *mx_exec_grads(const mx_exec *exec) { return exec->grads; }
