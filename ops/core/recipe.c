#include "ops/core/recipe.h"

#include <string.h>

#include "ops/core/like.h"
#include "ops/core/registry.h"

enum { MOST_VALUES = 1 << 26 };

void mx_zero_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {}

void mx_b_refuse(mx_builder *b, const char *reason) {
    if (b->status == MX_OK) b->status = mx_fail(MX_ERR_UNSUPPORTED, "%s: no gradient: %s", b->op->name, reason);
}

static bool make_room(mx_builder *b, const mx_op *op, int num_inputs) {
    if (b->num_values > MOST_VALUES) mx_b_refuse(b, "it would take too many calls");
    if (b->status != MX_OK) return false;
    if (mx_reserve(&b->steps, &b->steps_room, (size_t)b->num_steps + 1, sizeof *b->steps) &&
        mx_reserve(&b->operands, &b->operands_room, b->num_operands + (size_t)num_inputs, sizeof *b->operands) &&
        mx_reserve(&b->attrs, &b->attrs_room, b->attrs_bytes + mx_align_up(op->attrs_size), 1))
        return true;
    b->status = MX_ERR_MEMORY;
    return false;
}

mx_value mx_b_apply(mx_builder *b, const mx_op *op, const void *attrs, const mx_value *inputs, int num_inputs) {
    for (int i = 0; i < num_inputs; i++)
        if (!inputs[i].id) mx_b_refuse(b, "its rule passes a known zero to an operator");
    if (!make_room(b, op, num_inputs)) return (mx_value){0};

    mx_recipe_step *step = &b->steps[b->num_steps++];
    *step = (mx_recipe_step){.op = op,
                             .attrs_at = b->attrs_bytes,
                             .inputs_at = b->num_operands,
                             .num_in = num_inputs,
                             .first_output = b->num_values};
    if (op->attrs_size && attrs) memcpy(b->attrs + step->attrs_at, attrs, op->attrs_size);
    if (op->attrs_size && !attrs) mx_op_default_attrs(op, b->attrs + step->attrs_at);
    for (int i = 0; i < num_inputs; i++) b->operands[b->num_operands++] = inputs[i];
    step->num_out = mx_op_num_outputs(op, mx_recipe_attrs(b, step));
    b->attrs_bytes += mx_align_up(op->attrs_size);
    b->num_values += step->num_out;
    return (mx_value){step->first_output};
}

mx_value *mx_b_new_values(mx_builder *b, int64_t count) {
    mx_value *values = b->status == MX_OK ? mx_alloc_zeroed((size_t)count, sizeof *values) : NULL;
    if (!values && b->status == MX_OK) b->status = MX_ERR_MEMORY;
    return values;
}

mx_value mx_b_apply_after(mx_builder *b, const mx_op *op, const void *attrs, mx_value first, const mx_value *rest,
                          int num_rest) {
    mx_value *inputs = mx_b_new_values(b, (int64_t)num_rest + 1);
    if (!inputs) return (mx_value){0};
    inputs[0] = first;
    memcpy(inputs + 1, rest, (size_t)num_rest * sizeof *rest);
    const mx_value result = mx_b_apply(b, op, attrs, inputs, num_rest + 1);
    mx_free(inputs);
    return result;
}

/* The call whose first output is `value`, or NULL. */
static const mx_recipe_step *maker_of(const mx_builder *b, mx_value value) {
    int low = 0, high = b->num_steps;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (b->steps[middle].first_output < value.id)
            low = middle + 1;
        else
            high = middle;
    }
    return low < b->num_steps && b->steps[low].first_output == value.id ? &b->steps[low] : NULL;
}

bool mx_b_is_zero(const mx_builder *b, mx_value value) {
    const mx_recipe_step *maker = maker_of(b, value);
    return !value.id || (maker && maker->op == &mx_op_zeros_like);
}

static void note_use(mx_recipe *r, mx_value value, mx_use use, int step) {
    mx_recipe_value *noted = &r->values[value.id];
    if (noted->use == MX_UNUSED) noted->last_step = step; /* Steps are visited last first. */
    if (use > noted->use) noted->use = use;
}

