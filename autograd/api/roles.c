#include "autograd/api/roles.h"

#include <string.h>

static const char *const parameter_words[] = {"weight", "bias", "gamma", "beta", "parameters", NULL};
static const char *const optional_ports[] = {"label", "state", "state_cell", NULL};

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

static bool is_named_as_optional(const char *name) {
    return strstr(name, "label") || strstr(name, "state") || strstr(name, "init_h") || strstr(name, "init_c");
}

/* Gluon and our own `export` write these tags on parameters, and not on inputs. */
static bool is_tagged_as_parameter(const mx_def *def) {
    return mx_def_tag(def, "__init__") || mx_def_tag(def, "__lr_mult__") ||
           (mx_def_tag(def, MX_SHAPE_TAG) && mx_def_tag(def, MX_DTYPE_TAG));
}

typedef struct usage {
    bool as_parameter;
    bool reaches_head; /* By some way that passes through no optional port. */
} usage;

static void find_uses(const mx_graph *graph, usage *uses) {
    for (int i = 0; i < graph->num_heads; i++) uses[graph->heads[i].entry.node].reaches_head = true;
    for (int n = graph->num_nodes - 1; n >= 0; n--) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) {
            const mx_port_name port = mx_op_input_name(node->op, node->attrs, i);
            usage *source = &uses[mx_graph_input(graph, n, i).node];
            source->as_parameter |= mx_node_mutates(node, i) || is_among(port.text, parameter_words);
            source->reaches_head |=
                uses[n].reaches_head && mx_node_reads(node, i) && !is_among(port.text, optional_ports);
        }
    }
}

static mx_role role_of(const mx_def *variable, usage use) {
    if (use.as_parameter || is_among(last_word(variable->name), parameter_words)) return MX_ROLE_PARAMETER;
    if (!use.reaches_head || is_named_as_optional(variable->name)) return MX_ROLE_OPTIONAL;
    return is_tagged_as_parameter(variable) ? MX_ROLE_PARAMETER : MX_ROLE_INPUT;
}

mx_role *mx_find_roles(const mx_graph *graph, mx_scratch *scratch) {
    mx_role *roles = MX_SCRATCH(scratch, mx_role, graph->num_variables);
    usage *uses = MX_SCRATCH(scratch, usage, graph->num_nodes);
    if (scratch->has_failed) return NULL;
    find_uses(graph, uses);
    for (int i = 0; i < graph->num_variables; i++)
        roles[i] = role_of(graph->nodes[graph->variables[i]].def, uses[graph->variables[i]]);
    return roles;
}
