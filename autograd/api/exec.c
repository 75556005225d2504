/* The public executor: one that is bound by name, and makes the arrays that it is not given. */
#include <string.h>

#include "autograd/api/copies.h"
#include "autograd/api/roles.h"
#include "autograd/executor/executor.h"
#include "autograd/graph/map.h"
#include "autograd/graph/symbol.h"

enum { LISTED_NAMES = 16 };

struct mx_exec {
    mx_executor *executor;
    mx_array_list *variables, *outputs, *grads;
    mx_array_list *awaited; /* Inputs that the host left out, and must write before the first run. */
    mx_copies copies;
};

typedef struct binder {
    mx_graph *graph;
    mx_context ctx;
    mx_map positions;
    mx_scratch scratch;
    mx_ndarray **arrays, **grads; /* For each variable. They are borrowed from the host's lists, and then from ours. */
    bool *is_input;
    int *last_writer;
    const mx_role *roles; /* NULL if the host gave no parameters, and so means to write them all. */
} binder;

static const char *name_of(const binder *b, int position) {
    return b->graph->nodes[b->graph->variables[position]].def->name;
}

static mx_value_type *type_of(const binder *b, int position) {
    return mx_graph_type(b->graph, (mx_entry){b->graph->variables[position], 0});
}

static mx_status refuse_input(const binder *b, const char *name) {
    mx_suggestion suggestion = {.wrong = name};
    for (int i = 0; i < b->graph->num_variables; i++) mx_suggestion_offer(&suggestion, name_of(b, i));
    mx_error_set("the graph has no input '%.200s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

static mx_status take_list(binder *b, const mx_array_list *list, bool are_inputs) {
    for (size_t i = 0; list && i < mx_array_list_count(list); i++) {
        const char *name = mx_array_list_name(list, i);
        mx_ndarray *array = mx_array_list_array(list, i);
        if (!name) return mx_fail(MX_ERR_ARGUMENT, "expected arrays with names");
        const bool has_prefix = strncmp(name, "arg:", 4) == 0 || strncmp(name, "aux:", 4) == 0;
        const int position = mx_map_get(&b->positions, has_prefix ? name + 4 : name);
        if (position < 0 && are_inputs) return refuse_input(b, name);
        if (position < 0 || !array) continue;
        b->arrays[position] = array;
        b->is_input[position] = are_inputs;
        *type_of(b, position) = (mx_value_type){.shape = array->shape, .dtype = array->dtype};
    }
    return MX_OK;
}

/* Adds the nth name, counting from 1, to the error message's list. */
static void list_name(const char *name, size_t nth) {
    if (nth <= LISTED_NAMES) mx_error_append("%s '%.100s'", nth > 1 ? "," : "", name);
}

static void end_list(size_t count) {
    if (count > LISTED_NAMES) mx_error_append(" and %zu more", count - LISTED_NAMES);
}

static mx_status require_parameters(binder *b) {
    b->roles = mx_find_roles(b->graph, &b->scratch);
    if (!b->roles) return MX_ERR_MEMORY;
    size_t count = 0;
    for (int i = 0; i < b->graph->num_variables; i++) {
        if (b->arrays[i] || b->roles[i] != MX_ROLE_PARAMETER) continue;
        if (count == 0) mx_error_set("the parameters lack");
        list_name(name_of(b, i), ++count);
    }
    end_list(count);
    return count ? MX_ERR_ARGUMENT : MX_OK;
}

static mx_status survey(binder *b, const mx_array_list *inputs, const mx_array_list *params) {
    const int count = b->graph->num_variables;
    b->arrays = MX_SCRATCH(&b->scratch, mx_ndarray *, count);
    b->grads = MX_SCRATCH(&b->scratch, mx_ndarray *, count);
    b->is_input = MX_SCRATCH(&b->scratch, bool, count);
    b->last_writer = MX_SCRATCH(&b->scratch, int, b->graph->num_nodes);
    if (b->scratch.has_failed) return MX_ERR_MEMORY;
    MX_TRY(mx_graph_check_names(b->graph));
    for (int i = 0; i < count; i++) MX_TRY(mx_map_set(&b->positions, name_of(b, i), i));
    MX_TRY(take_list(b, params, false));
    MX_TRY(take_list(b, inputs, true));
    if (params) MX_TRY(require_parameters(b));
    mx_graph_find_writers(b->graph, b->last_writer);
    MX_TRY(mx_infer_shapes(b->graph));
    MX_TRY(mx_require_shapes(b->graph));
    return mx_infer_types(b->graph, true);
}

/* Adds a variable's array to a list: *array if that is in the right context, or else a copy of it, or else zeros. */
static mx_status provide(mx_exec *exec, const binder *b, int position, mx_array_list *list, mx_ndarray **array) {
    if (*array && mx_context_equal((*array)->ctx, b->ctx))
        return mx_array_list_append(list, name_of(b, position), *array);
    mx_ndarray *made;
    MX_TRY(mx_array_zeros(&type_of(b, position)->shape, type_of(b, position)->dtype, b->ctx, &made));
    mx_status status = *array ? mx_copies_add(&exec->copies, made, *array) : MX_OK;
    if (status == MX_OK) status = mx_array_list_append(list, name_of(b, position), made);
    if (status == MX_OK) *array = made;
    mx_ndarray_release(made);
    return status;
}

static mx_status list_output(const mx_exec *exec, const mx_graph *graph, int head) {
    const mx_entry entry = graph->heads[head].entry;
    const mx_def *def = graph->nodes[entry.node].def;
    char *name = def->op ? mx_join_names(def->name, mx_op_output_name(def->op, def->attrs, entry.output).text)
                         : mx_strdup(def->name);
    const mx_status status =
        name ? mx_array_list_append(exec->outputs, name, mx_executor_output(exec->executor, head)) : MX_ERR_MEMORY;
    mx_free(name);
    return status;
}

static mx_status build(mx_exec *exec, binder *b, unsigned flags) {
    MX_TRY(mx_array_list_create(&exec->variables));
    MX_TRY(mx_array_list_create(&exec->outputs));
    MX_TRY(mx_array_list_create(&exec->grads));
    MX_TRY(mx_array_list_create(&exec->awaited));
    for (int i = 0; i < b->graph->num_variables; i++) {
        const bool is_awaited = !b->arrays[i] && b->roles && b->roles[i] == MX_ROLE_INPUT;
        MX_TRY(provide(exec, b, i, exec->variables, &b->arrays[i]));
        if (is_awaited) MX_TRY(mx_array_list_append(exec->awaited, name_of(b, i), b->arrays[i]));
        const bool is_wanted = flags & (b->is_input[i] ? MX_EXEC_INPUT_GRADS : MX_EXEC_PARAM_GRADS);
        if (is_wanted && b->last_writer[b->graph->variables[i]] == MX_NO_NODE && mx_dtype_is_float(b->arrays[i]->dtype))
            MX_TRY(provide(exec, b, i, exec->grads, &b->grads[i]));
    }
    const mx_binding binding = {.ctx = b->ctx, .arrays = b->arrays, .grads = b->grads};
    MX_TRY(mx_executor_create(b->graph, &binding, &exec->executor));
    for (int head = 0; head < b->graph->num_heads; head++) MX_TRY(list_output(exec, b->graph, head));
    return MX_OK;
}

mx_status mx_exec_bind(const mx_symbol *symbol, mx_context ctx, const mx_array_list *inputs,
                       const mx_array_list *params, unsigned flags, mx_exec **out) {
    if (flags & ~(unsigned)(MX_EXEC_INPUT_GRADS | MX_EXEC_PARAM_GRADS))
        return mx_fail(MX_ERR_UNSUPPORTED, "bind: this version does not know the flags %#x", flags);
    binder b = {.ctx = ctx};
    mx_exec *exec = mx_alloc_zeroed(1, sizeof *exec);
    mx_status status = exec ? mx_symbol_flatten(symbol, &b.graph) : MX_ERR_MEMORY;
    if (status == MX_OK) status = survey(&b, inputs, params);
    if (status == MX_OK) status = build(exec, &b, flags);
    mx_map_free(&b.positions);
    mx_scratch_free(&b.scratch);
    mx_graph_free(b.graph);
    if (status == MX_OK) {
        *out = exec;
        return MX_OK;
    }
    mx_exec_free(exec);
    mx_error_prepend("bind: ");
    return status;
}

void mx_exec_free(mx_exec *exec) {
    if (!exec) return;
    mx_executor_free(exec->executor);
    mx_array_list_free(exec->variables);
    mx_array_list_free(exec->outputs);
    mx_array_list_free(exec->grads);
    mx_array_list_free(exec->awaited);
    mx_copies_free(&exec->copies);
    mx_free(exec);
}

const mx_array_list *mx_exec_variables(const mx_exec *exec) { return exec->variables; }
const mx_array_list *mx_exec_outputs(const mx_exec *exec) { return exec->outputs; }
const mx_array_list *mx_exec_grads(const mx_exec *exec) { return exec->grads; }

static mx_status require_inputs(const mx_array_list *awaited) {
    enum { ONLY_ZEROED = 1 }; /* The version of a new array of zeros. */
    size_t count = 0;
    for (size_t i = 0; i < mx_array_list_count(awaited); i++) {
        const mx_storage *storage = mx_array_list_array(awaited, i)->storage;
        if (storage->version > ONLY_ZEROED || storage->is_exposed) continue;
        if (count == 0) mx_error_set("forward: neither the parameters nor the host gave values to");
        list_name(mx_array_list_name(awaited, i), ++count);
    }
    end_list(count);
    return count ? MX_ERR_STATE : MX_OK;
}

mx_status mx_exec_forward(mx_exec *exec, bool is_train) {
    MX_TRY(require_inputs(exec->awaited));
    MX_TRY(mx_copies_refresh(&exec->copies));
    return mx_executor_forward(exec->executor, is_train, MX_NO_OBSERVER);
}

mx_status mx_exec_backward(mx_exec *exec, mx_ndarray *const *head_grads, int count) {
    return mx_executor_backward(exec->executor, head_grads, count, MX_NO_OBSERVER);
}
