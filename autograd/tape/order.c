#include "autograd/tape/node.h"

typedef struct mx_tape_visit {
    const mx_tape_node *node;
    int64_t position; /* -1 until the node's inputs are done. */
} visit;

typedef struct descent {
    mx_tape_node *node;
    int next_input;
} descent;

static visit *slot_for(visit *visits, size_t room, const mx_tape_node *node) {
    size_t at = (size_t)((uintptr_t)node * 0x9E3779B97F4A7C15U >> 32);
    while (visits[at & (room - 1)].node && visits[at & (room - 1)].node != node) at++;
    return &visits[at & (room - 1)];
}

static mx_status make_room_to_visit(mx_tape_order *order) {
    if (2 * order->num_visits < order->visits_room) return MX_OK;
    const size_t room = order->visits_room ? 4 * order->visits_room : 64;
    visit *visits = mx_alloc_zeroed(room, sizeof *visits);
    if (!visits) return MX_ERR_MEMORY;
    for (size_t i = 0; i < order->visits_room; i++)
        if (order->visits[i].node) *slot_for(visits, room, order->visits[i].node) = order->visits[i];
    mx_free(order->visits);
    order->visits = visits;
    order->visits_room = room;
    return MX_OK;
}

typedef struct path {
    descent *steps;
    size_t depth, room;
} path;

static mx_status descend(mx_tape_order *order, path *p, mx_tape_node *node) {
    if (!node || (node->serial < order->oldest && !node->is_mirrored)) return MX_OK; /* That one may be run again. */
    MX_TRY(make_room_to_visit(order));
    visit *slot = slot_for(order->visits, order->visits_room, node);
    if (slot->node) return MX_OK;
    if (!mx_reserve(&p->steps, &p->room, p->depth + 1, sizeof *p->steps)) return MX_ERR_MEMORY;
    *slot = (visit){node, -1};
    order->num_visits++;
    p->steps[p->depth++] = (descent){node, 0};
    return MX_OK;
}

static mx_status add_behind(mx_tape_order *order, path *p, mx_tape_node *head) {
    MX_TRY(descend(order, p, head));
    while (p->depth) {
        descent *top = &p->steps[p->depth - 1];
        if (top->next_input < top->node->num_in && (top->node->carries_grad || !order->follows_gradients)) {
            MX_TRY(descend(order, p, mx_tape_node_of(&top->node->saved[top->next_input++].array)));
            continue;
        }
        if (!mx_reserve(&order->nodes, &order->room, order->count + 1, sizeof(mx_tape_node *))) return MX_ERR_MEMORY;
        slot_for(order->visits, order->visits_room, top->node)->position = (int64_t)order->count;
        mx_history_retain(&top->node->history);
        order->nodes[order->count++] = top->node;
        p->depth--;
    }
    return MX_OK;
}

mx_status mx_tape_order_build(mx_tape_order *order, mx_ndarray *const *heads, int num_heads) {
    path p = {0};
    mx_status status = MX_OK;
    for (int i = 0; i < num_heads && status == MX_OK; i++) status = add_behind(order, &p, mx_tape_node_of(heads[i]));
    mx_free(p.steps);
    return status;
}

void mx_tape_order_free(mx_tape_order *order) {
    for (size_t i = 0; i < order->count; i++) mx_history_release(&order->nodes[i]->history);
    mx_free(order->nodes);
    mx_free(order->visits);
}

int64_t mx_tape_order_find(const mx_tape_order *order, const mx_tape_node *node) {
    const visit *slot = node && order->visits ? slot_for(order->visits, order->visits_room, node) : NULL;
    return slot && slot->node ? slot->position : -1;
}
