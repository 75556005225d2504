/* The derivative operator. Its kernel decomposes the forward call into a graph, and runs that on the tape. Each order
 * is then one backward pass from the results of the order below, recorded in its turn if another follows. */
#include "autograd/control/control.h"

#include "autograd/graph/eager.h"
#include "autograd/graph/scratch.h"
#include "autograd/tape/node.h"
#include "ops/core/dynamic.h"
#include "ops/core/recipe.h"

typedef struct derivation {
    const mx_call *call;
    const mx_derivative_attrs *attrs;
    mx_ndarray **arrays;  /* Over the call's inputs. */
    mx_ndarray **in;      /* Those after the memo. */
    mx_ndarray **results; /* The outputs of the order reached so far. NULL is zero. */
    mx_scratch scratch;
} derivation;

static mx_status decompose(derivation *d, mx_recipe *recipe, mx_value *out) {
    const mx_derivative_attrs *a = d->attrs;
    mx_value *in = MX_SCRATCH(&d->scratch, mx_value, a->num_in);
    mx_shape *shapes = MX_SCRATCH(&d->scratch, mx_shape, a->num_in);
    mx_dtype *dtypes = MX_SCRATCH(&d->scratch, mx_dtype, a->num_in);
    if (d->scratch.has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < a->num_in; i++) {
        in[i].id = mx_recipe_input_id(recipe, 1 + i);
        shapes[i] = d->in[i]->shape;
        dtypes[i] = d->in[i]->dtype;
    }
    const mx_forward_run forward = {{mx_recipe_input_id(recipe, 0)}, d->call};
    a->op->decompose(recipe,
                     &(mx_decomposition){a->op, a->forward, a->num_in, a->num_out, in, shapes, dtypes, &forward}, out);
    return recipe->status;
}

/* The graph's variables are the memo and the forward inputs. The memo is also the head for an output that is zero. */
static mx_status graph_of_recipe(derivation *d, const mx_recipe *recipe, const mx_value *out, mx_graph *graph) {
    mx_entry *entries = MX_SCRATCH(&d->scratch, mx_entry, recipe->num_values);
    mx_entry *operands = MX_SCRATCH(&d->scratch, mx_entry, recipe->num_operands);
    if (d->scratch.has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < recipe->num_in; i++)
        MX_TRY(mx_graph_apply(graph, NULL, NULL, "input", NULL, 0, &entries[mx_recipe_input_id(recipe, i)]));
    for (const mx_recipe_step *step = recipe->steps; step && step < recipe->steps + recipe->num_steps; step++) {
        mx_entry first;
        for (int i = 0; i < step->num_in; i++) operands[i] = entries[mx_recipe_inputs(recipe, step)[i].id];
        MX_TRY(mx_graph_apply(graph, step->op, mx_recipe_attrs(recipe, step), NULL, operands, step->num_in, &first));
        for (int i = 0; i < step->num_out; i++) entries[step->first_output + i] = (mx_entry){first.node, i};
    }
    for (int i = 0; i < d->attrs->num_out; i++)
        MX_TRY(mx_graph_add_head(graph, (mx_head){.entry = entries[out[i].id], .req = MX_REQ_WRITE}));
    return MX_OK;
}

static mx_status record_call(void *context, int node, mx_invocation *call) {
    call->is_train = ((const derivation *)context)->call->is_train;
    return mx_tape_invoke(call, true);
}

static mx_status record_forward(derivation *d) {
    mx_value *out = MX_SCRATCH(&d->scratch, mx_value, d->attrs->num_out);
    mx_recipe recipe;
    mx_recipe_open(&recipe, d->attrs->op, 1 + d->attrs->num_in);
    mx_graph *graph = NULL;
    mx_status status = out ? decompose(d, &recipe, out) : MX_ERR_MEMORY;
    if (status == MX_OK) status = mx_graph_create(&graph);
    if (status == MX_OK) status = graph_of_recipe(d, &recipe, out, graph);
    mx_recipe_free(&recipe);
    const mx_eager_run run = {d->arrays, d->results, d->call->ctx, record_call, d};
    if (status == MX_OK) status = mx_graph_run_eagerly(graph, &run);
    mx_graph_free(graph);
    return status;
}

/* Whether an output of this order is used: by the next order, or at the top by the caller. */
static bool is_wanted(const derivation *d, int order, int output) {
    const mx_derivative_attrs *a = d->attrs;
    if (output < a->num_in && mx_op_mutates(a->op, a->forward, output)) return false;
    if (order == a->order) return d->call->out[output].data != NULL;
    return !mx_derivative_is_absent(a, mx_derivative_counts(a, order).in + output);
}

/* An input stands in for its own gradient buffer, which a backward pass that is given its variables never touches. */
static mx_status mark_inputs(const derivation *d) {
    for (int order = 1; order <= d->attrs->order; order++)
        for (int i = 0; i < mx_derivative_counts(d->attrs, order).out; i++)
            if (is_wanted(d, order, i) && !d->in[i]->history) MX_TRY(mx_tape_mark(d->in[i], d->in[i], MX_REQ_WRITE));
    return MX_OK;
}

