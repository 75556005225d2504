/* InferShape and InferType, as a worklist algorithm. A node's rule fills in what it can of its inputs and outputs, and
 * a node is visited again whenever one of its values has changed, until nothing does. Only then is a guess tried, on
 * one node at a time, so that a guess never overrides what could have been deduced. */
#include "autograd/graph/inputs.h"
#include "autograd/passes/passes.h"

enum { LISTED_NAMES = 10, DESCRIBED_INPUTS = 6 };

/* A ring that holds each node at most once. */
typedef struct queue {
    int *nodes;
    bool *holds;
    int first, count, capacity;
} queue;

static void push(queue *q, int node) {
    if (q->holds[node]) return;
    q->holds[node] = true;
    q->nodes[(q->first + q->count++) % q->capacity] = node;
}

static int pop(queue *q) {
    const int node = q->nodes[q->first];
    q->first = (q->first + 1) % q->capacity;
    q->count--;
    q->holds[node] = false;
    return node;
}

static queue new_queue(mx_scratch *scratch, int capacity) {
    return (queue){MX_SCRATCH(scratch, int, capacity), MX_SCRATCH(scratch, bool, capacity), 0, 0, capacity};
}

typedef struct propagation {
    mx_graph *graph;
    queue work, guesses;
    int *first_use; /* For each value, a list of the edges from it. Links are 1 + the edge's number, and 0 ends. */
    struct use {
        int node, next;
    } * uses;
    mx_shape *shapes;
    mx_dtype *dtypes;
} propagation;

/* One value may be several operands of a node, so what comes back is merged and not just stored. */
static mx_status merge(mx_value_type *type, mx_shape *shape, mx_dtype dtype, bool *has_changed) {
    const mx_value_type before = *type;
    MX_TRY(mx_shape_unify(&type->shape, shape));
    if (type->dtype == MX_DTYPE_UNKNOWN) type->dtype = dtype;
    if (dtype != MX_DTYPE_UNKNOWN && dtype != type->dtype)
        return mx_fail(MX_ERR_DTYPE, "expected dtype %s, got %s", mx_dtype_name(dtype), mx_dtype_name(type->dtype));
    *has_changed = type->dtype != before.dtype || !mx_shape_equal(&type->shape, &before.shape);
    return mx_shape_check_size(&type->shape);
}

static mx_status visit(propagation *p, int n, mx_inference_hook *hook) {
    const mx_graph *graph = p->graph;
    const mx_node *node = &graph->nodes[n];
    const int count = node->num_in + node->num_out;
    for (int i = 0; i < count; i++) {
        const mx_value_type *type = &graph->values[mx_graph_operand_value(graph, n, i)];
        p->shapes[i] = type->shape;
        p->dtypes[i] = type->dtype;
    }
    MX_TRY(hook(graph, n, p->shapes, p->dtypes));
    for (int i = 0; i < count; i++) {
        const int value = mx_graph_operand_value(graph, n, i);
        bool has_changed;
        MX_TRY(merge(&graph->values[value], &p->shapes[i], p->dtypes[i], &has_changed));
        if (!has_changed) continue;
        push(&p->work, i < node->num_in ? mx_graph_input(graph, n, i).node : n);
        for (int link = p->first_use[value]; link; link = p->uses[link - 1].next)
            push(&p->work, p->uses[link - 1].node);
    }
    return MX_OK;
}

static mx_status settle(propagation *p, mx_inference_hook *deduce, mx_inference_hook *guess) {
    const mx_graph *graph = p->graph;
    for (int n = 0; n < graph->num_nodes; n++) {
        push(&p->work, n);
        for (int i = 0; i < graph->nodes[n].num_in; i++) {
            int *first = &p->first_use[mx_graph_input_value(graph, n, i)];
            p->uses[graph->nodes[n].first_edge + i] = (struct use){n, *first};
            *first = 1 + graph->nodes[n].first_edge + i;
        }
    }
    while (p->work.count || p->guesses.count) {
        const bool is_stuck = !p->work.count;
        const int n = pop(is_stuck ? &p->guesses : &p->work);
        if (!is_stuck) push(&p->guesses, n);
        const mx_status status = visit(p, n, is_stuck ? guess : deduce);
        if (status == MX_OK) continue;
        mx_def_blame(graph->nodes[n].def);
        return status;
    }
    return MX_OK;
}

mx_status mx_propagate(mx_graph *graph, mx_inference_hook *deduce, mx_inference_hook *guess) {
    mx_scratch scratch = {0};
    const int most_operands = mx_graph_most_operands(graph);
    propagation p = {graph,
                     new_queue(&scratch, graph->num_nodes),
                     new_queue(&scratch, graph->num_nodes),
                     MX_SCRATCH(&scratch, int, graph->num_values),
                     MX_SCRATCH(&scratch, struct use, graph->num_edges),
                     MX_SCRATCH(&scratch, mx_shape, most_operands),
                     MX_SCRATCH(&scratch, mx_dtype, most_operands)};
    const mx_status status = scratch.has_failed ? MX_ERR_MEMORY : settle(&p, deduce, guess);
    mx_scratch_free(&scratch);
    return status;
}

