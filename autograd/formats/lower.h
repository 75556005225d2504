/* Writing a graph in operators that mean the same to MXNet. */
#pragma once

#include "autograd/graph/graph.h"

/* Decomposes what MXNet lacks or would compute otherwise. Fails, naming the node, at an operator that cannot be.
 * Subgraphs stay as they are, but the inputs of their nodes are left with the dtypes that can be deduced. */
mx_status mx_lower_for_mxnet(mx_graph **graph);

/* A copy of a control-flow node's subgraph, whose variables have the dtypes of the node's inputs. The caller owns it.
 */
mx_status mx_copy_typed_subgraph(const mx_graph *graph, int node, int part, mx_graph **out);
