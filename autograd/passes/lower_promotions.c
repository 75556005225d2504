/* Our sums and means of integers are wider than MXNet's. To mean the same there, a saved graph casts their inputs. */
#include <string.h>

#include "autograd/graph/rewrite.h"
#include "autograd/passes/passes.h"
#include "ops/elementwise/elementwise.h"

/* NULL if the operator has none, because MXNet refuses integers. */
static const mx_attr *promote_attr(const mx_op *op) {
    for (const mx_attr *attr = op->schema; attr->name; attr++)
        if (strcmp(attr->name, "promote") == 0) return attr;
    return NULL;
}

static bool promotes(const mx_node *node) {
    if (!node->op || !(node->op->flags & MX_OP_PROMOTES)) return false;
    const mx_attr *flag = promote_attr(node->op);
    return !flag || *(const bool *)((const char *)node->attrs + flag->offset);
}

static mx_dtype input_dtype(const mx_graph *graph, int n) {
    return mx_graph_type(graph, mx_graph_input(graph, n, 0))->dtype;
}

static mx_dtype result_dtype(const mx_graph *graph, int n) { return mx_graph_type(graph, (mx_entry){n, 0})->dtype; }

static void copy_with_flag_off(const mx_node *node, mx_attrs *attrs) {
    memcpy(attrs, node->attrs, node->op->attrs_size);
    *(bool *)(attrs->bytes + promote_attr(node->op)->offset) = false;
}

/* Whether MXNet gives this result's dtype as it is: for floats, or where an attribute names the dtype. */
static bool mxnet_agrees(const mx_graph *graph, int n) {
    const mx_node *node = &graph->nodes[n];
    mx_dtype in = input_dtype(graph, n), out = MX_DTYPE_UNKNOWN;
    if (!promote_attr(node->op)) return mx_dtype_is_float(in);
    mx_attrs attrs;
    copy_with_flag_off(node, &attrs);
    return mx_op_infer_dtype(&(mx_types){node->op, &attrs, 1, 1, &in, &out}) == MX_OK && out == result_dtype(graph, n);
}

static bool needs_casts(const mx_graph *graph, int n) {
    return promotes(&graph->nodes[n]) && input_dtype(graph, n) != MX_DTYPE_UNKNOWN && !mxnet_agrees(graph, n);
}

/* What MXNet should compute in: a dtype that holds the input's elements, and that its operator takes. */
static mx_dtype working_dtype(const mx_graph *graph, int n) {
    const mx_dtype out = result_dtype(graph, n);
    if (out == MX_INT64 && promote_attr(graph->nodes[n].op)) return MX_INT64;
    return out != MX_INT64 && mx_dtype_size(input_dtype(graph, n)) == 1 ? MX_FLOAT32 : MX_FLOAT64;
}

static mx_status turn_flag_off(mx_node *node) {
    if (!promote_attr(node->op)) return MX_OK;
    mx_def *old = node->def;
    mx_attrs attrs;
    copy_with_flag_off(node, &attrs);
    MX_TRY(mx_def_create(&(mx_def){old->op, &attrs, old->name, old->given, old->num_tags, old->tags, 0}, &node->def));
    node->attrs = node->def->attrs;
    mx_def_release(old);
    return MX_OK;
}

static mx_status cast(mx_graph *graph, mx_entry *entry, mx_dtype dtype) {
    const mx_entry source = *entry;
    return mx_graph_derive(graph, source.node, mx_dtype_name(dtype), &mx_op_cast, &(mx_cast_attrs){dtype}, &source, 1,
                           entry);
}

static mx_status add_casts(mx_rewriter *r, int n, void *context) {
    const mx_node *node = &r->from->nodes[n];
    if (!needs_casts(r->from, n)) return mx_rewrite_keep(r, n);
    const mx_dtype working = working_dtype(r->from, n), wanted = result_dtype(r->from, n);
    mx_entry input = r->operands[0], first;
    MX_TRY(cast(r->to, &input, working));
    MX_TRY(mx_graph_add(r->to, node->def, &input, 1, &first));
    MX_TRY(turn_flag_off(&r->to->nodes[first.node]));
    for (int i = 0; i < node->num_out; i++) {
        mx_entry result = {first.node, i};
        if (working != wanted && i < mx_op_num_visible(node->op, node->attrs)) MX_TRY(cast(r->to, &result, wanted));
        mx_rewrite_map(r, (mx_entry){n, i}, result);
    }
    return MX_OK;
}

/* InferType, less its guesses and the hooks of custom operators: saving runs none of the user's code. */
static mx_status deduce(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_op *op = graph->nodes[n].op;
    return op && op->dynamic ? MX_OK : mx_deduce_dtypes(graph, n, shapes, dtypes);
}

mx_status mx_lower_promotions(mx_graph **graph) {
    mx_graph *g = *graph;
    bool has_any = false, any_needs_casts = false;
    for (int n = 0; n < g->num_nodes; n++) has_any |= promotes(&g->nodes[n]);
    if (!has_any) return MX_OK;
    /* A graph whose dtypes disagree can still be saved: they are hints, which binding overrides. */
    const mx_status status = mx_propagate(g, deduce, deduce);
    if (status != MX_OK) return status == MX_ERR_MEMORY ? status : MX_OK;
    for (int n = 0; n < g->num_nodes; n++) {
        if (!promotes(&g->nodes[n]) || input_dtype(g, n) == MX_DTYPE_UNKNOWN) continue;
        if (needs_casts(g, n))
            any_needs_casts = true;
        else
            MX_TRY(turn_flag_off(&g->nodes[n]));
    }
    if (!any_needs_casts) return MX_OK;
    MX_TRY(mx_order_mutation(graph));
    return mx_graph_rewrite(graph, add_casts, NULL);
}
