/* OrderMutation. An edge from a variable names the version that it reads. Sorting all accesses by variable and
 * version gives the read-after-write, write-after-read and write-after-write dependencies. Those become control
 * edges, and a topological sort then puts the nodes in an order that respects them. */
#include <stdlib.h>

#include "autograd/graph/rewrite.h"
#include "autograd/graph/scratch.h"
#include "autograd/passes/passes.h"

typedef struct access {
    int variable, version;
    bool is_read;
    int node;
} access;

typedef struct ordering {
    const mx_graph *graph;
    int *first_link; /* For each node, a list of those that it must follow. Links count from 1, and 0 ends. */
    struct link {
        int earlier, next;
    } * links;
    int num_links;
    int *follower; /* For each node, 1 + the latest node that was seen to have a control edge from it. */
} ordering;

/* By variable and version, with a version's writer before its readers. */
static int compare_accesses(const void *left, const void *right) {
    const access *a = left, *b = right;
    if (a->variable != b->variable) return a->variable < b->variable ? -1 : 1;
    if (a->version != b->version) return a->version < b->version ? -1 : 1;
    return a->is_read != b->is_read ? a->is_read - b->is_read : a->node - b->node;
}

static int list_accesses(const mx_graph *graph, const int *last_writer, access *accesses) {
    int count = 0;
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) {
            const mx_edge *edge = &graph->edges[node->first_edge + i];
            if (!graph->nodes[edge->from.node].op && last_writer[edge->from.node] != MX_NO_NODE)
                accesses[count++] = (access){edge->from.node, edge->version, !mx_node_mutates(node, i), n};
        }
    }
    qsort(accesses, (size_t)count, sizeof *accesses, compare_accesses);
    return count;
}

static void require(ordering *o, int earlier, int later) {
    if (earlier == later) return;
    o->links[++o->num_links] = (struct link){earlier, o->first_link[later]};
    o->first_link[later] = o->num_links;
}

/* A reader follows the writer of its version. A writer follows the readers before it, or if none the writer. */
static void link_accesses(ordering *o, const access *accesses, int count) {
    int writer = -1, first_reader = 0;
    for (int i = 0; i < count; i++) {
        if (i > 0 && accesses[i].variable != accesses[i - 1].variable) {
            writer = -1;
            first_reader = i;
        }
        if (writer >= 0 && (accesses[i].is_read || first_reader == i))
            require(o, accesses[writer].node, accesses[i].node);
        if (accesses[i].is_read) continue;
        for (int reader = first_reader; reader < i; reader++) require(o, accesses[reader].node, accesses[i].node);
        writer = i;
        first_reader = i + 1;
    }
}

typedef struct visit {
    enum { UNSEEN, ON_PATH, DONE } state;
    int parent, next_edge, next_link;
} visit;

static int next_predecessor(const ordering *o, int n, visit *v) {
    const mx_node *node = &o->graph->nodes[n];
    if (v->next_edge < node->num_in + node->num_after) return mx_graph_input(o->graph, n, v->next_edge++).node;
    if (!v->next_link) return MX_NO_NODE;
    const struct link link = o->links[v->next_link];
    v->next_link = link.next;
    return link.earlier;
}

/* Depth first, so a node moves only if it has to. */
static mx_status sort_nodes(const ordering *o, visit *visits, int *order) {
    int count = 0;
    for (int root = 0; root < o->graph->num_nodes; root++) {
        if (visits[root].state == UNSEEN) visits[root] = (visit){ON_PATH, MX_NO_NODE, 0, o->first_link[root]};
        for (int n = root; visits[root].state != DONE;) {
            const int earlier = next_predecessor(o, n, &visits[n]);
            if (earlier == MX_NO_NODE) {
                visits[n].state = DONE;
                order[count++] = n;
                n = visits[n].parent;
            } else if (visits[earlier].state == UNSEEN) {
                visits[earlier] = (visit){ON_PATH, n, 0, o->first_link[earlier]};
                n = earlier;
            } else if (visits[earlier].state == ON_PATH) {
                return mx_fail(MX_ERR_ARGUMENT, "the versions of mutated variables make a cycle through node '%.200s'",
                               o->graph->nodes[n].def->name);
            }
        }
    }
    return MX_OK;
}

static mx_status keep_with_links(mx_rewriter *r, int n, void *context) {
    const ordering *o = context;
    const mx_node *node = &r->from->nodes[n];
    MX_TRY(mx_rewrite_keep(r, n));
    for (int i = 0; i < node->num_after; i++) o->follower[mx_graph_input(r->from, n, node->num_in + i).node] = n + 1;
    for (int link = o->first_link[n]; link; link = o->links[link].next) {
        const int earlier = o->links[link].earlier;
        if (o->follower[earlier] != n + 1)
            MX_TRY(mx_graph_add_after(r->to, mx_rewritten(r, (mx_entry){earlier, 0}).node));
        o->follower[earlier] = n + 1;
    }
    return MX_OK;
}

static mx_status order_in(mx_graph **graph, mx_scratch *scratch) {
    const int num_nodes = (*graph)->num_nodes, num_edges = (*graph)->num_edges;
    ordering o = {*graph, MX_SCRATCH(scratch, int, num_nodes), MX_SCRATCH(scratch, struct link, 2 * num_edges + 1), 0,
                  MX_SCRATCH(scratch, int, num_nodes)};
    int *last_writer = MX_SCRATCH(scratch, int, num_nodes), *order = MX_SCRATCH(scratch, int, num_nodes);
    access *accesses = MX_SCRATCH(scratch, access, num_edges);
    visit *visits = MX_SCRATCH(scratch, visit, num_nodes);
    if (scratch->has_failed) return MX_ERR_MEMORY;
    mx_graph_find_writers(*graph, last_writer);
    link_accesses(&o, accesses, list_accesses(*graph, last_writer, accesses));
    if (!o.num_links) return MX_OK;
    MX_TRY(sort_nodes(&o, visits, order));
    return mx_graph_rewrite_in_order(graph, order, keep_with_links, &o);
}

mx_status mx_order_mutation(mx_graph **graph) {
    mx_scratch scratch = {0};
    const mx_status status = order_in(graph, &scratch);
    mx_scratch_free(&scratch);
    return status;
}
