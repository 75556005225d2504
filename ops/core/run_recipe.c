/* Running a recipe from inside a kernel. */
#include "ops/core/dynamic.h"
#include "ops/core/expansion.h"
#include "ops/core/invoke.h"
#include "ops/elementwise/elementwise.h"

typedef struct machine {
    const mx_recipe *recipe;
    bool is_train;
    mx_ndarray **values, **operands; /* Only the steps' values are owned. */
    mx_req *reqs;
    size_t operands_room, reqs_room;
} machine;

static mx_status run_step(machine *m, int index) {
    const mx_recipe *r = m->recipe;
    const mx_recipe_step *step = &r->steps[index];
    const mx_value *inputs = mx_recipe_inputs(r, step);
    const int first_owned = mx_recipe_input_id(r, r->num_in);
    if (!mx_reserve(&m->operands, &m->operands_room, (size_t)step->num_in, sizeof(mx_ndarray *)) ||
        !mx_reserve(&m->reqs, &m->reqs_room, (size_t)step->num_out, sizeof *m->reqs))
        return MX_ERR_MEMORY;
    mx_mask spent = 0;
    for (int i = 0; i < step->num_in; i++) {
        const int id = inputs[i].id;
        m->operands[i] = m->values[id];
        if (i < MX_MAX_NAMES && id >= first_owned && r->values[id].last_step == index) spent |= MX_AT(i);
    }
    for (int i = 0; i < step->num_out; i++)
        m->reqs[i] = r->values[step->first_output + i].use == MX_UNUSED ? MX_REQ_NULL : MX_REQ_WRITE;
    MX_TRY(mx_op_invoke(&(mx_invocation){.op = step->op,
                                         .attrs = mx_recipe_attrs(r, step),
                                         .num_in = step->num_in,
                                         .num_out = step->num_out,
                                         .in = m->operands,
                                         .out = &m->values[step->first_output],
                                         .req = m->reqs,
                                         .ctx = MX_HOST,
                                         .spent = spent,
                                         .is_train = m->is_train}));
    for (int i = 0; i < step->num_in; i++) {
        if (inputs[i].id < first_owned || r->values[inputs[i].id].last_step != index) continue;
        mx_ndarray_release(m->values[inputs[i].id]);
        m->values[inputs[i].id] = NULL;
    }
    return MX_OK;
}

mx_status mx_recipe_run(const mx_recipe *r, mx_ndarray *const *in, bool is_train, const mx_value *results,
                        int num_results, mx_ndarray **out) {
    machine m = {r, is_train, .values = mx_alloc_zeroed((size_t)r->num_values, sizeof(mx_ndarray *))};
    if (!m.values) return MX_ERR_MEMORY;
    for (int i = 0; i < r->num_in; i++) m.values[mx_recipe_input_id(r, i)] = in[i];
    mx_interceptor *interceptor = mx_intercept(NULL); /* A traced function may run an executor. */
    mx_status status = MX_OK;
    for (int s = 0; s < r->num_steps && status == MX_OK; s++) {
        if (r->steps[s].is_needed)
            status = run_step(&m, s);
        else if (r->steps[s].op->flags & MX_OP_RANDOM)
            mx_random_next_draw();
    }
    mx_intercept(interceptor);
    for (int i = 0; i < num_results && status == MX_OK; i++) out[i] = mx_ndarray_retain(m.values[results[i].id]);
    for (int id = mx_recipe_input_id(r, r->num_in); id < r->num_values; id++) mx_ndarray_release(m.values[id]);
    mx_free(m.values);
    mx_free(m.operands);
    mx_free(m.reqs);
    return status;
}

mx_status mx_store_result(const mx_tensor *out, mx_ndarray *result) {
    if (!result) {
        mx_tensor_fill(out, 0);
        return MX_OK;
    }
    mx_ndarray *target;
    MX_TRY(mx_tensor_as_array(out, &target));
    mx_interceptor *interceptor = mx_intercept(NULL);
    const mx_status status = mx_op_invoke_simple(&mx_op_copy, NULL, &result, 1, &target);
    mx_intercept(interceptor);
    mx_ndarray_release(target);
    return status;
}
