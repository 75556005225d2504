#include "ops/core/derivative.h"

#include <string.h>

#include "ops/core/recipe.h"
#include "ops/core/registry.h"

mx_operand_counts mx_derivative_counts(const mx_derivative_attrs *a, int order) {
    mx_operand_counts c = {a->num_in, a->num_out};
    while (order--) c = (mx_operand_counts){c.in + c.out, c.in};
    return c;
}

void mx_b_derivative(mx_builder *b, const mx_derivative_attrs *below, mx_value memo, const mx_value *in,
                     const mx_value *dy, mx_value *dx) {
    const mx_op *derivative = below->derivative ? below->derivative : mx_op_lookup("_derivative");
    const mx_operand_counts c = mx_derivative_counts(below, below->order);
    if (c.in + c.out > MX_MAX_DERIVATIVE_INPUTS) mx_b_refuse(b, "this order would take over 4096 arrays");
    mx_value *inputs = mx_b_new_values(b, c.in + c.out);
    if (!inputs) return;
    mx_derivative_attrs a;
    memcpy(&a, below, sizeof a);
    a.order++;
    memcpy(inputs, in, (size_t)c.in * sizeof *in);
    for (int i = c.in; i < c.in + c.out; i++) {
        const bool is_zero = mx_b_is_zero(b, dy[i - c.in]);
        inputs[i] = is_zero ? memo : dy[i - c.in];
        a.absent[i / 8] |= is_zero << i % 8;
    }
    const mx_value first = mx_b_apply_after(b, derivative, &a, memo, inputs, c.in + c.out);
    for (int i = 0; i < c.in; i++)
        if (!mx_derivative_is_absent(&a, i)) dx[i] = mx_b_output(first, i);
    mx_free(inputs);
}

/* The operator is a first derivative, whose inputs are those of the forward call and then its gradient. */
void mx_b_second_derivative(mx_builder *b, const mx_grad *g, mx_fused_backward fused, mx_value *dx) {
    mx_derivative_attrs first = {.op = fused.forward, .num_in = fused.count, .num_out = 1, .order = 1};
    memcpy(first.forward, g->attrs, fused.forward->attrs_size);
    mx_value in[MX_MAX_NAMES], dy[MX_MAX_NAMES] = {0}, grads[MX_MAX_NAMES] = {0};
    for (int i = 0, output = 0; i < fused.count; i++) {
        in[i] = g->in[fused.first + i];
        if (!mx_mask_has(fused.skipped, i)) dy[i] = g->dy[output++];
    }
    in[fused.count] = g->in[0];
    mx_b_derivative(b, &first, g->in[fused.memo], in, dy, grads);
    memcpy(dx + fused.first, grads, (size_t)fused.count * sizeof *dx);
    dx[0] = grads[fused.count];
}
