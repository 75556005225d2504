/* Running a graph as eager calls, which the tape records and a trace sees like any others. It needs no shapes and no
 * plan, so it suits a graph that runs once, or whose gradient is the tape's business. */
#pragma once

#include "autograd/graph/graph.h"
#include "ops/core/invoke.h"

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
