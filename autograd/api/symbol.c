#include "autograd/graph/symbol.h"

#include <string.h>

#include "autograd/custom/custom.h"
#include "autograd/formats/json.h"
#include "autograd/graph/inputs.h"

mx_status mx_symbol_copy(const mx_symbol *symbol, mx_symbol **out) {
    return mx_symbol_create(symbol->outputs, symbol->num_outputs, out);
}

static mx_status take_graph(mx_graph *graph, mx_symbol **out) {
    const mx_status status = mx_symbol_of_graph(graph, out);
    mx_graph_free(graph);
    return status;
}

mx_status mx_symbol_load(const char *path, mx_symbol **out) {
    mx_graph *graph;
    MX_TRY(mx_graph_read((mx_graph_source){.path = path}, &graph, NULL));
    return take_graph(graph, out);
}

mx_status mx_symbol_load_memory(const char *text, size_t size, mx_symbol **out) {
    mx_graph *graph;
    MX_TRY(mx_graph_read((mx_graph_source){.bytes = text, .size = size}, &graph, NULL));
    return take_graph(graph, out);
}

mx_status mx_symbol_save(const char *path, const mx_symbol *symbol) {
    mx_graph *graph;
    MX_TRY(mx_symbol_flatten(symbol, &graph));
    const mx_status status = mx_graph_save(graph, path);
    mx_graph_free(graph);
    return status;
}

mx_status mx_symbol_variable(const char *name, mx_symbol **out) {
    if (!name) return mx_fail(MX_ERR_ARGUMENT, "a variable needs a name");
    return mx_symbol_compose(&(mx_def){.name = name}, NULL, 0, out);
}

mx_status mx_symbol_apply(const char *op, const char *name, mx_symbol *const *inputs, int num_inputs,
                          const char *const *attrs, mx_symbol **out) {
    if (num_inputs < 0) return mx_fail(MX_ERR_ARGUMENT, "%s: expected a count of inputs, got %d", op, num_inputs);
    mx_parsed_op p;
    MX_TRY(mx_parse_op(op, attrs, &p));
    mx_symbol_entry *entries = mx_alloc_zeroed((size_t)num_inputs, sizeof *entries);
    mx_status status = entries ? MX_OK : MX_ERR_MEMORY;
    for (int i = 0; status == MX_OK && i < num_inputs; i++) {
        if (!inputs[i]) continue;
        entries[i] = inputs[i]->outputs[0];
        if (inputs[i]->num_outputs != 1)
            status = mx_fail(MX_ERR_ARGUMENT, "expected one output in input %d, got %d", i, inputs[i]->num_outputs);
    }
    const mx_def draft = {.op = p.op, .attrs = &p.attrs, .name = name || !p.op->dynamic ? name : op, .given = p.given};
    if (status == MX_OK) status = mx_symbol_compose(&draft, entries, num_inputs, out);
    if (status != MX_OK) mx_error_prepend("%s: ", op);
    mx_op_release(p.op);
    mx_free(entries);
    return status;
}

static bool is_named(mx_symbol_entry entry, const char *name) {
    const mx_def *def = entry.node->def;
    const char *own = mx_own_output_name(def, entry.output);
    if (own && strcmp(name, own) == 0) return true;
    const size_t length = strlen(def->name);
    if (strncmp(name, def->name, length) != 0) return false;
    if (!name[length]) return entry.output == 0;
    return def->op && name[length] == '_' &&
           strcmp(name + length + 1, mx_op_output_name(def->op, def->attrs, entry.output).text) == 0;
}

/* From the end, as old graphs may give a variable's name to a later node. */
static mx_status find_output(const mx_symbol *all, const char *name, mx_symbol_entry *found) {
    for (int i = all->num_outputs; i-- > 0;)
        if (is_named(*found = all->outputs[i], name)) return MX_OK;
    mx_suggestion suggestion = {.wrong = name};
    for (int i = 0; i < all->num_outputs; i++) mx_suggestion_offer(&suggestion, all->outputs[i].node->def->name);
    mx_error_set("select: the graph has no output '%.200s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

mx_status mx_symbol_select(const mx_symbol *symbol, const char *const *names, int count, mx_symbol **out) {
    if (count < 1) return mx_fail(MX_ERR_ARGUMENT, "select: expected at least one name, got %d", count);
    mx_symbol *all;
    MX_TRY(mx_symbol_internals(symbol, &all));
    mx_symbol_entry *chosen = mx_alloc_zeroed((size_t)count, sizeof *chosen);
    mx_status status = chosen ? MX_OK : MX_ERR_MEMORY;
    for (int i = 0; status == MX_OK && i < count; i++) status = find_output(all, names[i], &chosen[i]);
    if (status == MX_OK) status = mx_symbol_create(chosen, count, out);
    mx_free(chosen);
    mx_symbol_free(all);
    return status;
}
