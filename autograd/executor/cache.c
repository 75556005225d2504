/* What a frame's cached nodes leave for the others, such as packed weights.
 *
 * The frames of one arena are mostly one network at several shapes, so each would pack the same weights into a copy of
 * its own. A frame whose cache is empty therefore first looks for a sibling with the same cached nodes on the same
 * arrays, and shares its block. A shared block is never written: whoever has to fill it again takes a new one. */
#include <string.h>

#include "autograd/executor/program.h"
#include "ndarray/core/changes.h"

static mx_status new_cache(size_t bytes, mx_cache **out) {
    mx_cache *cache = mx_alloc(sizeof *cache);
    if (!cache) return MX_ERR_MEMORY;
    cache->references = 1;
    const mx_status status = mx_pool_acquire(MX_HOST, bytes, &cache->block);
    if (status == MX_OK)
        *out = cache;
    else
        mx_free(cache);
    return status;
}

static void release(mx_cache *cache) {
    if (!cache || --cache->references) return;
    mx_pool_release(cache->block);
    mx_free(cache);
}

mx_status mx_cache_attach(mx_frame *frame) {
    if (frame->program->plan.cached_bytes == 0) return MX_OK;
    MX_TRY(new_cache(frame->program->plan.cached_bytes, &frame->cache));
    frame->next_caching = frame->arena->first_caching;
    frame->arena->first_caching = frame;
    return MX_OK;
}

void mx_cache_detach(mx_frame *frame) {
    if (!frame->cache) return;
    mx_frame **link = &frame->arena->first_caching;
    while (*link != frame) link = &(*link)->next_caching;
    *link = frame->next_caching;
    release(frame->cache);
}

/* Empties the cache if an array that it was made from has changed, or could have. Freezing counts as a change,
 * since the host may have written the array just before. */
static void check_sources(mx_frame *frame) {
    uint64_t sum = 0;
    bool is_volatile = false;
    for (int i = 0; i < frame->program->num_arrays; i++) {
        const mx_ndarray *array = frame->arrays[i];
        if (!array || !frame->program->arrays[i].is_watched) continue;
        sum += array->storage->version + array->storage->is_frozen;
        is_volatile |= mx_array_is_volatile(array);
    }
    if (is_volatile || sum != frame->watched_sum) frame->cached_phases = 0;
    frame->watched_sum = sum;
}

/* Compares the cached nodes of two frames, in order. */
typedef struct comparison {
    const mx_frame *own, *other;
    int *twins; /* For each of `own`'s cached nodes so far, the other's. */
} comparison;

static bool same_place(const comparison *c, int own_value, int other_value) {
    const mx_value_type *a = &c->own->program->graph->values[own_value];
    const mx_value_type *b = &c->other->program->graph->values[other_value];
    const mx_home *a_home = &c->own->program->plan.values[own_value];
    const mx_home *b_home = &c->other->program->plan.values[other_value];
    if (a->dtype != b->dtype || a->layout != b->layout || !mx_shape_equal(&a->shape, &b->shape) ||
        a_home->kind != b_home->kind || a_home->kind == MX_IN_SPARE)
        return false;
    if (a_home->kind != MX_IN_ARRAY) return a_home->kind != MX_IN_CACHE || a_home->offset == b_home->offset;
    const mx_ndarray *a_array = c->own->arrays[a_home->index], *b_array = c->other->arrays[b_home->index];
    return a_array && b_array && a_array->storage == b_array->storage && a_array->offset == b_array->offset;
}

static bool same_node(const comparison *c, int own, int other) {
    const mx_graph *a_graph = c->own->program->graph, *b_graph = c->other->program->graph;
    const mx_node *a = &a_graph->nodes[own], *b = &b_graph->nodes[other];
    if (a->op != b->op || a->num_in != b->num_in || a->num_out != b->num_out || a->traits.mode != b->traits.mode ||
        a->traits.phase > 0 || b->traits.phase > 0 ||
        (a->op->attrs_size && memcmp(a->attrs, b->attrs, a->op->attrs_size) != 0))
        return false;
    for (int i = 0; i < a->num_in + a->num_out; i++)
        if (!same_place(c, mx_graph_operand_value(a_graph, own, i), mx_graph_operand_value(b_graph, other, i)))
            return false;
    for (int i = 0; i < a->num_in; i++) {
        const mx_entry x = mx_graph_input(a_graph, own, i), y = mx_graph_input(b_graph, other, i);
        const bool are_variables = !a_graph->nodes[x.node].op && !b_graph->nodes[y.node].op;
        const bool are_twins = a_graph->nodes[x.node].traits.is_cached && c->twins[x.node] == y.node;
        if (!(are_variables || are_twins) || x.output != y.output) return false;
    }
    return true;
}

static int next_cached(const mx_graph *graph, int node) {
    while (++node < graph->num_nodes)
        if (graph->nodes[node].op && graph->nodes[node].traits.is_cached) return node;
    return MX_NO_NODE;
}

static bool same_contents(const comparison *c) {
    for (int own = MX_NO_NODE, other = MX_NO_NODE;;) {
        own = next_cached(c->own->program->graph, own);
        other = next_cached(c->other->program->graph, other);
        if (own == MX_NO_NODE || other == MX_NO_NODE) return own == other;
        if (!same_node(c, own, other)) return false;
        c->twins[own] = other;
    }
}

/* *found is NULL if no sibling has what `frame` would compute. */
static mx_status find_filled(const mx_frame *frame, const mx_frame **found) {
    int *twins = NULL;
    *found = NULL;
    for (mx_frame *other = frame->arena->first_caching; other && !*found; other = other->next_caching) {
        if (other == frame || other->program->plan.cached_bytes != frame->program->plan.cached_bytes) continue;
        check_sources(other);
        if (!mx_mask_has(other->cached_phases, 0)) continue;
        if (!twins) twins = mx_alloc_zeroed((size_t)frame->program->graph->num_nodes, sizeof *twins);
        if (!twins) return MX_ERR_MEMORY;
        if (same_contents(&(comparison){frame, other, twins})) *found = other;
    }
    mx_free(twins);
    return MX_OK;
}

mx_status mx_cache_prepare(mx_frame *frame, int phase) {
    check_sources(frame);
    if (!frame->cache || phase > 0 || mx_mask_has(frame->cached_phases, 0)) return MX_OK;
    const mx_frame *sibling;
    MX_TRY(find_filled(frame, &sibling));
    mx_cache *old = frame->cache;
    if (sibling) {
        frame->cache = sibling->cache;
        frame->cache->references++;
        frame->cached_phases = MX_AT(0);
    } else if (old->references > 1) {
        MX_TRY(new_cache(frame->program->plan.cached_bytes, &frame->cache));
    } else {
        return MX_OK;
    }
    release(old);
    return MX_OK;
}
