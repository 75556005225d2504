/* Replaces nodes with the calls that their operators' `decompose` hooks describe. */
#include "autograd/graph/rewrite.h"
#include "autograd/graph/scratch.h"
#include "autograd/passes/passes.h"
#include "ops/core/recipe.h"

/* What the hook made of one node. */
typedef struct replacement {
    mx_recipe recipe;
    mx_value *out; /* For each visible output. NULL if the node stays. */
} replacement;

static mx_status ask_hook(const mx_graph *graph, int n, mx_scratch *scratch, replacement *made) {
    const mx_node *node = &graph->nodes[n];
    const int num_out = mx_op_num_visible(node->op, node->attrs);
    mx_value *in = MX_SCRATCH(scratch, mx_value, node->num_in), *out = MX_SCRATCH(scratch, mx_value, num_out);
    mx_shape *shapes = MX_SCRATCH(scratch, mx_shape, node->num_in);
    mx_dtype *dtypes = MX_SCRATCH(scratch, mx_dtype, node->num_in);
    if (scratch->has_failed) return MX_ERR_MEMORY;
    mx_recipe_open(&made->recipe, node->op, node->num_in);
    for (int i = 0; i < node->num_in; i++) {
        const mx_value_type *type = mx_graph_type(graph, mx_graph_input(graph, n, i));
        in[i].id = mx_recipe_input_id(&made->recipe, i);
        shapes[i] = type->shape;
        dtypes[i] = type->dtype;
    }
    const mx_decomposition call = {node->op, node->attrs, node->num_in, num_out, in, shapes, dtypes, NULL};
    node->op->decompose(&made->recipe, &call, out);
    made->out = out[0].id ? out : NULL;
    return mx_recipe_close(&made->recipe, out, num_out);
}

/* Every call keeps the old node's tags. The one that makes output 0 keeps its name too. */
static mx_status add_call(mx_graph *graph, const mx_def *old, const replacement *made, int index,
                          const mx_entry *inputs, mx_entry *first) {
    const mx_recipe_step *step = &made->recipe.steps[index];
    mx_scratch scratch = {0};
    const char *name = step->first_output == made->out[0].id
                           ? old->name
                           : mx_scratch_text(&scratch, "%s_%s%d", old->name, step->op->name, index);
    const mx_mask given = step->op->schema == old->op->schema ? old->given : 0;
    const mx_def draft = {step->op, mx_recipe_attrs(&made->recipe, step), name, given, old->num_tags, old->tags, 0};
    mx_def *def = NULL;
    mx_status status = name ? mx_def_create(&draft, &def) : MX_ERR_MEMORY;
    if (status == MX_OK) status = mx_graph_add(graph, def, inputs, step->num_in, first);
    mx_def_release(def);
    mx_scratch_free(&scratch);
    return status;
}

/* `entries` has room for each value of the recipe, and then for the inputs of any call. */
static mx_status add_calls(mx_rewriter *r, int n, const replacement *made, mx_entry *entries) {
    const mx_node *node = &r->from->nodes[n];
    const mx_recipe *recipe = &made->recipe;
    mx_entry *inputs = entries + recipe->num_values, first;
    for (int i = 0; i < node->num_in; i++) entries[mx_recipe_input_id(recipe, i)] = r->operands[i];
    for (int s = 0; s < recipe->num_steps; s++) {
        const mx_recipe_step *step = &recipe->steps[s];
        if (!step->is_needed) continue;
        for (int i = 0; i < step->num_in; i++) inputs[i] = entries[mx_recipe_inputs(recipe, step)[i].id];
        MX_TRY(add_call(r->to, node->def, made, s, inputs, &first));
        for (int i = 0; i < step->num_out; i++) entries[step->first_output + i] = (mx_entry){first.node, i};
    }
    for (int i = 0; i < mx_op_num_visible(node->op, node->attrs); i++)
        mx_rewrite_map(r, (mx_entry){n, i}, entries[made->out[i].id]);
    return MX_OK;
}

static mx_status replace_node(mx_rewriter *r, int n, void *replacements) {
    const replacement *made = (const replacement *)replacements + n;
    if (!made->out) return mx_rewrite_keep(r, n);
    mx_entry *entries = mx_alloc_zeroed((size_t)made->recipe.num_values + made->recipe.num_operands, sizeof *entries);
    const mx_status status = entries ? add_calls(r, n, made, entries) : MX_ERR_MEMORY;
    mx_free(entries);
    return status;
}

static bool is_due(const mx_node *node, mx_op_filter *is_chosen, const void *context) {
    return node->op && node->op->decompose && !node->op->dynamic && is_chosen(node->op, context);
}

static bool any_is_due(const mx_graph *graph, mx_op_filter *is_chosen, const void *context) {
    for (int n = 0; n < graph->num_nodes; n++)
        if (is_due(&graph->nodes[n], is_chosen, context)) return true;
    return false;
}

mx_status mx_decompose(mx_graph **graph, mx_op_filter *is_chosen, const void *context) {
    if (!any_is_due(*graph, is_chosen, context)) return MX_OK;
    MX_TRY(mx_order_mutation(graph));
    const int num_nodes = (*graph)->num_nodes;
    mx_scratch scratch = {0};
    replacement *made = MX_SCRATCH(&scratch, replacement, num_nodes);
    if (!made) return MX_ERR_MEMORY;
    mx_status status = MX_OK;
    bool any_changes = false;
    for (int n = 0; n < num_nodes && status == MX_OK; n++) {
        if (is_due(&(*graph)->nodes[n], is_chosen, context)) status = ask_hook(*graph, n, &scratch, &made[n]);
        any_changes |= made[n].out != NULL;
    }
    if (status == MX_OK && any_changes) status = mx_graph_rewrite(graph, replace_node, made);
    for (int n = 0; n < num_nodes; n++) mx_recipe_free(&made[n].recipe);
    mx_scratch_free(&scratch);
    return status;
}
