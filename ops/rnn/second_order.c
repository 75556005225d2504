/* Derivatives of RNN beyond the first. They are rarely wanted, so the layers are spelt out step by step. */
#include <string.h>

#include "ops/core/derivative.h"
#include "ops/core/recipe.h"
#include "ops/elementwise/rules.h"
#include "ops/product/product.h"
#include "ops/rnn/rnn.h"
#include "ops/shape/concat.h"
#include "ops/shape/reshape.h"
#include "ops/shape/slice.h"

static mx_status kept_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[1]); }

static mx_status kept_kernel(const mx_call *call) {
    const mx_tensor *reserve = &call->in[0];
    char *bytes = (char *)reserve->data + *(const int64_t *)call->attrs * (int64_t)mx_dtype_size(reserve->dtype);
    return mx_device_assign(call->ctx, &call->out[0], &(mx_tensor){bytes, call->out[0].shape, MX_UINT8, MX_PLAIN});
}

static const mx_op mx_op_kept = {
    .name = "_kept_by_RNN",
    .family = "rnn",
    .doc = "1 where dropout kept a layer's output. The attribute says where the reserve has that.",
    .flags = MX_OP_INTERNAL,
    .attrs_size = sizeof(int64_t),
    .inputs = {"reserve", "output"},
    .shape_inputs = MX_AT(1),
    .raw_inputs = MX_AT(0),
    .infer_shape = mx_infer_shape_of_last,
    .infer_dtype = kept_dtype,
    .cpu = kept_kernel,
    .gpu = kept_kernel,
};

#define SPLIT(x, count, along, squeezes)                                                                               \
    MX_APPLY(builder, split, (&(mx_split_attrs){.num_outputs = (count), .axis = (along), .squeeze_axis = (squeezes)}), \
             x)
#define STACKED(values, count) mx_b_apply(builder, &mx_op_stack, NULL, values, (int)(count))

/* Part of the flat parameters. */
typedef struct affine {
    mx_dense_attrs attrs;
    mx_value operands[3];
} affine;

/* A `bias` of MX_NONE means none. */
static affine affine_at(mx_builder *builder, mx_value parameters, int64_t weight, int64_t bias, int64_t rows,
                        int64_t columns) {
    affine f = {.attrs = {rows, bias == MX_NONE, false}};
    const mx_value flat =
        MX_APPLY(builder, slice_axis, (&(mx_slice_axis_attrs){0, weight, weight + rows * columns}), parameters);
    f.operands[1] = MX_APPLY(builder, reshape, (&(mx_reshape_attrs){.shape = {2, {rows, columns}}}), flat);
    if (bias != MX_NONE)
        f.operands[2] = MX_APPLY(builder, slice_axis, (&(mx_slice_axis_attrs){0, bias, bias + rows}), parameters);
    return f;
}

static mx_value apply(mx_builder *builder, affine f, mx_value x) {
    f.operands[0] = x;
    return mx_b_apply(builder, &mx_op_fully_connected, &f.attrs, f.operands, f.attrs.no_bias ? 2 : 3);
}

/* The new output, from the two terms of the gates. An LSTM also renews its cell. */
static mx_value step_cell(mx_builder *builder, mx_rnn_mode mode, mx_value input, mx_value recurrent, mx_value state,
                          mx_value *cell) {
    if (mode == MX_GRU) {
        const mx_value x = SPLIT(input, 3, 1, false), h = SPLIT(recurrent, 3, 1, false);
        const mx_value reset = OF(sigmoid, ADD(x, h)), update = OF(sigmoid, ADD(mx_b_output(x, 1), mx_b_output(h, 1)));
        const mx_value candidate = OF(tanh, ADD(mx_b_output(x, 2), MUL(reset, mx_b_output(h, 2))));
        return ADD(candidate, MUL(update, SUB(state, candidate)));
    }
    const mx_value sums = ADD(input, recurrent);
    if (mode != MX_LSTM) return mode == MX_RNN_RELU ? OF(relu, sums) : OF(tanh, sums);
    const mx_value gates = SPLIT(sums, 4, 1, false);
    const mx_value written = MUL(OF(sigmoid, gates), OF(tanh, mx_b_output(gates, 2)));
    *cell = ADD(MUL(OF(sigmoid, mx_b_output(gates, 1)), *cell), written);
    return MUL(OF(sigmoid, mx_b_output(gates, 3)), OF(tanh, *cell));
}

typedef struct unrolling {
    mx_rnn r;
    mx_value parameters;
    mx_value *states, *cells; /* For each sweep. */
    mx_value *outputs;        /* For each step. */
} unrolling;