/* Replaces the results of the order below with those of this one. */
static mx_status raise_order(derivation *d, int order) {
    const mx_operand_counts below = mx_derivative_counts(d->attrs, order - 1);
    mx_ndarray **heads = MX_SCRATCH(&d->scratch, mx_ndarray *, 2 * below.out), **head_grads = heads + below.out;
    mx_ndarray **variables = MX_SCRATCH(&d->scratch, mx_ndarray *, 2 * below.in), **grads = variables + below.in;
    if (d->scratch.has_failed) return MX_ERR_MEMORY;
    int num_heads = 0, num_variables = 0;
    for (int i = 0; i < below.out; i++) {
        if (!d->results[i] || !mx_tape_needs_grad(d->results[i]) || mx_derivative_is_absent(d->attrs, below.in + i))
            continue;
        heads[num_heads] = d->results[i];
        head_grads[num_heads++] = d->in[below.in + i];
    }
    mx_tape_order reached = {0};
    mx_status status = mx_tape_order_build(&reached, heads, num_heads);
    for (int i = 0; i < below.in && status == MX_OK; i++)
        if (is_wanted(d, order, i) && mx_tape_order_find(&reached, mx_tape_node_of(d->in[i])) >= 0)
            variables[num_variables++] = d->in[i];
    mx_tape_order_free(&reached);
    MX_TRY(status);

    const bool goes_on = order < d->attrs->order;
    if (num_variables)
        MX_TRY(mx_tape_backward(&(mx_backward){num_heads, num_variables, heads, head_grads, variables, grads,
                                               .retain_graph = goes_on, .create_graph = goes_on}));
    for (int i = 0, next = 0; i < mx_max(below.in, below.out); i++) {
        mx_ndarray_release(d->results[i]);
        d->results[i] = next < num_variables && variables[next] == d->in[i] ? grads[next++] : NULL;
    }
    return MX_OK;
}

static mx_status derive(derivation *d) {
    const mx_call *call = d->call;
    for (int i = 0; i < call->num_in; i++) MX_TRY(mx_tensor_as_array(&call->in[i], call->ctx, &d->arrays[i]));
    MX_TRY(mark_inputs(d));
    MX_TRY(record_forward(d));
    for (int order = 1; order <= d->attrs->order; order++) MX_TRY(raise_order(d, order));
    for (int i = 0; i < call->num_out; i++) {
        const mx_tensor *out = &call->out[i];
        if (!out->data) continue;
        mx_ndarray *target;
        MX_TRY(mx_tensor_as_array(out, call->ctx, &target));
        const mx_status status = d->results[i] ? mx_array_assign(target, d->results[i]) : mx_array_fill(target, 0);
        mx_ndarray_release(target);
        MX_TRY(status);
    }
    return MX_OK;
}

static mx_status derivative_kernel(const mx_call *call) {
    mx_ndarray **arrays = mx_alloc_zeroed(2 * (size_t)call->num_in, sizeof(mx_ndarray *));
    if (!arrays) return MX_ERR_MEMORY;
    derivation d = {call, call->attrs, arrays, arrays + 1, .results = arrays + call->num_in};
    mx_interceptor *interceptor = mx_intercept(NULL); /* A traced function may run an executor. */
    const mx_status status = derive(&d);
    mx_intercept(interceptor);
    for (int i = 0; i < 2 * call->num_in; i++) mx_ndarray_release(arrays[i]);
    mx_free(arrays);
    mx_scratch_free(&d.scratch);
    return status;
}

static int count_inputs(const void *attrs) {
    const mx_derivative_attrs *a = attrs;
    return 1 + mx_derivative_counts(a, a->order).in;
}

static int count_outputs(const void *attrs) {
    const mx_derivative_attrs *a = attrs;
    return mx_derivative_counts(a, a->order).out;
}

static mx_status derivative_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[1 + i]));
    return MX_OK;
}

static mx_status derivative_dtype(const mx_types *t) {
    for (int i = 0; i < t->num_out; i++)
        if (t->in[1 + i] != MX_DTYPE_UNKNOWN) MX_TRY(mx_expect_output_dtype(t, i, t->in[1 + i]));
    return MX_OK;
}

static void derivative_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {
    mx_b_derivative(b, g->attrs, g->in[0], g->in + 1, g->dy, dx + 1);
}

MX_OP(derivative) = {
    .name = "_derivative",
    .family = "control",
    .doc = "A derivative of another operator, through its decomposition.",
    .flags = MX_OP_INTERNAL,
    .attrs_size = sizeof(mx_derivative_attrs),
    .num_inputs = count_inputs,
    .num_outputs = count_outputs,
    .optional_outputs = MX_EVERY,
    .infer_shape = derivative_shape,
    .infer_dtype = derivative_dtype,
    .dtypes = MX_ALL_DTYPES,
    .cpu = derivative_kernel,
    .gpu = derivative_kernel,
    .grad = derivative_grad,
};