static mx_status prune(mx_recipe *r, const mx_value *results, int num_results) {
    if (!mx_reserve(&r->values, &r->values_room, (size_t)r->num_values, sizeof *r->values)) return MX_ERR_MEMORY;
    memset(r->values, 0, (size_t)r->num_values * sizeof *r->values);
    for (int i = 0; i < num_results; i++)
        if (results[i].id) note_use(r, results[i], MX_DATA_USED, r->num_steps);
    for (int s = r->num_steps - 1; s >= 0; s--) {
        mx_recipe_step *step = &r->steps[s];
        for (int i = 0; i < step->num_out; i++) step->is_needed |= r->values[step->first_output + i].use != MX_UNUSED;
        for (int i = 0; step->is_needed && i < step->num_in; i++)
            note_use(r, mx_recipe_inputs(r, step)[i],
                     mx_mask_has(step->op->shape_inputs, i) ? MX_SHAPE_USED : MX_DATA_USED, s);
    }
    return MX_OK;
}

mx_status mx_recipe_build(mx_recipe *r, const mx_op *op, const void *attrs, int num_in, int num_out, const bool *wanted,
                          const bool *has_dy) {
    if (!op->grad) return mx_fail(MX_ERR_UNSUPPORTED, "%s: this operator has no gradient", op->name);
    r->op = op;
    r->status = MX_OK;
    r->num_in = num_in;
    r->num_out = num_out;
    r->num_values = 1 + num_in + 2 * num_out;
    r->num_steps = 0;
    r->num_operands = r->attrs_bytes = 0;

    /* One allocation holds dx, and after it the rule's own arguments. */
    if (!mx_reserve(&r->dx, &r->dx_room, 2 * (size_t)(num_in + num_out), sizeof *r->dx)) return MX_ERR_MEMORY;
    mx_value *in = r->dx + num_in, *out = in + num_in, *dy = out + num_out;
    for (int i = 0; i < num_in; i++) {
        r->dx[i].id = 0;
        in[i].id = mx_recipe_input_id(r, i);
    }
    for (int i = 0; i < num_out; i++) {
        out[i].id = mx_recipe_output_id(r, i);
        dy[i] = !has_dy || has_dy[i] ? (mx_value){mx_recipe_dy_id(r, i)} : MX_APPLY(r, zeros_like, NULL, out[i]);
    }
    op->grad(r, &(mx_grad){op, attrs, num_in, num_out, in, out, dy}, r->dx);
    for (int i = 0; i < num_in; i++)
        if (!wanted[i] || mx_b_is_zero(r, r->dx[i])) r->dx[i].id = 0;
    return r->status == MX_OK ? prune(r, r->dx, num_in) : r->status;
}

mx_status mx_recipe_activity(mx_recipe *r, const mx_op *op, const void *attrs, int num_in, int num_out,
                             const bool *is_active, mx_activity *outputs) {
    *outputs = (mx_activity){0};
    for (int i = 0; i < num_in; i++) outputs->is_active |= is_active[i] && !mx_mask_has(op->shape_inputs, i);
    if (!outputs->is_active) return MX_OK;
    const mx_status status = mx_recipe_build(r, op, attrs, num_in, num_out, is_active, NULL);
    if (status != MX_OK) return status == MX_ERR_UNSUPPORTED ? MX_OK : status;
    *outputs = (mx_activity){.has_recipe = true};
    for (int i = 0; i < num_in; i++) outputs->is_active |= r->dx[i].id != 0;
    return MX_OK;
}

int mx_recipe_sole_recipient(const mx_recipe *r, int step, int id) {
    int recipient = -1;
    for (int i = 0; i < r->num_in; i++) {
        if (r->dx[i].id != id) continue;
        if (recipient >= 0) return -1;
        recipient = i;
    }
    for (int later = step + 1; recipient >= 0 && later < r->num_steps; later++)
        for (int i = 0; r->steps[later].is_needed && i < r->steps[later].num_in; i++)
            if (mx_recipe_inputs(r, &r->steps[later])[i].id == id) return -1;
    return recipient;
}

void mx_recipe_open(mx_recipe *r, const mx_op *op, int num_in) {
    *r = (mx_recipe){.op = op, .num_in = num_in, .num_values = 1 + num_in};
}

mx_status mx_recipe_close(mx_recipe *r, const mx_value *results, int num_results) {
    MX_TRY(r->status);
    for (mx_recipe_step *step = r->steps; step && step < r->steps + r->num_steps; step++)
        for (int i = 0; i < step->num_in; i++)
            step->is_needed |= mx_op_mutates(step->op, mx_recipe_attrs(r, step), i) &&
                               mx_recipe_inputs(r, step)[i].id < mx_recipe_input_id(r, r->num_in);
    return prune(r, results, num_results);
}

void mx_recipe_free(mx_recipe *recipe) {
    mx_free(recipe->dx);
    mx_free(recipe->steps);
    mx_free(recipe->values);
    mx_free(recipe->operands);
    mx_free(recipe->attrs);
}
