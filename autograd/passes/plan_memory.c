/* Memory planning by liveness, much as registers are allocated. A backward sweep finds each value's last use,
 * counting its views' uses too. A forward sweep then gives each value and workspace a block with that live range. An
 * output that can be computed in place takes over the block of an input that dies at its node, and extends its
 * range. Last, assign_offsets.c packs each context's blocks into one region, in which those that are live together
 * do not overlap. */
#include "autograd/passes/plan_memory.h"

#define MOST_BYTES ((size_t)1 << 62)

typedef struct block {
    mx_lifetime lifetime; /* In node numbers. */
    int region;
} block;

/* Until the blocks have offsets, the index of a home in the arena is its block. */
typedef struct planner {
    const mx_graph *graph;
    const mx_node_needs *needs;
    const bool *is_used;
    bool reuses;
    mx_memory_plan *plan;
    int *last_use;      /* For each value, of it or of any view of it. */
    bool *outlives_run; /* Likewise: it is cached, and read by a node that is not cached along with it. */
    block *blocks;
    int num_blocks;
    size_t all_bytes;
} planner;

static size_t bytes_of(const mx_value_type *type) {
    return mx_is_sparse(type->layout) ? 0 : (size_t)mx_shape_size(&type->shape) * mx_dtype_size(type->dtype);
}

static mx_status add_bytes(size_t *total, size_t bytes) {
    if (bytes >= MOST_BYTES - *total) return mx_fail(MX_ERR_MEMORY, "out of memory: the graph needs over 2^62 bytes");
    *total += bytes;
    return MX_OK;
}

static void find_last_uses(const planner *p) {
    const mx_graph *graph = p->graph;
    for (int n = graph->num_nodes - 1; n >= 0; n--) {
        const mx_node *node = &graph->nodes[n];
        for (int i = 0; i < node->num_in; i++) {
            int *last = &p->last_use[mx_graph_input_value(graph, n, i)];
            if (p->needs[n].runs && mx_node_reads(node, i)) *last = (int)mx_max(*last, n);
            if (p->needs[n].is_view && i == 0) *last = (int)mx_max(*last, mx_max(n, p->last_use[node->first_value]));
        }
    }
}

static void find_cached(const planner *p) {
    const mx_graph *graph = p->graph;
    for (int n = graph->num_nodes - 1; n >= 0; n--) {
        const mx_node *node = &graph->nodes[n];
        const bool is_view = p->needs[n].is_view;
        for (int i = 0; i < (is_view ? 1 : p->needs[n].runs ? node->num_in : 0); i++) {
            const mx_traits *source = &graph->nodes[mx_graph_input(graph, n, i).node].traits;
            const bool is_apart = !node->traits.is_cached || source->phase != node->traits.phase;
            p->outlives_run[mx_graph_input_value(graph, n, i)] |=
                source->is_cached && mx_node_reads(node, i) &&
                (is_apart || (is_view && p->outlives_run[node->first_value]));
        }
    }
}

static int region_of(mx_memory_plan *plan, mx_context ctx) {
    int region = 0;
    while (region < plan->num_regions && !mx_context_equal(plan->regions[region].ctx, ctx)) region++;
    if (region == plan->num_regions) plan->regions[plan->num_regions++].ctx = ctx;
    return region;
}

static mx_status new_block(planner *p, int n, int last, size_t bytes, mx_home *home) {
    MX_TRY(add_bytes(&p->all_bytes, bytes));
    const mx_lifetime lifetime = {n, p->reuses ? last : p->graph->num_nodes, mx_align_up(bytes ? bytes : 1), 0};
    p->blocks[p->num_blocks] = (block){lifetime, region_of(p->plan, p->graph->nodes[n].traits.ctx)};
    *home = (mx_home){MX_IN_ARENA, p->num_blocks++, 0, bytes};
    return MX_OK;
}

static bool can_overwrite(const planner *p, int n, int position) {
    const mx_graph *graph = p->graph;
    const mx_node *node = &graph->nodes[n];
    const mx_entry input = mx_graph_input(graph, n, position);
    const mx_value_type *in = mx_graph_type(graph, input), *out = &graph->values[node->first_value];
    return mx_mask_has(node->op->in_place, position) && in->dtype == out->dtype && in->layout == out->layout &&
           mx_shape_equal(&in->shape, &out->shape) &&
           mx_context_equal(graph->nodes[input.node].traits.ctx, node->traits.ctx);
}

/* The block that an input's bytes are in, or -1. */
static int input_block(const planner *p, int n, int position) {
    const mx_home *home = &p->plan->values[mx_graph_input_value(p->graph, n, position)];
    return home->kind == MX_IN_ARENA && mx_node_reads(&p->graph->nodes[n], position) ? home->index : -1;
}

/* A block that dies at this node, and that output 0 may take over from every input that is in it; or -1. */
static int find_donor(const planner *p, int n) {
    const int num_in = p->graph->nodes[n].num_in;
    for (int i = 0; i < num_in && i < MX_MAX_NAMES; i++) {
        const int donor = input_block(p, n, i);
        bool is_free = donor >= 0 && p->blocks[donor].lifetime.last == n;
        for (int other = 0; is_free && other < num_in; other++)
            is_free = input_block(p, n, other) != donor || can_overwrite(p, n, other);
        if (is_free) return donor;
    }
    return -1;
}

