/* Inference through subgraphs, in both directions. One pass serves for shapes or for dtypes: the other stays unknown.
 */
#include "autograd/control/control.h"
#include "autograd/passes/passes.h"
#include "ndarray/base/watch.h"

typedef struct inference {
    const mx_control *c;
    bool is_of_shapes;
    mx_value_type *in, *out; /* As the subgraphs see them: a row of data, and of a stacked output. */
    bool has_changed;
} inference;

static const mx_value_type unknown = {{.rank = MX_UNKNOWN}, MX_DTYPE_UNKNOWN, MX_PLAIN};

mx_shape mx_row_shape(const mx_shape *rows) {
    if (rows->rank <= 1) return rows->rank == 1 ? MX_SHAPE(1) : MX_UNKNOWN_SHAPE;
    mx_shape row = {.rank = rows->rank - 1};
    for (int axis = 0; axis < row.rank; axis++) row.dims[axis] = rows->dims[axis + 1];
    return row;
}

static mx_status stack_shape(int64_t count, const mx_shape *row, mx_shape *rows) {
    if (row->rank == MX_MAX_RANK) return mx_fail(MX_ERR_SHAPE, "rows of %d axes cannot be stacked", MX_MAX_RANK);
    *rows = (mx_shape){row->rank + 1, {count}};
    for (int axis = 0; axis < row->rank; axis++) rows->dims[axis + 1] = row->dims[axis];
    return MX_OK;
}

static mx_status learn(inference *n, mx_value_type *known, mx_value_type found) {
    const mx_value_type before = *known;
    MX_TRY(mx_shape_unify(&found.shape, &known->shape));
    if (known->dtype == MX_DTYPE_UNKNOWN) known->dtype = found.dtype;
    if (found.dtype != MX_DTYPE_UNKNOWN && found.dtype != known->dtype)
        return mx_fail(MX_ERR_DTYPE, "expected dtype %s, got %s", mx_dtype_name(known->dtype),
                       mx_dtype_name(found.dtype));
    n->has_changed |= known->dtype != before.dtype || !mx_shape_equal(&known->shape, &before.shape);
    return MX_OK;
}

static mx_status check_predicate(const mx_shape *shape) {
    if (!mx_shape_is_known(shape) || mx_shape_size(shape) == 1) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected a predicate of one element, got shape %s", MX_SHAPE_TEXT(shape));
}

/* A state is an input and an output of the body at once. */
static mx_value_type *output_type(const inference *n, int output) {
    const int state = output - n->c->num_stacked;
    return state >= 0 && state < n->c->num_states ? &n->in[n->c->states[state]] : &n->out[output];
}

static mx_status learn_output(inference *n, int output, mx_value_type found) {
    const mx_status status = learn(n, output_type(n, output), found);
    const int state = output - n->c->num_stacked;
    if (status == MX_OK) return MX_OK;
    if (n->c->dynamic.kind == &mx_op_cond)
        mx_error_prepend("the branches must agree on output %d: ", output + 1);
    else if (state >= 0)
        mx_error_prepend("state %d must stay as it is from step to step: ", state + 1);
    return status;
}

static mx_status infer_graph(const inference *n, mx_graph *graph) {
    return n->is_of_shapes ? mx_infer_shapes(graph) : mx_infer_types(graph, false);
}

/* The heads are told what is known of them only if the inputs leave them open, so that a clash is reported as one. */
static mx_status infer_in(inference *n, const mx_subgraph *part, mx_graph *graph, bool is_predicate) {
    for (int i = 0; i < graph->num_variables; i++)
        *mx_graph_type(graph, (mx_entry){graph->variables[i], 0}) = n->in[part->sources[i]];
    MX_TRY(infer_graph(n, graph));
    if (is_predicate) MX_TRY(check_predicate(&mx_graph_type(graph, graph->heads[0].entry)->shape));
    inference heads = *n;
    heads.has_changed = false;
    for (int i = 0; i < graph->num_heads && !is_predicate; i++) {
        mx_value_type *type = mx_graph_type(graph, graph->heads[i].entry);
        MX_TRY(learn_output(n, i, *type));
        MX_TRY(learn(&heads, type, *output_type(n, i)));
    }
    if (heads.has_changed) MX_TRY(infer_graph(n, graph));
    for (int i = 0; i < graph->num_heads && heads.has_changed; i++)
        MX_TRY(learn_output(n, i, *mx_graph_type(graph, graph->heads[i].entry)));
    for (int i = 0; i < graph->num_variables; i++)
        MX_TRY(learn(n, &n->in[part->sources[i]], *mx_graph_type(graph, (mx_entry){graph->variables[i], 0})));
    return MX_OK;
}

static bool knows_inputs(const inference *n) {
    for (int i = 0; i < n->c->num_in; i++)
        if (n->is_of_shapes ? !mx_shape_is_known(&n->in[i].shape) : n->in[i].dtype == MX_DTYPE_UNKNOWN) return false;
    return true;
}