static mx_value unroll_sweep(mx_builder *builder, const unrolling *u, int64_t sweep, mx_value input) {
    const mx_rnn *r = &u->r;
    const mx_rnn_weights at = mx_rnn_weights_of(r, sweep);
    const int64_t features = mx_rnn_input_width(r, sweep / r->directions);
    const affine i2h = affine_at(builder, u->parameters, at.i2h, at.i2h_bias, r->gates, features);
    const affine h2h = affine_at(builder, u->parameters, at.h2h, at.h2h_bias, r->gates, r->width);
    const affine projection =
        r->projects ? affine_at(builder, u->parameters, at.projection, MX_NONE, r->width, r->hidden) : (affine){0};
    const mx_value terms = SPLIT(apply(builder, i2h, input), r->steps, 0, true);
    mx_value *state = &u->states[sweep];
    for (int64_t done = 0; done < r->steps && builder->status == MX_OK; done++) {
        const int time = (int)mx_rnn_time(r, sweep, done);
        const mx_value recurrent = apply(builder, h2h, *state);
        *state = step_cell(builder, r->mode, mx_b_output(terms, time), recurrent, *state, &u->cells[sweep]);
        if (r->projects) *state = apply(builder, projection, *state);
        u->outputs[time] = *state;
    }
    return STACKED(u->outputs, r->steps);
}

static mx_value unroll_layers(mx_builder *builder, const unrolling *u, const mx_decomposition *d) {
    const mx_rnn *r = &u->r;
    mx_value x = d->in[MX_RNN_DATA];
    for (int64_t layer = 0; layer < r->layers; layer++) {
        const mx_value input = x;
        x = unroll_sweep(builder, u, layer * r->directions, input);
        if (r->directions == 2)
            x = MX_APPLY(builder, concat, &(mx_concat_attrs){2}, x, unroll_sweep(builder, u, 2 * layer + 1, input));
        if (layer == r->layers - 1 || r->dropout == 0 || !d->run->call->is_train) continue;
        const mx_value kept = MX_APPLY(builder, kept, &(int64_t){mx_rnn_gap_after(r, layer).kept}, d->run->memo, x);
        x = MUL(x, TIMES(kept, r->dropout < 1 ? 1 / (1 - r->dropout) : 0));
    }
    return x;
}

void mx_rnn_decompose(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    if (!d->run) return; /* In a graph the number of steps may change. */
    const mx_rnn_attrs *a = d->attrs;
    unrolling u = {.r = mx_rnn_of(a, &d->shapes[MX_RNN_DATA]), .parameters = d->in[MX_RNN_PARAMETERS]};
    const int64_t sweeps = u.r.layers * u.r.directions;
    const bool is_lstm = a->mode == MX_LSTM;
    if (!(u.states = mx_b_new_values(builder, 2 * sweeps + u.r.steps))) return;
    u.cells = u.states + sweeps;
    u.outputs = u.cells + sweeps;
    const mx_value states = SPLIT(d->in[MX_RNN_STATE], sweeps, 0, true);
    const mx_value cells = is_lstm ? SPLIT(d->in[MX_RNN_CELL], sweeps, 0, true) : ZERO;
    for (int i = 0; i < sweeps; i++) {
        u.states[i] = mx_b_output(states, i);
        u.cells[i] = mx_b_output(cells, i);
    }
    if (u.r.steps) out[MX_RNN_OUTPUT] = unroll_layers(builder, &u, d);
    if (a->state_outputs) out[MX_RNN_LAST_STATE] = STACKED(u.states, sweeps);
    if (a->state_outputs && is_lstm) out[MX_RNN_LAST_CELL] = STACKED(u.cells, sweeps);
    mx_free(u.states);
}

/* Past its saved values, the backward operator has the inputs and outputs of a first derivative. */
void mx_rnn_second_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {
    _Static_assert(sizeof(mx_rnn_attrs) <= MX_MAX_DECOMPOSED_ATTRS_BYTES, "a derivative holds RNN's attributes");
    mx_derivative_attrs first = {
        .op = &mx_op_rnn, .num_in = g->num_out, .num_out = g->num_in - MX_RNN_SAVED_INPUTS - g->num_out, .order = 1};
    memcpy(first.forward, g->attrs, sizeof(mx_rnn_attrs));
    mx_b_derivative(b, &first, g->in[MX_RNN_SAVED_RESERVE], g->in + MX_RNN_SAVED_INPUTS, g->dy,
                    dx + MX_RNN_SAVED_INPUTS);
}
