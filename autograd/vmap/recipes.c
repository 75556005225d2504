/* Runs what a batching rule describes. */
#include "autograd/vmap/call.h"
#include "ops/core/batching.h"
#include "ops/core/recipe.h"
#include "ops/core/registry.h"

/* An array that has yet to be given its shape. A chain of reshapes that ends where it began then does nothing. */
typedef struct value {
    mx_ndarray *array; /* Owned. */
    mx_shape shape;
} value;

typedef struct run {
    mx_batched_call *c;
    mx_recipe recipe;
    mx_value *in, *out;
    value *values;
    mx_ndarray **operands; /* Of one step: its inputs, and then its outputs. */
    mx_req *reqs;
} run;

static mx_status open_run(run *r, mx_batched_call *c) {
    const mx_invocation *call = c->call;
    *r = (run){c, .in = MX_SCRATCH(&c->scratch, mx_value, call->num_in + call->num_out)};
    mx_recipe_open(&r->recipe, call->op, call->num_in);
    if (!r->in) return MX_ERR_MEMORY;
    r->out = r->in + call->num_in;
    for (int i = 0; i < call->num_in; i++) r->in[i].id = mx_recipe_input_id(&r->recipe, i);
    return MX_OK;
}

static void close_run(run *r) {
    for (int id = 0; r->values && id < r->recipe.num_values; id++) mx_ndarray_release(r->values[id].array);
    mx_recipe_free(&r->recipe);
}

/* Sets *is_complete if every output that is wanted has been described, and then makes room to run the recipe. */
static mx_status finish_recipe(run *r, bool *is_complete) {
    MX_TRY(r->recipe.status);
    *is_complete = true;
    for (int i = 0; i < r->c->call->num_out; i++) {
        *is_complete &= r->out[i].id || !r->c->is_wanted[i];
        if (!r->c->is_wanted[i]) r->out[i].id = 0;
    }
    if (!*is_complete) return MX_OK;
    MX_TRY(mx_recipe_close(&r->recipe, r->out, r->c->call->num_out));
    r->values = MX_SCRATCH(&r->c->scratch, value, r->recipe.num_values);
    r->operands = MX_SCRATCH(&r->c->scratch, mx_ndarray *, r->recipe.num_operands + (size_t)r->recipe.num_values);
    r->reqs = MX_SCRATCH(&r->c->scratch, mx_req, r->recipe.num_values);
    return r->c->scratch.has_failed ? MX_ERR_MEMORY : MX_OK;
}

static mx_status run_reshape(run *r, const mx_recipe_step *step) {
    mx_ndarray *from = r->values[mx_recipe_inputs(&r->recipe, step)->id].array;
    value *to = &r->values[step->first_output];
    to->shape = *(const mx_shape *)mx_recipe_attrs(&r->recipe, step);
    if (step->op == &mx_op_like) return mx_array_over(NULL, 0, &to->shape, from->dtype, from->ctx, &to->array);
    to->array = mx_ndarray_retain(from);
    return MX_OK;
}

static bool overwrites_input(const run *r, const mx_recipe_step *step) {
    const mx_batched_call *c = r->c;
    return c->may_overwrite && step->op == c->call->op && step->first_output == r->out[0].id &&
           r->operands[0]->storage == c->in[0]->storage;
}

static mx_status run_call(run *r, const mx_recipe_step *step) {
    const mx_recipe *recipe = &r->recipe;
    mx_ndarray **in = r->operands, **out = in + step->num_in;
    for (int i = 0; i < step->num_in; i++) {
        value *x = &r->values[mx_recipe_inputs(recipe, step)[i].id];
        MX_TRY(mx_reshape_owned(&x->array, &x->shape, r->c->records));
        in[i] = x->array;
    }
    for (int i = 0; i < step->num_out; i++) {
        out[i] = NULL;
        r->reqs[i] = recipe->values[step->first_output + i].use == MX_UNUSED ? MX_REQ_NULL : MX_REQ_WRITE;
    }
    const bool is_in_place = overwrites_input(r, step);
    if (is_in_place) out[0] = in[0];
    MX_TRY(mx_tape_invoke(&(mx_invocation){step->op, mx_recipe_attrs(recipe, step), step->num_in, step->num_out, in,
                                           out, r->reqs, r->c->ctx, .is_train = r->c->call->is_train},
                          r->c->records));
    if (is_in_place) mx_ndarray_retain(out[0]);
    for (int i = 0; i < step->num_out; i++)
        if (out[i]) r->values[step->first_output + i] = (value){out[i], out[i]->shape};
    return MX_OK;
}

static mx_status run_steps(run *r) {
    const mx_recipe *recipe = &r->recipe;
    for (int s = 0; s < recipe->num_steps; s++) {
        const mx_recipe_step *step = &recipe->steps[s];
        if (!step->is_needed) continue;
        MX_TRY(step->op == &mx_op_shaped || step->op == &mx_op_like ? run_reshape(r, step) : run_call(r, step));
        for (int i = 0; i < step->num_in; i++) {
            const int id = mx_recipe_inputs(recipe, step)[i].id;
            if (recipe->values[id].last_step != s) continue;
            mx_ndarray_release(r->values[id].array);
            r->values[id].array = NULL;
        }
    }
    return MX_OK;
}

static mx_status run_rule(run *r, bool *is_done) {
    mx_batched_call *c = r->c;
    const mx_invocation *call = c->call;
    const int n = call->num_in;
    const mx_batching v = {.op = call->op,
                           .attrs = call->attrs,
                           .num_in = n,
                           .num_out = call->num_out,
                           .size = c->vmap->size,
                           .in = r->in,
                           .is_batched = c->is_batched,
                           .is_wanted = c->is_wanted,
                           .shapes = c->shapes,
                           .out_shapes = c->shapes + n,
                           .dtypes = c->dtypes,
                           .out_dtypes = c->dtypes + n,
                           .as = MX_SCRATCH(&c->scratch, mx_shape, n + call->num_out),
                           .is_train = call->is_train};
    if (!v.as) return MX_ERR_MEMORY;
    const bool is_view = (call->op->flags & MX_OP_VIEW) && c->dtypes[0] == c->dtypes[n] &&
                         mx_shape_size(&c->shapes[0]) == mx_shape_size(&c->shapes[n]);
    (is_view ? mx_batch_identity : mx_batch)(&r->recipe, &v, r->out);
    MX_TRY(finish_recipe(r, is_done));
    if (!*is_done) return MX_OK;
    for (int i = 0; i < n; i++)
        r->values[r->in[i].id] =
            (value){mx_ndarray_retain(c->in[i]), c->is_batched[i] ? mx_stacked(&v, &c->shapes[i]) : c->shapes[i]};
    MX_TRY(run_steps(r));
    for (int i = 0; i < call->num_out; i++) c->out[i] = mx_ndarray_retain(r->values[r->out[i].id].array);
    return MX_OK;
}

mx_status mx_batch_by_rule(mx_batched_call *c, bool *is_done) {
    const mx_invocation *call = c->call;
    *is_done = false;
    for (int i = 0; i < call->num_in + call->num_out; i++)
        if (c->shapes[i].rank == MX_MAX_RANK || (i < call->num_in && mx_array_is_sparse(c->in[i]))) return MX_OK;
    run r;
    mx_status status = open_run(&r, c);
    if (status == MX_OK) status = run_rule(&r, is_done);
    close_run(&r);
    return status;
}
