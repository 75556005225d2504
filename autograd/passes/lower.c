#include <string.h>

#include "autograd/graph/rewrite.h"
#include "autograd/passes/passes.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/pick.h"
#include "ops/loss/cross_entropy.h"
#include "ops/nn/softmax.h"

/* The last node of a lowering takes the old one's name and tags. */
static mx_status finish(mx_rewriter *r, int n, const mx_op *op, const void *attrs, const mx_entry *inputs, int count) {
    const mx_def *old = r->from->nodes[n].def;
    mx_entry first;
    MX_TRY(mx_graph_apply(r->to, op, attrs, old->name, inputs, count, &first));
    for (int i = 0; i < r->from->nodes[n].num_out; i++) mx_rewrite_map(r, (mx_entry){n, i}, (mx_entry){first.node, i});
    return mx_graph_amend(r->to, first.node, NULL, old->tags, old->num_tags);
}

static mx_status lower_cross_entropy(mx_rewriter *r, int n) {
    const int64_t axis = ((const mx_axis_attrs *)r->from->nodes[n].attrs)->axis;
    const mx_entry scores = r->operands[0], labels = r->operands[1];
    mx_entry logs, picked;
    MX_TRY(mx_graph_derive(r->to, scores.node, "log", &mx_op_log_softmax, &MX_SOFTMAX_ALONG(axis), &scores, 1, &logs));
    MX_TRY(mx_graph_derive(r->to, logs.node, "pick", &mx_op_pick, &(mx_pick_attrs){.axis = axis, .strict = true},
                           (mx_entry[]){logs, labels}, 2, &picked));
    return finish(r, n, &mx_op_negative, NULL, &picked, 1);
}

static bool is_foreign(const mx_op *op) { return op && (op->extension || (op->flags & MX_OP_INTERNAL)); }

static mx_status lower_node(mx_rewriter *r, int n, void *context) {
    const mx_node *node = &r->from->nodes[n];
    if (!is_foreign(node->op)) return mx_rewrite_keep(r, n);
    if (node->op == &mx_op_cross_entropy) return lower_cross_entropy(r, n);
    if (strcmp(node->op->name, "CuDNNBatchNorm") == 0)
        return finish(r, n, mx_op_lookup("BatchNorm"), node->attrs, r->operands, node->num_in);
    mx_error_set("MXNet has no such operator, so the graph cannot be saved");
    mx_def_blame(node->def);
    return MX_ERR_UNSUPPORTED;
}

mx_status mx_lower_for_mxnet(mx_graph **graph) {
    MX_TRY(mx_lower_promotions(graph));
    for (int n = 0; n < (*graph)->num_nodes; n++) {
        if (!is_foreign((*graph)->nodes[n].op)) continue;
        MX_TRY(mx_order_mutation(graph));
        return mx_graph_rewrite(graph, lower_node, NULL);
    }
    return MX_OK;
}
