/* The flat form of a graph, on which passes work: one array of nodes, in the order in which they run.
 *
 * Every output of a node is a value, and values are numbered through the graph. The graph's attributes, which passes
 * fill in, are the typed fields of its nodes, values and heads. Adding a node moves the arrays, so hold on to numbers
 * and not pointers while building. */
#pragma once

#include "autograd/graph/def.h"
#include "ops/core/step.h"

enum { MX_NO_NODE = -1, MX_MAX_GRAPH_ITEMS = 1 << 24 /* Of values, and of edges. */ };

typedef struct mx_entry {
    int node, output;
} mx_entry;

#define MX_NO_ENTRY ((mx_entry){MX_NO_NODE, 0})

typedef struct mx_edge {
    mx_entry from;
    /* If that is a variable, how many nodes have mutated it so far, this one included. Until OrderMutation has run, the
     * order of a symbol's or a file's nodes may disagree with this. */
    int version;
} mx_edge;

typedef enum mx_mode { MX_FOLLOWS_RUN, MX_ALWAYS_TRAINS, MX_NEVER_TRAINS } mx_mode;

/* How a node runs. */
typedef struct mx_traits {
    mx_mode mode;
    int phase;      /* 0 for forward, 1 for backward. It never falls from one operator node to the next. */
    int stage;      /* In a trace, which has one phase: it rises wherever a backward pass starts or ends. */
    int origin;     /* The earlier node that this one differentiates or repeats, or MX_NO_NODE. */
    bool is_repeat; /* It computes its origin's outputs again, from the same draw, and mutates nothing. */
    mx_context ctx; /* Of type 0 until the node is placed. */
    /* Its results are kept from run to run, until a variable that a cached node reads has changed. It is on the CPU,
     * reads only variables and cached nodes, and makes no head. */
    bool is_cached;
    bool is_volatile; /* Of a variable: a host may write it unseen, so caching what is made from it gains nothing. */
} mx_traits;

typedef struct mx_node {
    mx_def *def;
    const mx_op *op; /* These two are the definition's. */
    const void *attrs;
    int num_in, num_out;
    int num_after; /* Control edges, which follow the inputs: nodes that must run first. */
    int first_edge, first_value;
    int position, version; /* Of a variable: its place in `variables`, and its latest version. */
    mx_traits traits;
} mx_node;

typedef struct mx_value_type {
    mx_shape shape;
    mx_dtype dtype;
    mx_layout layout; /* Of a variable, what its array is expected to have. Planning decides the others. */
} mx_value_type;

typedef struct mx_head {
    mx_entry entry;
    mx_req req;
    int phase;         /* It is delivered in this phase. */
    bool picks_layout; /* Its array will be made in the layout that planning decides, instead of plain. */
} mx_head;

typedef struct mx_graph {
    int num_nodes, num_edges, num_values, num_variables, num_heads;
    mx_node *nodes;
    mx_edge *edges;
    mx_value_type *values;
    /* Passes keep the variables and the heads in their places in these lists, and put new ones at the end. */
    int *variables; /* Node numbers. */
    mx_head *heads;
    mx_traits traits; /* What the next node is given. */
    size_t nodes_room, edges_room, values_room, variables_room, heads_room;
} mx_graph;

mx_status mx_graph_create(mx_graph **out);
mx_status mx_graph_copy(const mx_graph *graph, mx_graph **out);
void mx_graph_free(mx_graph *graph); /* Accepts NULL. */

/* Appends a node, whose values start unknown, and gives its first output. `inputs` must not point into the graph. */
mx_status mx_graph_add(mx_graph *graph, mx_def *def, const mx_entry *inputs, int num_inputs, mx_entry *first);

/* The same, with the definition made here. A NULL `op` makes a variable; see mx_def_create for the other NULLs. */
mx_status mx_graph_apply(mx_graph *graph, const mx_op *op, const void *attrs, const char *name, const mx_entry *inputs,
                         int num_inputs, mx_entry *first);

/* For a node that a pass derives from another: it is named "<name of `source`>_<suffix>". */
mx_status mx_graph_derive(mx_graph *graph, int source, const char *suffix, const mx_op *op, const void *attrs,
                          const mx_entry *inputs, int num_inputs, mx_entry *first);

/* Gives the latest node a control edge. */
mx_status mx_graph_add_after(mx_graph *graph, int earlier);

/* Overrides the version that an input of the latest node was given. */
void mx_graph_set_version(mx_graph *graph, int position, int version);

/* Gives a node the definition that mx_def_amend makes of its own. */
mx_status mx_graph_amend(mx_graph *graph, int node, const char *name, const mx_tag *tags, int num_tags);

mx_status mx_graph_add_head(mx_graph *graph, mx_head head);

/* Appends the operator nodes of `part`, with `inputs` in place of its variables, and gives an entry for each head. */
mx_status mx_graph_inline(mx_graph *graph, const mx_graph *part, const mx_entry *inputs, mx_entry *outputs);

static inline mx_entry mx_graph_input(const mx_graph *g, int node, int position) {
    return g->edges[g->nodes[node].first_edge + position].from;
}

static inline int mx_graph_value(const mx_graph *g, mx_entry entry) {
    return g->nodes[entry.node].first_value + entry.output;
}

static inline int mx_graph_input_value(const mx_graph *g, int node, int position) {
    return mx_graph_value(g, mx_graph_input(g, node, position));
}

static inline mx_value_type *mx_graph_type(const mx_graph *g, mx_entry entry) {
    return &g->values[mx_graph_value(g, entry)];
}

/* The inputs, then the outputs, as a step counts them. */
static inline int mx_graph_operand_value(const mx_graph *g, int node, int operand) {
    const mx_node *n = &g->nodes[node];
    return operand < n->num_in ? mx_graph_input_value(g, node, operand) : n->first_value + operand - n->num_in;
}

static inline bool mx_node_reads(const mx_node *n, int position) { return !mx_mask_has(n->op->shape_inputs, position); }

static inline bool mx_node_mutates(const mx_node *n, int position) {
    return n->op && !n->traits.is_repeat &&
           mx_op_writes_input(n->op, n->attrs, position, n->traits.mode != MX_NEVER_TRAINS);
}

/* A node's attributes. If it has no inputs, they are copied to `room`, with the shape that inference has completed. */
const void *mx_node_attrs_with_shape(const mx_graph *graph, int node, mx_attrs *room);

/* The most inputs and outputs that any node has between them. */
int mx_graph_most_operands(const mx_graph *graph);

/* For each node, notes the last node that mutates it, or MX_NO_NODE. A variable with one is an auxiliary state. */
void mx_graph_find_writers(const mx_graph *graph, int *last_writer);

/* Fails if two variables have one name. */
mx_status mx_graph_check_names(const mx_graph *graph);
