/* PlanMemory: a home for every value and workspace. Variables and heads live in their arrays. All else shares one
 * region of an arena for each context, by liveness. */
#pragma once

#include "autograd/graph/graph.h"
#include "autograd/graph/scratch.h"

/* What preparing a node has found. */
typedef struct mx_node_needs {
    bool runs;    /* Its kernel is called. */
    bool is_view; /* Instead, output 0 is the bytes of input 0. */
    size_t workspace_bytes;
} mx_node_needs;

typedef enum mx_home_kind { MX_NOWHERE, MX_IN_ARRAY, MX_IN_ARENA, MX_IN_CACHE, MX_IN_SPARE } mx_home_kind;

typedef struct mx_home {
    mx_home_kind kind;
    int index; /* Of the region, of the spare, or of the array: the variables count first, and then the heads. */
    size_t offset, bytes;
} mx_home;

typedef struct mx_arena_region {
    mx_context ctx;
    size_t bytes;
} mx_arena_region;

typedef struct mx_memory_plan {
    mx_home *values, *workspaces; /* For each value, and for each node. */
    mx_arena_region *regions;
    int num_regions;
    int num_spares;       /* Sparse values have no size to plan, so each frame has an array for each. */
    size_t planned_bytes; /* Of all the regions. */
    size_t cached_bytes;  /* Of what cached nodes leave for the others: a block of host memory for a frame. */
} mx_memory_plan;

/* The graph is placed and has its heads separated and its types and layouts known. `is_used` is for each value. The
 * plan's arrays come from `memory`. */
mx_status mx_plan_memory(const mx_graph *graph, const mx_node_needs *needs, const bool *is_used, bool reuses,
                         mx_scratch *memory, mx_memory_plan *plan);

/* What the graph's intermediate values would take if each had its own bytes. Mirrored nodes do not count. */
mx_status mx_unshared_bytes(const mx_graph *graph, size_t *bytes);

typedef struct mx_lifetime {
    int first, last; /* Times, both included. */
    size_t bytes;    /* A positive multiple of MX_ALIGNMENT. All together stay below 2^62. */
    size_t offset;   /* The result. */
} mx_lifetime;

/* Lays blocks out in one range of bytes, so that those alive at one time do not overlap. Reorders `blocks`. */
mx_status mx_assign_offsets(mx_lifetime **blocks, int count, size_t *total_bytes);
