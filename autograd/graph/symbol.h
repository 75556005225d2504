/* Symbols: the form of a graph that users compose. Nodes are shared and reference-counted, and a symbol is a list of
 * their outputs. Every question about a whole symbol is put to its flat graph. The caller owns each *out. */
#pragma once

#include "autograd/graph/graph.h"
#include "mx/symbol.h"

typedef struct mx_symbol_node mx_symbol_node;

typedef struct mx_symbol_entry {
    mx_symbol_node *node;
    int output;
    int version; /* As in mx_edge. */
} mx_symbol_entry;

struct mx_symbol_node {
    atomic_int references;
    mx_def *def;
    int64_t serial; /* Nodes are numbered as they are made. */
    int num_in, num_after;
    int version;               /* Of a variable: how many mutating nodes have been composed on it. */
    mx_symbol_node *next_dead; /* Releasing lists the nodes to free here, instead of recursing. */
    mx_symbol_entry edges[];   /* The inputs, then the control edges. */
};

struct mx_symbol {
    int num_outputs;
    mx_symbol_entry outputs[];
};

/* A symbol of these outputs, whose nodes it retains. */
mx_status mx_symbol_create(const mx_symbol_entry *outputs, int num_outputs, mx_symbol **out);

/* The visible outputs of a new node, or a new variable if `draft` has no operator. An input that is left out, or has no
 * node, becomes a variable "<node>_<input>". */
mx_status mx_symbol_compose(const mx_def *draft, const mx_symbol_entry *inputs, int num_inputs, mx_symbol **out);

/* The same, with control edges from the nodes of `num_after` further entries. */
mx_status mx_symbol_compose_after(const mx_def *draft, const mx_symbol_entry *inputs, int num_inputs, int num_after,
                                  mx_symbol **out);

/* Whether a node writes an input even in inference. A symbol loses that write unless some edge leads to the node. */
bool mx_node_always_mutates(const mx_node *node);

/* The definition of that variable: it inherits the node's tags, and is told how its operator would initialise it. */
mx_status mx_def_for_input(const mx_def *def, int position, mx_def **out);
const char *mx_default_initializer(const mx_def *def, int position); /* Text for __init__, or NULL. */

/* The one node that all the outputs come from, or NULL. */
mx_symbol_node *mx_symbol_only_node(const mx_symbol *symbol);

/* Nodes come depth-first from the heads, inputs left to right. */
mx_status mx_symbol_flatten(const mx_symbol *symbol, mx_graph **out);

/* No node so far has this serial, and none to come has a lower one. */
int64_t mx_symbol_next_serial(void);

/* The nodes in that order, as far back as the first that are older than `serial`. The caller frees the list. */
mx_status mx_symbol_nodes_since(const mx_symbol *symbol, int64_t serial, mx_symbol_node ***nodes, int *count);

/* Every variable and visible output, in that order of nodes. */
mx_status mx_symbol_internals(const mx_symbol *symbol, mx_symbol **out);

/* New operator nodes over other inputs: these go by variable, and one that is left out or has no node is kept. */
mx_status mx_symbol_substitute(const mx_symbol *symbol, const mx_symbol_entry *inputs, int num_inputs, mx_symbol **out);

/* All new nodes, for what the heads depend on. Types and traits are left behind. */
mx_status mx_symbol_of_graph(const mx_graph *graph, mx_symbol **out);