static mx_status place_outputs(planner *p, int n) {
    const mx_node *node = &p->graph->nodes[n];
    for (int v = node->first_value; v < node->first_value + node->num_out; v++) {
        mx_home *home = &p->plan->values[v];
        if (home->kind == MX_IN_ARRAY || !p->is_used[v]) continue;
        const int last = (int)mx_max(n, p->last_use[v]), donor = v == node->first_value ? find_donor(p, n) : -1;
        const size_t bytes = bytes_of(&p->graph->values[v]);
        if (mx_is_sparse(p->graph->values[v].layout)) {
            *home = (mx_home){.kind = MX_IN_SPARE, .index = p->plan->num_spares++};
        } else if (p->outlives_run[v]) {
            *home = (mx_home){MX_IN_CACHE, 0, p->plan->cached_bytes, bytes};
            MX_TRY(add_bytes(&p->plan->cached_bytes, mx_align_up(bytes ? bytes : 1)));
        } else if (donor < 0) {
            MX_TRY(new_block(p, n, last, bytes, home));
        } else {
            p->blocks[donor].lifetime.last = last;
            *home = (mx_home){MX_IN_ARENA, donor, 0, bytes};
        }
    }
    const size_t workspace_bytes = p->needs[n].workspace_bytes;
    return workspace_bytes ? new_block(p, n, n, workspace_bytes, &p->plan->workspaces[n]) : MX_OK;
}

static void place_in_array(const planner *p, mx_entry entry, int index) {
    const int value = mx_graph_value(p->graph, entry);
    p->plan->values[value] = (mx_home){MX_IN_ARRAY, index, 0, bytes_of(&p->graph->values[value])};
}

static void resolve_offsets(const planner *p, mx_home *homes, int count) {
    for (mx_home *home = homes; home < homes + count; home++) {
        if (home->kind != MX_IN_ARENA) continue;
        home->offset = p->blocks[home->index].lifetime.offset;
        home->index = p->blocks[home->index].region;
    }
}

static mx_status plan_in(planner *p, mx_lifetime **lifetimes) {
    const mx_graph *graph = p->graph;
    mx_memory_plan *plan = p->plan;
    find_last_uses(p);
    find_cached(p);
    for (int i = 0; i < graph->num_variables; i++) place_in_array(p, (mx_entry){graph->variables[i], 0}, i);
    for (int i = 0; i < graph->num_heads; i++)
        if (graph->heads[i].req != MX_REQ_NULL) place_in_array(p, graph->heads[i].entry, graph->num_variables + i);
    for (int n = 0; n < graph->num_nodes; n++) {
        if (p->needs[n].is_view)
            plan->values[graph->nodes[n].first_value] = plan->values[mx_graph_input_value(graph, n, 0)];
        if (p->needs[n].runs) MX_TRY(place_outputs(p, n));
    }
    for (int region = 0; region < plan->num_regions; region++) {
        int count = 0;
        for (int i = 0; i < p->num_blocks; i++)
            if (p->blocks[i].region == region) lifetimes[count++] = &p->blocks[i].lifetime;
        MX_TRY(mx_assign_offsets(lifetimes, count, &plan->regions[region].bytes));
        plan->planned_bytes += plan->regions[region].bytes;
    }
    resolve_offsets(p, plan->values, graph->num_values);
    resolve_offsets(p, plan->workspaces, graph->num_nodes);
    return MX_OK;
}

mx_status mx_plan_memory(const mx_graph *graph, const mx_node_needs *needs, const bool *is_used, bool reuses,
                         mx_scratch *memory, mx_memory_plan *plan) {
    *plan = (mx_memory_plan){.values = MX_SCRATCH(memory, mx_home, graph->num_values),
                             .workspaces = MX_SCRATCH(memory, mx_home, graph->num_nodes),
                             .regions = MX_SCRATCH(memory, mx_arena_region, graph->num_nodes)};
    mx_scratch scratch = {0};
    const int most_blocks = graph->num_values + graph->num_nodes;
    planner p = {.graph = graph,
                 .needs = needs,
                 .is_used = is_used,
                 .reuses = reuses,
                 .plan = plan,
                 .last_use = MX_SCRATCH(&scratch, int, graph->num_values),
                 .outlives_run = MX_SCRATCH(&scratch, bool, graph->num_values),
                 .blocks = MX_SCRATCH(&scratch, block, most_blocks)};
    mx_lifetime **lifetimes = MX_SCRATCH(&scratch, mx_lifetime *, most_blocks);
    const mx_status status = memory->has_failed || scratch.has_failed ? MX_ERR_MEMORY : plan_in(&p, lifetimes);
    mx_scratch_free(&scratch);
    return status;
}

mx_status mx_unshared_bytes(const mx_graph *graph, size_t *bytes) {
    bool *is_head = mx_alloc_zeroed((size_t)graph->num_values, sizeof *is_head);
    if (!is_head) return MX_ERR_MEMORY;
    for (int i = 0; i < graph->num_heads; i++) is_head[mx_graph_value(graph, graph->heads[i].entry)] = true;
    mx_status status = MX_OK;
    *bytes = 0;
    for (const mx_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++)
        for (int v = node->first_value; status == MX_OK && v < node->first_value + node->num_out; v++)
            if (node->op && !node->traits.is_repeat && !is_head[v])
                status = add_bytes(bytes, bytes_of(&graph->values[v]));
    mx_free(is_head);
    return status;
}
