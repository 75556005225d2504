/* Gradient checkpointing, on the tape itself.
 *
 * A node already has all that is needed to run its call again: the operator, its attributes, its mode and its random
 * draw. So the user's code runs once. While a checkpoint is open its nodes hold every operand, since any could turn out
 * to be where a recomputation starts. When it closes, or a backward pass begins, some nodes are chosen to be mirrored.
 * Their outputs are dropped by all the checkpoint's nodes, and recompute.c makes them again on demand. Histories are
 * left alone, so gradients of every order reach whatever they would have. */
#include <math.h>

#include "autograd/tape/node.h"

static _Thread_local mx_checkpoint *innermost;

/* A candidate for the end of a segment. */
typedef struct cut {
    int node;
    double cost; /* 0 until a node is chosen. */
} cut;

/* The square-root rule: n nodes are cut into about sqrt(n) segments of equal weight, and only the values that cross a
 * cut are kept. Each cut moves to where little is alive, such as the end of a residual block. The last segment is left
 * alone, since backward starts there. */
mx_status mx_choose_segments(int count, const double *weights, const int *last_readers, bool *is_mirrored) {
    double *growth = mx_alloc_zeroed((size_t)count, sizeof *growth); /* How much more is alive after each node. */
    cut *cuts = mx_alloc_zeroed((size_t)sqrt(count) + 2, sizeof *cuts);
    const mx_status status = growth && cuts ? MX_OK : MX_ERR_MEMORY;
    double total = 0, so_far = 0, alive = 0;
    int num_calls = 0;
    for (int n = 0; status == MX_OK && n < count; n++) {
        is_mirrored[n] = false;
        num_calls += weights[n] > 0;
        total += weights[n];
        growth[n] += weights[n];
        growth[last_readers[n]] -= weights[n];
    }
    const int num_segments = (int)lround(sqrt(num_calls));
    for (int n = 0; status == MX_OK && n < count; n++) {
        if (weights[n] == 0) continue;
        so_far += weights[n];
        alive += growth[n];
        const double position = so_far / total * num_segments;
        const double cost = (1 + alive) * (1 + fabs(position - round(position)));
        cut *nearest = &cuts[lround(position)];
        if (nearest->cost == 0 || cost < nearest->cost) *nearest = (cut){n, cost};
    }
    for (int segment = 1, n = 0; segment < num_segments; segment++)
        for (; cuts[segment].cost != 0 && n <= cuts[segment].node; n++)
            is_mirrored[n] = last_readers[n] <= cuts[segment].node;
    mx_free(growth);
    mx_free(cuts);
    return status;
}

/* The node that made a saved array, if the checkpoint has it. */
static mx_tape_node *maker_within(const mx_checkpoint *c, const mx_saved *saved) {
    mx_tape_node *maker = mx_tape_node_of(&saved->array);
    return maker && (size_t)maker->checkpoint_position < c->count && c->nodes[maker->checkpoint_position] == maker
               ? maker
               : NULL;
}

/* Without memory to choose, every node stays mirrored, which changes no result. */
static void keep_ends_of_segments(const mx_checkpoint *c) {
    const int count = (int)c->count;
    double *weights = mx_alloc_zeroed(c->count, sizeof(double) + sizeof(int) + sizeof(bool));
    if (!weights) return;
    int *last_readers = (int *)(weights + count);
    bool *is_mirrored = (bool *)(last_readers + count);
    for (int n = 0; n < count; n++) {
        const mx_tape_node *node = c->nodes[n];
        last_readers[n] = n;
        for (const mx_saved *in = node->saved; in < node->saved + node->num_in; in++)
            if (in->array.storage && maker_within(c, in)) last_readers[maker_within(c, in)->checkpoint_position] = n;
        for (int i = 0; i < node->num_out; i++)
            weights[n] += (double)mx_max(1, mx_shape_size(&node->saved[node->num_in + i].array.shape));
    }
    if (mx_choose_segments(count, weights, last_readers, is_mirrored) == MX_OK)
        for (int n = 0; n < count; n++) c->nodes[n]->is_mirrored &= is_mirrored[n];
    mx_free(weights);
}

/* A call cannot be repeated if an operand has been overwritten since, other than the statistics that it keeps. */
static bool is_repeatable(const mx_tape_node *node) {
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        const mx_saved *saved = &node->saved[i];
        if (i < node->num_in ? mx_op_writes_input(node->op, node->attrs, i, node->is_train) : !saved->array.storage)
            continue;
        if (i >= node->num_in && mx_array_is_sparse(&saved->array)) return false;
        if (saved->array.storage && !mx_array_is_as_stamped(&saved->array, saved->version)) return false;
    }
    return !node->is_freed;
}

static bool can_be_remade(const mx_checkpoint *c, const mx_saved *saved) {
    const mx_tape_node *maker = maker_within(c, saved);
    return maker && maker->is_mirrored &&
           maker->saved[maker->num_in + saved->array.history_output].array.storage == saved->array.storage;
}

static void drop_values(mx_checkpoint *c) {
    for (size_t n = 0; n < c->count; n++)
        if (c->nodes[n]->is_mirrored) c->nodes[n]->is_mirrored = is_repeatable(c->nodes[n]);
    if (c->has_segments && c->count) keep_ends_of_segments(c);
    for (size_t n = c->count; n-- > 0;) { /* Readers first, while their makers still have the storage to compare. */
        mx_tape_node *node = c->nodes[n];
        for (mx_saved *saved = node->saved; saved < node->saved + node->num_in + node->num_out; saved++) {
            if (!can_be_remade(c, saved) && (node->is_mirrored || !saved->is_spare)) continue;
            mx_storage_release(saved->array.storage);
            saved->array.storage = NULL;
        }
    }
    while (c->count) mx_history_release(&c->nodes[--c->count]->history);
}

void mx_checkpoints_drop_values(void) {
    for (mx_checkpoint *c = innermost; c; c = c->outer) drop_values(c);
}

mx_checkpoint *mx_checkpoint_current(void) { return innermost; }

void mx_checkpoint_add(mx_checkpoint *c, mx_tape_node *node) {
    if (c->count == INT32_MAX || !mx_reserve(&c->nodes, &c->room, c->count + 1, sizeof(mx_tape_node *))) {
        node->is_mirrored = false;
        return;
    }
    node->checkpoint_position = (int)c->count;
    c->nodes[c->count++] = node;
    mx_history_retain(&node->history);
}

void mx_checkpoint_open(mx_checkpoint *checkpoint) {
    checkpoint->outer = innermost;
    innermost = checkpoint;
}

void mx_checkpoint_close(mx_checkpoint *checkpoint) {
    innermost = checkpoint->outer;
    drop_values(checkpoint);
    mx_free(checkpoint->nodes);
}
