#include "ops/core/expansion.h"

#include <string.h>

#include "ndarray/core/watch.h"
#include "ops/core/dynamic.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/gradient_sum.h"
#include "ops/init/like.h"

/* The inputs of one order, without the memo, and its outputs. */
typedef struct counts {
    int in, out;
} counts;

static counts counts_at(const mx_derivative_attrs *a, int order) {
    counts c = {a->num_in, a->num_out};
    while (order--) c = (counts){c.in + c.out, c.in};
    return c;
}

static bool is_absent(const mx_derivative_attrs *a, int input) { return a->absent[input / 8] >> input % 8 & 1; }

int mx_derivative_num_inputs(const void *attrs) {
    const mx_derivative_attrs *a = attrs;
    return 1 + counts_at(a, a->order).in;
}

int mx_derivative_num_outputs(const void *attrs) {
    const mx_derivative_attrs *a = attrs;
    return counts_at(a, a->order).out;
}

mx_status mx_derivative_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[1 + i]));
    return MX_OK;
}

mx_status mx_derivative_dtype(const mx_types *t) {
    for (int i = 0; i < t->num_out; i++)
        if (t->in[1 + i] != MX_DTYPE_UNKNOWN) MX_TRY(mx_expect_output_dtype(t, i, t->in[1 + i]));
    return MX_OK;
}

void mx_b_derivative(mx_builder *builder, const mx_op *derivative, const mx_derivative_attrs *below, mx_value memo,
                     const mx_value *in, const mx_value *dy, mx_value *dx) {
    const counts c = counts_at(below, below->order);
    if (c.in + c.out > MX_MAX_DERIVATIVE_INPUTS) mx_b_refuse(builder, "this order would take over 4096 arrays");
    mx_value *inputs = mx_b_new_values(builder, c.in + c.out);
    if (!inputs) return;
    mx_derivative_attrs a;
    memcpy(&a, below, sizeof a);
    a.order++;
    memcpy(inputs, in, (size_t)c.in * sizeof *in);
    for (int i = c.in; i < c.in + c.out; i++) {
        const bool is_zero = mx_b_is_zero(builder, dy[i - c.in]);
        inputs[i] = is_zero ? memo : dy[i - c.in];
        a.absent[i / 8] |= is_zero << i % 8;
    }
    const mx_value first = mx_b_apply_after(builder, derivative, &a, memo, inputs, c.in + c.out);
    for (int i = 0; i < c.in; i++)
        if (!is_absent(&a, i)) dx[i] = mx_b_output(first, i);
    mx_free(inputs);
}

void mx_derivative_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {
    mx_b_derivative(b, g->op, g->attrs, g->in[0], g->in + 1, g->dy, dx + 1);
}

/* One backward sweep over the calls that a builder holds so far. */
typedef struct sweep {
    mx_builder *builder;
    int num_steps;
    bool *is_active;    /* For each value: it depends on an input whose gradient is wanted. */
    bool *is_sum;       /* For each value: its adjoint has several terms, and is widened. */
    mx_value *adjoints; /* For each value. */
} sweep;

static void find_active(const sweep *s) {
    const mx_builder *b = s->builder;
    for (int at = 0; at < s->num_steps; at++) {
        const mx_recipe_step *step = &b->steps[at];
        bool depends = false;
        for (int i = 0; i < step->num_in; i++)
            depends |= s->is_active[mx_recipe_inputs(b, step)[i].id] && !mx_mask_has(step->op->shape_inputs, i);
        for (int i = 0; i < step->num_out; i++) s->is_active[step->first_output + i] = depends;
    }
}

static mx_value add_term(mx_builder *b, mx_value sum, mx_value term) {
    const mx_recipe_step *maker = mx_b_maker(b, term);
    mx_add_part_attrs adding;
    if (!maker || !mx_scatters_part(maker->op, mx_recipe_attrs(b, maker), &adding))
        return MX_APPLY(b, elemwise_add, NULL, sum, MX_APPLY(b, widen, NULL, term));
    const mx_value *in = mx_recipe_inputs(b, maker); /* The scatter itself is pruned, if nothing else reads it. */
    return mx_b_apply(b, &mx_op_add_part, &adding, (mx_value[]){sum, in[0], in[maker->num_in - 1]}, maker->num_in);
}

static void contribute(const sweep *s, mx_value x, mx_value term) {
    mx_value *sum = &s->adjoints[x.id];
    if (!s->is_active[x.id] || mx_b_is_zero(s->builder, term)) return;
    if (sum->id && !s->is_sum[x.id]) *sum = MX_APPLY(s->builder, widen, NULL, *sum);
    s->is_sum[x.id] = sum->id != 0;
    *sum = sum->id ? add_term(s->builder, *sum, term) : term;
}

/* Once all its terms have come. */
static mx_value gradient_of(const sweep *s, mx_value x) {
    return s->is_sum[x.id] ? MX_APPLY(s->builder, cast_like, NULL, s->adjoints[x.id], x) : s->adjoints[x.id];
}