static mx_status require_known(const mx_graph *graph, bool (*is_known)(const mx_value_type *), const char *what,
                               mx_status failure) {
    int count = 0;
    for (int i = 0; i < graph->num_variables; i++) {
        const mx_node *variable = &graph->nodes[graph->variables[i]];
        const mx_value_type *type = &graph->values[variable->first_value];
        if (is_known(type) || ++count > LISTED_NAMES) continue;
        if (count == 1) mx_error_set("nothing decides the %s of", what);
        mx_error_append("%s '%.100s'", count > 1 ? "," : "", variable->def->name);
        if (failure == MX_ERR_SHAPE && mx_shape_has_rank(&type->shape))
            mx_error_append(" %s", MX_SHAPE_TEXT(&type->shape));
    }
    if (count > LISTED_NAMES) mx_error_append(" and %d more", count - LISTED_NAMES);
    if (count) return failure;
    for (const mx_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
        for (int i = 0; i < node->num_out; i++) {
            if (is_known(&graph->values[node->first_value + i])) continue;
            mx_error_set("nothing decides the %s of its output", what);
            mx_def_blame(node->def);
            return failure;
        }
    }
    return MX_OK;
}

/* A shape that is given overrides the hint: files keep the batch size that they were trained with. */
static mx_status deduce_shapes(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    if (!node->op) return mx_shape_has_rank(shapes) ? MX_OK : mx_def_shape_hint(node->def, shapes);
    const mx_status status = mx_op_infer_shape(
        &(mx_shapes){node->op, node->attrs, node->num_in, node->num_out, shapes, shapes + node->num_in});
    if (status == MX_OK || !node->num_in) return status;
    for (int i = 0; i < node->num_in && i < DESCRIBED_INPUTS; i++) {
        const mx_entry input = mx_graph_input(graph, n, i);
        mx_error_append("%s%.100s %s", i ? ", " : " [", graph->nodes[input.node].def->name,
                        MX_SHAPE_TEXT(&mx_graph_type(graph, input)->shape));
    }
    mx_error_append("%s]", node->num_in > DESCRIBED_INPUTS ? ", ..." : "");
    return status;
}

static void fill_unknowns(mx_shape *shape, const mx_shape *model) {
    if (!mx_shape_has_rank(shape)) *shape = *model;
    for (int axis = 0; shape->rank == model->rank && axis < shape->rank; axis++)
        if (shape->dims[axis] == MX_UNKNOWN) shape->dims[axis] = model->dims[axis];
}

/* Broadcasting alone cannot tell an operand's shape. In `a + b`, take it to be the result's or else the partner's. */
static mx_status guess_shapes(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    if (node->num_in != 2 || !mx_def_tag(node->def, MX_ARITHMETIC_TAG)) return MX_OK;
    for (int i = 0; i < 2; i++) {
        fill_unknowns(&shapes[i], &shapes[2]);
        fill_unknowns(&shapes[i], &shapes[1 - i]);
    }
    return MX_OK;
}

mx_status mx_infer_shapes(mx_graph *graph) {
    MX_TRY(mx_check_input_shapes(graph));
    return mx_propagate(graph, deduce_shapes, guess_shapes);
}

static bool has_shape(const mx_value_type *type) { return mx_shape_is_known(&type->shape); }

mx_status mx_require_shapes(const mx_graph *graph) { return require_known(graph, has_shape, "shape", MX_ERR_SHAPE); }

/* A dtype that is given overrides the hint: exports stamp float32 on every weight, and may be run in another. */
mx_status mx_deduce_dtypes(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    if (!node->op) return dtypes[0] == MX_DTYPE_UNKNOWN ? mx_def_dtype_hint(node->def, dtypes) : MX_OK;
    return mx_op_infer_dtype(
        &(mx_types){node->op, node->attrs, node->num_in, node->num_out, dtypes, dtypes + node->num_in});
}

static mx_status default_indices(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    const mx_node *node = &graph->nodes[n];
    for (int i = 0; i < node->num_in; i++)
        if (dtypes[i] == MX_DTYPE_UNKNOWN && mx_mask_has(node->op->index_inputs, i)) dtypes[i] = MX_FLOAT32;
    return MX_OK;
}

static mx_status default_all(const mx_graph *graph, int n, mx_shape *shapes, mx_dtype *dtypes) {
    if (graph->nodes[n].num_in == 0 && dtypes[0] == MX_DTYPE_UNKNOWN) dtypes[0] = MX_FLOAT32;
    return MX_OK;
}

mx_status mx_infer_types(mx_graph *graph, bool defaults_all) {
    MX_TRY(mx_check_input_dtypes(graph));
    return mx_propagate(graph, mx_deduce_dtypes, defaults_all ? default_all : default_indices);
}

static bool has_dtype(const mx_value_type *type) { return type->dtype != MX_DTYPE_UNKNOWN; }

mx_status mx_require_types(const mx_graph *graph) { return require_known(graph, has_dtype, "dtype", MX_ERR_DTYPE); }
