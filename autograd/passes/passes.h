/* The passes. One that takes `mx_graph *` fills in attributes. One that takes `mx_graph **` replaces the graph, and on
 * failure leaves one that the caller still owns. See also gradient.h, plan_memory.h and graph/json.h. */
#pragma once

#include "autograd/graph/graph.h"

/* InferShape and InferType add all that follows from what the values already say and from the variables' hints. They
 * fail on a contradiction, naming the node, and may leave unknowns. */
mx_status mx_infer_shapes(mx_graph *graph);
/* What nothing decides becomes float32 if it is an index, or with `defaults_all` if it is a variable. */
mx_status mx_infer_types(mx_graph *graph, bool defaults_all);

/* These fail if anything is still unknown, naming the first ten such variables. */
mx_status mx_require_shapes(const mx_graph *graph);
mx_status mx_require_types(const mx_graph *graph);

/* OrderMutation: adds control edges and moves nodes, so that each reads the version of a variable that it names. */
mx_status mx_order_mutation(mx_graph **graph);

/* Has a node read a copy of any variable that a later node mutates, so that its views and its gradient see the same. */
mx_status mx_isolate_reads(mx_graph **graph);

typedef struct mx_group {
    const char *name;
    mx_context ctx;
} mx_group;

/* PlaceDevice, in two steps. The first gives a context to each node that has none: its group's, its origin's, its first
 * placed input's, a consumer's, or else `ctx`. With no groups, __ctx_group__ is ignored. The second copies each value
 * once to every other context that reads it, and to `head_ctxs`, which is NULL or has one for each head. */
mx_status mx_assign_contexts(mx_graph *graph, mx_context ctx, const mx_group *groups, int num_groups);
mx_status mx_copy_across_contexts(mx_graph **graph, const mx_context *head_ctxs);

/* Notes which nodes a head or a mutation depends on, and which values are used. Both arrays start false. */
typedef enum mx_need { MX_NEEDS_BYTES, MX_NEEDS_SHAPES_TOO } mx_need;
void mx_find_needed(const mx_graph *graph, mx_need need, bool *nodes, bool *values);
mx_status mx_remove_dead_nodes(mx_graph **graph);

/* Adds copies until each head that is asked for is the only head of a value that can be made straight in its array. */
mx_status mx_separate_heads(mx_graph **graph);

/* Spells operators of our own with MXNet's, and fails, naming the node, at one that cannot be. */
mx_status mx_lower_for_mxnet(mx_graph **graph);

/* Part of that: spells each node that has MX_OP_PROMOTES with casts, if the dtype of its input is known. */
mx_status mx_lower_promotions(mx_graph **graph);

/* The optimising passes, which run in this order on a placed graph of known types, just before it is planned. */
typedef struct mx_optimizer {
    const char *name;
    mx_status (*run)(mx_graph **graph); /* NULL if it rewrites no graph, but is done while tracing or planning. */
} mx_optimizer;

extern const mx_optimizer mx_optimizers[]; /* Ends with {0}. */

/* Runs all but those whose positions are in `skipped`. */
mx_status mx_optimize(mx_graph **graph, mx_mask skipped);

/* The last of them has no `run`: it lets kernels pick the layouts of their outputs as a program is prepared. */
bool mx_carries_channels_last(mx_mask skipped);