/* The rule gets copies of the step's operands and attributes, which move as the builder grows. */
static void go_back_through(const sweep *s, mx_recipe_step step) {
    mx_builder *b = s->builder;
    bool any_arrived = false;
    for (int i = 0; i < step.num_out; i++) any_arrived |= s->adjoints[step.first_output + i].id != 0;
    if (!any_arrived) return;
    b->op = step.op;
    if (!step.op->grad) b->status = mx_fail(MX_ERR_UNSUPPORTED, "%s: this operator has no gradient", step.op->name);
    mx_value *in = mx_b_new_values(b, 2 * ((int64_t)step.num_in + step.num_out));
    if (!in || !step.op->grad) return;
    mx_value *dx = in + step.num_in, *out = dx + step.num_in, *dy = out + step.num_out;
    mx_attrs attrs;
    if (step.op->attrs_size) memcpy(&attrs, mx_recipe_attrs(b, &step), step.op->attrs_size);
    memcpy(in, mx_recipe_inputs(b, &step), (size_t)step.num_in * sizeof *in);
    for (int i = 0; i < step.num_out; i++) {
        out[i].id = step.first_output + i;
        dy[i] = s->adjoints[out[i].id].id ? gradient_of(s, out[i]) : MX_APPLY(b, zeros_like, NULL, out[i]);
    }
    step.op->grad(b, &(mx_grad){step.op, &attrs, step.num_in, step.num_out, in, out, dy}, dx);
    for (int i = 0; i < step.num_in; i++) contribute(s, in[i], dx[i]);
    mx_free(in);
}

/* Whether an output of this order is used: by the next order, or at the top by the caller. */
static bool is_wanted(const mx_call *call, int order, int output) {
    const mx_derivative_attrs *a = call->attrs;
    return order == a->order ? call->out[output].data != NULL : !is_absent(a, counts_at(a, order).in + output);
}

/* Replaces `results`, the outputs of the order below, with those of this one. */
static mx_status raise_order(mx_builder *b, const mx_call *call, int order, const mx_value *in, mx_value *results) {
    const mx_derivative_attrs *a = call->attrs;
    const counts below = counts_at(a, order - 1);
    const sweep s = {b, b->num_steps, mx_alloc_zeroed((size_t)b->num_values, sizeof(bool)),
                     mx_alloc_zeroed((size_t)b->num_values, sizeof(bool)), mx_b_new_values(b, b->num_values)};
    if (!s.is_active || !s.is_sum) b->status = MX_ERR_MEMORY;
    if (s.is_active && s.is_sum && s.adjoints) {
        for (int i = 0; i < below.in; i++)
            s.is_active[in[i].id] = is_wanted(call, order, i) && mx_dtype_is_float(call->in[1 + i].dtype);
        find_active(&s);
        for (int i = 0; i < below.out; i++)
            if (!is_absent(a, below.in + i)) contribute(&s, results[i], in[below.in + i]);
        for (int at = s.num_steps - 1; at >= 0 && b->status == MX_OK; at--) {
            go_back_through(&s, b->steps[at]);
            if (b->status == MX_OK) b->status = mx_check_interrupt();
        }
        for (int i = 0; i < below.in; i++) results[i] = gradient_of(&s, in[i]);
    }
    mx_free(s.is_active);
    mx_free(s.is_sum);
    mx_free(s.adjoints);
    return b->status;
}

/* `values` and `arrays` each have room for the inputs twice over. */
static mx_status derive(const mx_call *call, mx_recipe *recipe, mx_value *values, mx_ndarray **arrays) {
    const mx_derivative_attrs *a = call->attrs;
    const mx_expander *expander = call->op->variant;
    mx_value *results = values + call->num_in;
    for (int i = 0; i < call->num_in; i++) {
        values[i].id = mx_recipe_input_id(recipe, i);
        MX_TRY(mx_tensor_as_array(&call->in[i], &arrays[i]));
    }
    mx_stream stream = {.is_seeded = true};
    MX_TRY(expander->expand(recipe, &(mx_expansion){a->forward, call->is_train, call->in, call->in + 1, values[0],
                                                    values + 1, results, &stream}));
    for (int order = 1; order <= a->order; order++) MX_TRY(raise_order(recipe, call, order, values + 1, results));
    MX_TRY(mx_recipe_close(recipe, results, call->num_out));
    mx_stream *outer = mx_stream_swap(&stream);
    const mx_status status =
        mx_recipe_run(recipe, arrays, call->is_train, results, call->num_out, arrays + call->num_in);
    mx_stream_swap(outer);
    MX_TRY(status);
    for (int i = 0; i < call->num_out; i++)
        if (call->out[i].data) MX_TRY(mx_store_result(&call->out[i], arrays[call->num_in + i]));
    return MX_OK;
}

mx_status mx_derivative_kernel(const mx_call *call) {
    mx_recipe recipe;
    mx_recipe_open(&recipe, call->op, call->num_in);
    mx_value *values = mx_b_new_values(&recipe, 2 * (int64_t)call->num_in);
    mx_ndarray **arrays = mx_alloc_zeroed(2 * (size_t)call->num_in, sizeof(mx_ndarray *));
    const mx_status status = values && arrays ? derive(call, &recipe, values, arrays) : MX_ERR_MEMORY;
    for (int i = 0; arrays && i < 2 * call->num_in; i++) mx_ndarray_release(arrays[i]);
    mx_free(arrays);
    mx_free(values);
    mx_recipe_free(&recipe);
    return status;
}
