/* A graph that is part of an operator: the body of a loop, a branch, or the gradient rule of a custom operator. */
#pragma once

#include "autograd/graph/symbol.h"
#include "ops/core/builder.h"

typedef struct mx_subgraph {
    mx_graph *graph;
    int *sources; /* For each variable, which of the operator's values it is. */
} mx_subgraph;

/* Describes the graph's calls on `values`, and gives a value for each head. */
void mx_b_inline(mx_builder *builder, const mx_subgraph *part, const mx_value *values, mx_value *heads);

/* A copy whose variables are in depth-first order, by which MXNet numbers a subgraph's inputs. */
mx_status mx_subgraph_normalize(const mx_graph *graph, mx_graph **out);

/* Cuts out the operator nodes of `symbol` that were made since `mark`. Each variable, and each output of an older node,
 * that they read becomes a variable of *graph, and is an output of *inputs, which is NULL if there are none. Those of
 * `kept`, which may be NULL, are among them even if nothing reads them. As MXNet requires, the variables have names of
 * their own, and each head is a new value. */
mx_status mx_subgraph_cut(const mx_symbol *symbol, int64_t mark, const mx_symbol *kept, mx_graph **graph,
                          mx_symbol **inputs);
