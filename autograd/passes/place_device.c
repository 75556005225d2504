#include <string.h>

#include "autograd/graph/rewrite.h"
#include "autograd/passes/passes.h"
#include "ops/elementwise/elementwise.h"

static bool is_placed(const mx_node *node) { return node->traits.ctx.type != 0; }

static mx_status place_by_group(mx_node *node, const mx_group *groups, int num_groups) {
    const char *name = num_groups ? mx_def_tag(node->def, MX_GROUP_TAG) : NULL;
    if (!name) return MX_OK;
    for (int i = 0; i < num_groups; i++) {
        if (strcmp(groups[i].name, name) != 0) continue;
        node->traits.ctx = groups[i].ctx;
        return MX_OK;
    }
    mx_error_set("its group '%.200s' is not in group2ctx", name);
    mx_def_blame(node->def);
    return MX_ERR_ARGUMENT;
}

static void follow(mx_node *node, const mx_node *leader) {
    if (!is_placed(node)) node->traits.ctx = leader->traits.ctx;
}

mx_status mx_assign_contexts(mx_graph *graph, mx_context ctx, const mx_group *groups, int num_groups) {
    mx_node *nodes = graph->nodes;
    for (int n = 0; n < graph->num_nodes; n++) {
        if (!is_placed(&nodes[n])) MX_TRY(place_by_group(&nodes[n], groups, num_groups));
        if (nodes[n].traits.origin != MX_NO_NODE) follow(&nodes[n], &nodes[nodes[n].traits.origin]);
        for (int i = 0; i < nodes[n].num_in; i++) follow(&nodes[n], &nodes[mx_graph_input(graph, n, i).node]);
    }
    for (int n = graph->num_nodes - 1; n >= 0; n--) {
        if (!is_placed(&nodes[n])) nodes[n].traits.ctx = ctx;
        for (int i = 0; i < nodes[n].num_in; i++) follow(&nodes[mx_graph_input(graph, n, i).node], &nodes[n]);
    }
    return MX_OK;
}

/* For each old value, a list of its copies. Links count from 1, and 0 ends. */
typedef struct copies {
    int *first_link, count;
    struct copy {
        mx_entry entry;
        int version, next;
    } * links;
} copies;

static bool crosses(const mx_graph *graph, int n, int position) {
    const mx_node *node = &graph->nodes[n], *source = &graph->nodes[mx_graph_input(graph, n, position).node];
    return !(node->op->flags & MX_OP_CROSSES_CONTEXTS) && mx_node_reads(node, position) &&
           !mx_context_equal(node->traits.ctx, source->traits.ctx);
}

static mx_status read_copy(mx_rewriter *r, int n, int position, copies *c) {
    const mx_edge *edge = &r->from->edges[r->from->nodes[n].first_edge + position];
    const mx_entry source = r->operands[position];
    const mx_traits traits = r->to->traits;
    int *first = &c->first_link[mx_graph_value(r->from, edge->from)];
    for (int link = *first; link && c->links[link].version == edge->version; link = c->links[link].next) {
        r->operands[position] = c->links[link].entry;
        if (mx_context_equal(r->to->nodes[c->links[link].entry.node].traits.ctx, traits.ctx)) return MX_OK;
    }
    r->to->traits = (mx_traits){.phase = traits.phase, .origin = MX_NO_NODE, .ctx = traits.ctx};
    MX_TRY(mx_graph_derive(r->to, source.node, "copy", &mx_op_cross_device_copy, NULL, &source, 1,
                           &r->operands[position]));
    r->to->traits = traits;
    *mx_graph_type(r->to, r->operands[position]) = *mx_graph_type(r->to, source);
    c->links[++c->count] = (struct copy){r->operands[position], edge->version, *first};
    *first = c->count;
    return MX_OK;
}

static mx_status keep_with_copies(mx_rewriter *r, int n, void *context) {
    const mx_node *node = &r->from->nodes[n];
    for (int i = 0; i < node->num_in; i++) {
        if (!crosses(r->from, n, i)) continue;
        if (mx_node_mutates(node, i)) {
            const mx_node *state = &r->from->nodes[mx_graph_input(r->from, n, i).node];
            mx_error_set("it runs on %s, so it cannot write to '%.200s' on %s", MX_CONTEXT_TEXT(node->traits.ctx),
                         state->def->name, MX_CONTEXT_TEXT(state->traits.ctx));
            mx_def_blame(node->def);
            return MX_ERR_ARGUMENT;
        }
        MX_TRY(read_copy(r, n, i, context));
    }
    return mx_rewrite_keep(r, n);
}

mx_status mx_copy_across_contexts(mx_graph **graph) {
    mx_graph *g = *graph;
    int num_crossings = 0;
    for (int n = 0; n < g->num_nodes; n++)
        for (int i = 0; i < g->nodes[n].num_in; i++) num_crossings += crosses(g, n, i);
    if (!num_crossings) return MX_OK;
    copies c = {mx_alloc_zeroed((size_t)g->num_values, sizeof *c.first_link), 0,
                mx_alloc_zeroed((size_t)num_crossings + 1, sizeof *c.links)};
    const mx_status status = c.first_link && c.links ? mx_graph_rewrite(graph, keep_with_copies, &c) : MX_ERR_MEMORY;
    mx_free(c.first_link);
    mx_free(c.links);
    return status;
}
