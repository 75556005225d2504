/* Between graphs and eager calls, in both directions. */
#pragma once

#include "autograd/graph/graph.h"
#include "ndarray/core/array.h"
#include "ops/core/invoke.h"

/* Running a graph as eager calls, which the tape records and a trace sees like any others. It needs no shapes and no
 * plan, so it suits a graph that runs once, or whose gradient is the tape's business. */

typedef struct mx_eager_run {
    mx_ndarray *const *variables; /* By position. */
    mx_ndarray **heads;           /* Each receives a new reference, unless the run fails. */
    mx_context ctx;               /* For the nodes that have no inputs. */
    /* Makes a node's call, once it has chosen the mode, and whether to record. */
    mx_status (*invoke)(void *context, int node, mx_invocation *call);
    void *context;
} mx_eager_run;

/* The graph has its mutations in order. Each value is released after its last use. Errors name the node. */
mx_status mx_graph_run_eagerly(const mx_graph *graph, const mx_eager_run *run);

/* What the tape recorded, as a graph. */

/* Each marked array becomes one variable, and so does each use of an array that is not on the tape. They are named
 * var0, var1 and so on, depth-first from the heads, and the nodes node0, node1... The caller owns *out. */
mx_status mx_graph_from_tape(mx_ndarray *const *heads, int num_heads, mx_graph **out);
