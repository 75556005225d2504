/* The Gradient pass: reverse-mode differentiation, with nodes made from the operators' recipes. */
#pragma once

#include "autograd/graph/graph.h"

typedef struct mx_gradient_options {
    /* Forward nodes tagged __force_mirroring__ are computed again for backward, instead of being kept. This does so to
     * all nodes but about sqrt(n) checkpoints, which are chosen better if shapes are known. */
    bool mirrors;
    /* Appends the sum of two or more gradients of one value. By default fewer than 8 make one node, and more a chain.
     */
    mx_status (*aggregate)(void *context, mx_graph *graph, const mx_entry *parts, int count, mx_entry *sum);
    void *context;
} mx_gradient_options;

/* Appends to `graph`, in the phase of its current traits, the gradients `dxs` of `ys` with respect to `xs`. A `dy` of
 * MX_NO_ENTRY means ones. Each `dx` is a new value of its own. The new nodes' types are left to inference. */
typedef struct mx_gradient_request {
    const mx_entry *ys, *dys, *xs;
    int num_ys, num_xs;
    mx_entry *dxs;
    /* NULL, or for each x a dense, widened sum of gradients so far, or MX_NO_ENTRY. Its `dx` is then that sum plus the
     * gradient, and is the sum itself if there is nothing to add. */
    const mx_entry *sums;
} mx_gradient_request;

mx_status mx_append_gradient(mx_graph *graph, const mx_gradient_request *request, const mx_gradient_options *options);

/* The pass, on a graph whose mutations are in order. It adds a backward phase: a variable "<head>_head_grad" for each
 * head, which a loss leaves unread, and a head for each old variable whose request is not MX_REQ_NULL. */
mx_status mx_add_backward(mx_graph **graph, const mx_req *reqs, const mx_gradient_options *options);

/* Spreads `is_active`, which has an entry for each value, from the inputs of nodes to their outputs: see recipe.h. */
mx_status mx_find_active(const mx_graph *graph, bool *is_active);

/* Notes which nodes to mirror. */
mx_status mx_choose_mirrored(const mx_graph *graph, bool by_itself, bool *is_mirrored);
