/* The one rule for telling inputs, labels and parameters apart. */
#include <string.h>

#include "autograd/graph/inputs.h"
#include "autograd/passes/passes.h"
#include "ops/normalization/normalize.h"

static const char *const parameter_words[] = {"weight", "bias", "gamma", "beta", "mean", "var", "parameters", NULL};
static const char *const state_ports[] = {"state", "state_cell", NULL};

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0) words++;
    return *words != NULL;
}

/* "weight" of both "fc_weight" and "fc.weight". */
static const char *last_word(const char *name) {
    const char *word = name + strlen(name);
    while (word > name && word[-1] != '_' && word[-1] != '.') word--;
    return word;
}

static bool is_named_as_label(const char *name) {
    const size_t length = strlen(name), ending = strlen("label");
    return length >= ending && strcmp(name + length - ending, "label") == 0;
}

static bool is_named_as_optional(const char *name) {
    return strstr(name, "label") || strstr(name, "state") || strstr(name, "init_h") || strstr(name, "init_c");
}

/* Gluon and `export` write these tags on parameters, and not on inputs. */
static bool is_tagged_as_parameter(const mx_def *def) {
    return mx_def_tag(def, "__init__") || mx_def_tag(def, "__lr_mult__") || mx_def_tag(def, "__constant__");
}

/* By default a batch normalisation takes a gamma, and scales by 1 all the same. */
static bool is_fixed_gamma(const mx_node *node, int position) {
    return (node->op->flags & MX_OP_BATCH_NORM) && position == 1 && ((const mx_norm_attrs *)node->attrs)->fix_gamma;
}

typedef struct usage {
    bool is_mutated, as_parameter;
    bool reaches_label; /* Some node takes it, or what is computed from it, as a label. */
    bool reaches_head;  /* Other than as a label or a first state. */
} usage;

static void find_usage(const mx_graph *graph, usage *all) {
    for (int i = 0; i < graph->num_heads; i++) all[graph->heads[i].entry.node].reaches_head = true;
    for (int n = graph->num_nodes - 1; n >= 0; n--) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) {
            const mx_port_name port = mx_op_input_name(node->op, node->attrs, i);
            const bool is_label = strcmp(port.text, "label") == 0;
            usage *source = &all[mx_graph_input(graph, n, i).node];
            source->is_mutated |= mx_node_mutates(node, i);
            source->as_parameter |= mx_node_mutates(node, i) || is_among(port.text, parameter_words);
            if (!mx_node_reads(node, i) || is_among(port.text, state_ports) || is_fixed_gamma(node, i)) continue;
            source->reaches_label |= is_label || all[n].reaches_label;
            source->reaches_head |= !is_label && all[n].reaches_head;
        }
    }
}

static mx_role role_of(const mx_def *variable, usage use) {
    if (mx_def_tag(variable, MX_INPUT_TAG)) return MX_ROLE_INPUT;
    if (use.as_parameter || is_among(last_word(variable->name), parameter_words)) return MX_ROLE_PARAMETER;
    if (is_named_as_label(variable->name) || (use.reaches_label && !use.reaches_head)) return MX_ROLE_LABEL;
    if (!use.reaches_head || is_named_as_optional(variable->name)) return MX_ROLE_OPTIONAL;
    return is_tagged_as_parameter(variable) ? MX_ROLE_PARAMETER : MX_ROLE_INPUT;
}

mx_status mx_find_variable_uses(const mx_graph *graph, mx_variable_use *uses) {
    usage *all = mx_alloc_zeroed((size_t)graph->num_nodes, sizeof *all);
    if (!all) return MX_ERR_MEMORY;
    find_usage(graph, all);
    for (int i = 0; i < graph->num_variables; i++) {
        const usage use = all[graph->variables[i]];
        const mx_role role = role_of(graph->nodes[graph->variables[i]].def, use);
        uses[i] = (mx_variable_use){role, use.is_mutated,
                                    use.reaches_head && (role == MX_ROLE_INPUT || role == MX_ROLE_PARAMETER)};
    }
    mx_free(all);
    return MX_OK;
}