static mx_status settle(inference *n) {
    for (bool is_last = false; !is_last; is_last |= !n->has_changed) {
        MX_TRY(mx_check_interrupt());
        is_last = knows_inputs(n);
        n->has_changed = false;
        for (int i = 0; i < n->c->num_parts; i++) {
            mx_graph *graph;
            MX_TRY(mx_graph_copy(n->c->parts[i].graph, &graph));
            const mx_status status = infer_in(n, &n->c->parts[i], graph, i == 0 && n->c->num_parts > 1);
            mx_graph_free(graph);
            MX_TRY(status);
        }
    }
    return MX_OK;
}

static mx_status begin(const void *attrs, bool is_of_shapes, inference *n) {
    const mx_control *c = (const mx_control *)mx_dynamic_of(attrs);
    mx_value_type *types = mx_alloc_zeroed((size_t)c->num_in + (size_t)c->num_out, sizeof *types);
    if (!types) return MX_ERR_MEMORY;
    for (int i = 0; i < c->num_in + c->num_out; i++) types[i] = unknown;
    *n = (inference){c, is_of_shapes, types, types + c->num_in, false};
    return MX_OK;
}

static mx_status find_length(const mx_control *c, const mx_shapes *s, int64_t *length) {
    *length = c->num_data ? MX_UNKNOWN : c->max_iterations;
    for (int i = 0; i < c->num_data + c->num_stacked; i++) {
        const mx_shape *rows = i < c->num_data ? &s->in[i] : &s->out[i - c->num_data];
        if (rows->rank == 0) return mx_fail(MX_ERR_SHAPE, "expected an array with rows, got shape ()");
        if (!mx_shape_has_rank(rows) || rows->dims[0] == MX_UNKNOWN) continue;
        if (*length != MX_UNKNOWN && *length != rows->dims[0])
            return mx_fail(MX_ERR_SHAPE, "expected %" PRId64 " rows throughout, got shape %s", *length,
                           MX_SHAPE_TEXT(rows));
        *length = rows->dims[0];
    }
    return MX_OK;
}

static mx_status infer_shapes(inference *n, const mx_shapes *s) {
    const mx_control *c = n->c;
    int64_t length;
    MX_TRY(find_length(c, s, &length));
    for (int i = 0; i < c->num_in; i++) n->in[i].shape = i < c->num_data ? mx_row_shape(&s->in[i]) : s->in[i];
    for (int i = 0; i < c->num_out; i++) {
        mx_value_type given = unknown;
        given.shape = i >= c->num_stacked ? s->out[i] : s->out[i].rank == 1 ? (mx_shape){0} : mx_row_shape(&s->out[i]);
        MX_TRY(learn_output(n, i, given));
    }
    MX_TRY(settle(n));
    for (int i = 0; i < c->num_in; i++) {
        mx_shape shape = n->in[i].shape;
        const bool may_be_flat = s->in[i].rank <= 1 && shape.rank == 1 && (shape.dims[0] == 1 || shape.dims[0] < 0);
        if (i < c->num_data && (may_be_flat || shape.rank < 1))
            shape = s->in[i].rank == 1 ? MX_SHAPE(length) : MX_UNKNOWN_SHAPE;
        else if (i < c->num_data)
            MX_TRY(stack_shape(length, &n->in[i].shape, &shape));
        MX_TRY(mx_expect_input(s, i, shape));
    }
    for (int i = 0; i < c->num_out; i++) {
        mx_shape shape = output_type(n, i)->shape;
        if (i < c->num_stacked && mx_shape_has_rank(&shape)) MX_TRY(stack_shape(length, &n->out[i].shape, &shape));
        MX_TRY(mx_expect_output(s, i, shape));
    }
    return mx_expect_output(s, c->num_out, MX_SHAPE(MX_MEMO_SIZE));
}

static mx_status infer_dtypes(inference *n, const mx_types *t) {
    const mx_control *c = n->c;
    for (int i = 0; i < c->num_in; i++) n->in[i].dtype = t->in[i];
    for (int i = 0; i < c->num_out; i++)
        MX_TRY(learn_output(n, i, (mx_value_type){unknown.shape, t->out[i], MX_PLAIN}));
    MX_TRY(settle(n));
    for (int i = 0; i < c->num_in; i++) t->in[i] = n->in[i].dtype;
    for (int i = 0; i < c->num_out; i++) t->out[i] = output_type(n, i)->dtype;
    return mx_expect_output_dtype(t, c->num_out, MX_INT64);
}

mx_status mx_control_shape(const mx_shapes *s) {
    inference n;
    MX_TRY(begin(s->attrs, true, &n));
    const mx_status status = infer_shapes(&n, s);
    mx_free(n.in);
    return status;
}

mx_status mx_control_dtype(const mx_types *t) {
    inference n;
    MX_TRY(begin(t->attrs, false, &n));
    const mx_status status = infer_dtypes(&n, t);
    mx_free(n.in);
    return status;
}
