/* The kernel. Each subgraph becomes a recipe once, and runs as often as the data asks. */
#include "autograd/control/control.h"
#include "ndarray/core/watch.h"

typedef struct run {
    const mx_call *call;
    const mx_control *c;
    mx_recipe recipes[MX_MAX_SUBGRAPHS];
    mx_value *heads[MX_MAX_SUBGRAPHS];
    mx_ndarray **values;  /* The node's inputs, with the present rows and states in their places. */
    mx_ndarray **results; /* Of the latest subgraph. */
} run;

static void replace(mx_ndarray **place, mx_ndarray *array) {
    mx_ndarray_release(*place);
    *place = array;
}

static mx_status take_input(run *r, int position) {
    mx_ndarray **value = &r->values[position];
    const mx_tensor *tensor = &r->call->in[position];
    if (!r->call->is_repeat || !r->c->is_mutated[position]) return mx_tensor_as_array(tensor, value);
    MX_TRY(mx_array_new(&tensor->shape, tensor->dtype, MX_HOST, value));
    const mx_tensor copy = mx_array_tensor(*value);
    mx_tensor_assign(&copy, tensor);
    return MX_OK;
}

static mx_status prepare(run *r, mx_scratch *scratch) {
    const mx_control *c = r->c;
    mx_value *inputs = MX_SCRATCH(scratch, mx_value, c->num_in);
    r->values = MX_SCRATCH(scratch, mx_ndarray *, c->num_in);
    r->results = MX_SCRATCH(scratch, mx_ndarray *, c->num_out);
    for (int i = 0; i < c->num_parts; i++) {
        mx_recipe_open(&r->recipes[i], &c->op, c->num_in);
        r->heads[i] = MX_SCRATCH(scratch, mx_value, c->num_out);
    }
    if (scratch->has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < c->num_in; i++) {
        inputs[i].id = mx_recipe_input_id(r->recipes, i);
        MX_TRY(take_input(r, i));
    }
    for (int i = 0; i < c->num_parts; i++) {
        mx_b_inline(&r->recipes[i], &c->parts[i], inputs, r->heads[i]);
        MX_TRY(mx_recipe_close(&r->recipes[i], r->heads[i], c->parts[i].graph->num_heads));
    }
    return MX_OK;
}

static mx_status run_part(run *r, int part) {
    MX_TRY(mx_check_interrupt());
    for (int i = 0; i < r->c->num_out; i++) replace(&r->results[i], NULL);
    return mx_recipe_run(&r->recipes[part], r->values, r->call->is_train, r->heads[part],
                         r->c->parts[part].graph->num_heads, r->results);
}

static mx_status ask_predicate(run *r, bool *holds) {
    double value;
    MX_TRY(run_part(r, 0));
    MX_TRY(mx_ndarray_read(r->results[0], &value, MX_FLOAT64, 1));
    *holds = value != 0;
    return MX_OK;
}

static mx_status run_cond(run *r, int64_t *branch) {
    bool holds;
    MX_TRY(ask_predicate(r, &holds));
    *branch = holds ? 1 : 2;
    MX_TRY(run_part(r, (int)*branch));
    for (int i = 0; i < r->c->num_out; i++) MX_TRY(mx_store_result(&r->call->out[i], r->results[i]));
    return MX_OK;
}

static mx_tensor row_of(const mx_tensor *rows, int64_t position, mx_shape shape) {
    mx_tensor row = {rows->data, shape, rows->dtype, MX_PLAIN};
    if (row.data) row.data = (char *)row.data + (size_t)position * mx_tensor_bytes(&row);
    return row;
}

static mx_status run_step(run *r, int64_t step) {
    const mx_control *c = r->c;
    for (int i = 0; i < c->num_data; i++) {
        const mx_tensor *data = &r->call->in[i], row = row_of(data, step, mx_row_shape(&data->shape));
        replace(&r->values[i], NULL);
        MX_TRY(mx_tensor_as_array(&row, &r->values[i]));
    }
    MX_TRY(run_part(r, c->num_parts - 1));
    for (int i = 0; i < c->num_stacked; i++) {
        const mx_tensor *out = &r->call->out[i];
        const mx_tensor row = row_of(out, step, out->shape.rank == 1 ? (mx_shape){0} : mx_row_shape(&out->shape));
        MX_TRY(mx_store_result(&row, r->results[i]));
    }
    for (int i = 0; i < c->num_states; i++)
        replace(&r->values[c->states[i]], mx_ndarray_retain(r->results[c->num_stacked + i]));
    return MX_OK;
}

static mx_status run_loop(run *r, int64_t *steps) {
    const mx_control *c = r->c;
    const int64_t most = c->num_data ? r->call->in[0].shape.dims[0] : c->max_iterations;
    for (int i = 0; i < c->num_stacked && !c->num_data; i++) mx_tensor_fill(&r->call->out[i], 0);
    for (*steps = 0; *steps < most; ++*steps) {
        bool goes_on = true;
        if (!c->num_data) MX_TRY(ask_predicate(r, &goes_on));
        if (!goes_on) break;
        MX_TRY(run_step(r, *steps));
    }
    for (int i = 0; i < c->num_states; i++)
        MX_TRY(mx_store_result(&r->call->out[c->num_stacked + i], r->values[c->states[i]]));
    return MX_OK;
}

mx_status mx_control_kernel(const mx_call *call) {
    run r = {call, .c = (const mx_control *)mx_dynamic_of(call->attrs)};
    int64_t *memo = call->out[r.c->num_out].data;
    mx_stream stream = mx_inner_stream(call->draw), *outer = mx_stream_swap(&stream);
    memo[MX_MEMO_SEED] = (int64_t)stream.next.seed;
    mx_scratch scratch = {0};
    mx_status status = prepare(&r, &scratch);
    if (status == MX_OK) status = (r.c->dynamic.kind == &mx_op_cond ? run_cond : run_loop)(&r, &memo[MX_MEMO_COURSE]);
    mx_stream_swap(outer);
    for (int i = 0; r.values && i < r.c->num_in; i++) mx_ndarray_release(r.values[i]);
    for (int i = 0; r.results && i < r.c->num_out; i++) mx_ndarray_release(r.results[i]);
    for (int i = 0; i < r.c->num_parts; i++) mx_recipe_free(&r.recipes[i]);
    mx_scratch_free(&scratch);
    return status;
}
