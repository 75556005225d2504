#include "autograd/api/signature.h"

#include <stdlib.h>
#include <string.h>

#include "autograd/graph/inputs.h"
#include "autograd/graph/symbol.h"
#include "autograd/passes/passes.h"
#include "ndarray/core/array.h"

char *mx_entry_name(const mx_graph *graph, mx_entry entry) {
    const mx_def *def = graph->nodes[entry.node].def;
    const char *own = mx_own_output_name(def, entry.output);
    if (own) return mx_strdup(own);
    return mx_join_names(def->name, mx_op_output_name(def->op, def->attrs, entry.output).text);
}

const char *mx_without_prefix(const char *name) {
    const size_t length = strlen("arg:");
    return strncmp(name, "arg:", length) == 0 || strncmp(name, "aux:", length) == 0 ? name + length : name;
}

static const char *variable_name(const mx_graph *graph, int position) {
    return graph->nodes[graph->variables[position]].def->name;
}

mx_status mx_refuse_input(const mx_graph *graph, const char *name) {
    mx_suggestion suggestion = {.wrong = name};
    for (int i = 0; i < graph->num_variables; i++) mx_suggestion_offer(&suggestion, variable_name(graph, i));
    mx_error_set("the graph has no input '%.200s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

static mx_status declare(mx_graph *graph, const mx_value_info *known) {
    if (!known->name) return mx_fail(MX_ERR_ARGUMENT, "expected values with names");
    int position = 0;
    while (position < graph->num_variables && strcmp(variable_name(graph, position), known->name) != 0) position++;
    if (position == graph->num_variables) return mx_refuse_input(graph, known->name);
    if (known->rank < MX_UNKNOWN || known->rank > MX_MAX_RANK || (known->rank > 0 && !known->dims))
        return mx_fail(MX_ERR_SHAPE, "expected the lengths of at most %d axes for '%.200s'", MX_MAX_RANK, known->name);
    if (known->dtype != MX_DTYPE_UNKNOWN && !mx_dtype_is_valid(known->dtype))
        return mx_fail(MX_ERR_DTYPE, "expected a dtype for '%.200s', got %d", known->name, known->dtype);
    mx_value_type *type = mx_graph_type(graph, (mx_entry){graph->variables[position], 0});
    *type = (mx_value_type){.shape.rank = known->rank, .dtype = known->dtype};
    for (int axis = 0; axis < known->rank; axis++) type->shape.dims[axis] = known->dims[axis];
    return mx_shape_check_size(&type->shape);
}

static mx_value_kind kind_of(mx_variable_use use) {
    static const mx_value_kind kinds[] = {[MX_ROLE_INPUT] = MX_VALUE_INPUT,
                                          [MX_ROLE_LABEL] = MX_VALUE_LABEL,
                                          [MX_ROLE_OPTIONAL] = MX_VALUE_OPTIONAL,
                                          [MX_ROLE_PARAMETER] = MX_VALUE_PARAMETER};
    return use.is_auxiliary && use.role == MX_ROLE_PARAMETER ? MX_VALUE_STATISTIC : kinds[use.role];
}

static mx_status append(mx_signature *signature, mx_entry entry, mx_value_kind kind) {
    const mx_value_type *type = mx_graph_type(signature->graph, entry);
    const char *place =
        kind == MX_VALUE_INPUT ? mx_def_tag(signature->graph->nodes[entry.node].def, MX_INPUT_TAG) : NULL;
    char *name = mx_entry_name(signature->graph, entry);
    if (!name) return MX_ERR_MEMORY;
    signature->listed[signature->count] = (struct mx_listed_value){
        .info = {name, type->dtype, type->shape.rank, type->shape.dims, kind},
        .entry = entry,
        .order = place ? strtol(place, NULL, 10) : MX_MAX_GRAPH_ITEMS + signature->count,
        .name = name,
    };
    signature->count++;
    return MX_OK;
}

static int compare_orders(const void *first, const void *second) {
    const struct mx_listed_value *a = first, *b = second;
    return (a->order > b->order) - (a->order < b->order);
}

static mx_status list(mx_signature *signature) {
    const mx_graph *graph = signature->graph;
    signature->listed =
        mx_alloc_zeroed((size_t)graph->num_variables + (size_t)graph->num_heads, sizeof *signature->listed);
    mx_variable_use *uses = mx_alloc_zeroed((size_t)graph->num_variables, sizeof *uses);
    mx_status status = signature->listed && uses ? mx_find_variable_uses(graph, uses) : MX_ERR_MEMORY;
    for (int i = 0; status == MX_OK && i < graph->num_variables; i++)
        status = append(signature, (mx_entry){graph->variables[i], 0}, kind_of(uses[i]));
    mx_free(uses);
    if (status == MX_OK) qsort(signature->listed, (size_t)signature->count, sizeof *signature->listed, compare_orders);
    for (int i = 0; status == MX_OK && i < graph->num_heads; i++)
        status = append(signature, graph->heads[i].entry, MX_VALUE_OUTPUT);
    return status;
}

static mx_status infer(mx_signature *signature, const mx_symbol *symbol, const mx_value_info *known, int num_known) {
    MX_TRY(mx_symbol_flatten(symbol, &signature->graph));
    MX_TRY(mx_graph_check_names(signature->graph));
    for (int i = 0; i < num_known; i++) MX_TRY(declare(signature->graph, &known[i]));
    MX_TRY(mx_infer_shapes(signature->graph));
    MX_TRY(mx_infer_types(signature->graph, true));
    return list(signature);
}

mx_status mx_symbol_signature(const mx_symbol *symbol, const mx_value_info *known, int num_known, mx_signature **out) {
    mx_signature *signature = mx_alloc_zeroed(1, sizeof *signature);
    const mx_status status = signature ? infer(signature, symbol, known, num_known) : MX_ERR_MEMORY;
    if (status == MX_OK)
        *out = signature;
    else
        mx_signature_free(signature);
    return status;
}

void mx_signature_free(mx_signature *signature) {
    if (!signature) return;
    for (int i = 0; i < signature->count; i++) mx_free(signature->listed[i].name);
    mx_free(signature->listed);
    mx_graph_free(signature->graph);
    mx_free(signature);
}

const mx_value_info *mx_signature_at(const mx_signature *signature, int index) {
    return index >= 0 && index < signature->count ? &signature->listed[index].info : NULL;
}

const mx_value_info *mx_signature_find(const mx_signature *signature, const char *name) {
    for (int i = 0; name && i < signature->count; i++)
        if (strcmp(signature->listed[i].name, name) == 0) return &signature->listed[i].info;
    return NULL;
}

mx_status mx_signature_zeros(const mx_signature *signature, int index, mx_context ctx, mx_ndarray **out) {
    const mx_value_type *type = mx_graph_type(signature->graph, signature->listed[index].entry);
    if (mx_shape_is_known(&type->shape)) return mx_array_zeros(&type->shape, type->dtype, ctx, out);
    return mx_fail(MX_ERR_SHAPE, "the shape of '%.200s' does not follow from those that are known",
                   signature->listed[index].name);
}

mx_status mx_signature_make_zeros(const mx_signature *signature, mx_signature_test *is_wanted, mx_context ctx,
                                  mx_array_list **out) {
    mx_array_list *list = NULL;
    mx_status status = mx_array_list_create(&list);
    for (int i = 0; status == MX_OK && i < signature->count; i++) {
        if (!is_wanted(signature, i)) continue;
        mx_ndarray *zeros = NULL;
        status = mx_signature_zeros(signature, i, ctx, &zeros);
        if (status == MX_OK) status = mx_array_list_append(list, signature->listed[i].name, zeros);
        mx_ndarray_release(zeros);
    }
    if (status == MX_OK)
        *out = list;
    else
        mx_array_list_free(list);
    return status;
}

static bool is_fed(const mx_signature *signature, int index) {
    const mx_value_kind kind = signature->listed[index].info.kind;
    return kind == MX_VALUE_INPUT || kind == MX_VALUE_LABEL;
}

mx_status mx_signature_make_inputs(const mx_signature *signature, mx_context ctx, mx_array_list **out) {
    return mx_signature_make_zeros(signature, is_fed, ctx, out);
}
