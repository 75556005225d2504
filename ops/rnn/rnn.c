/* Stacked recurrent layers over a whole sequence. */
#include "ops/rnn/rnn.h"

#include <math.h>

#include "ndarray/base/number.h"

static const mx_attr rnn_schema[] = {
    {MX_FIELD(mx_rnn_attrs, state_size, INT), .bound = MX_POSITIVE, .doc = "The width of each layer's cell."},
    {MX_FIELD(mx_rnn_attrs, num_layers, INT), .bound = MX_POSITIVE, .doc = "How many layers are stacked."},
    {MX_FIELD(mx_rnn_attrs, bidirectional, BOOL), .preset = "False",
     .doc = "Each layer also reads the sequence backwards, and joins the two outputs."},
    {MX_FIELD(mx_rnn_attrs, mode, CHOICE), MX_CHOICES("gru", "lstm", "rnn_relu", "rnn_tanh"), .doc = "The cell."},
    {MX_FIELD(mx_rnn_attrs, p, REAL), .preset = "0", .bound = MX_NON_NEGATIVE,
     .doc = "The chance of dropout between layers, while training."},
    {MX_FIELD(mx_rnn_attrs, state_outputs, BOOL), .preset = "False", .doc = "Also gives the last states."},
    {MX_FIELD(mx_rnn_attrs, projection_size, INT), .preset = "None", .bound = MX_POSITIVE,
     .doc = "The width to which an LSTM projects its output."},
    {MX_FIELD(mx_rnn_attrs, lstm_state_clip_min, REAL), .preset = "None", .doc = "Not supported."},
    {MX_FIELD(mx_rnn_attrs, lstm_state_clip_max, REAL), .preset = "None", .doc = "Not supported."},
    {MX_FIELD(mx_rnn_attrs, lstm_state_clip_nan, BOOL), .preset = "False", .doc = "Has no effect without clipping."},
    {MX_FIELD(mx_rnn_attrs, use_sequence_length, BOOL), .preset = "False", .doc = "Not supported."},
    {MX_FIELD(mx_rnn_attrs, precision, DTYPE), .preset = "float32", .extension = true,
     .doc = "bfloat16 lets the products round their operands to it, where the processor multiplies those faster. Sums "
            "and states stay float32. Mixed precision sets it."},
    {0},
};

static int count_states(const mx_rnn_attrs *a) { return a->mode == MX_LSTM ? 2 : 1; }

static int rnn_inputs(const void *attrs) {
    const mx_rnn_attrs *a = attrs;
    return MX_RNN_STATE + count_states(a) + a->use_sequence_length;
}

static int rnn_visible(const void *attrs) {
    const mx_rnn_attrs *a = attrs;
    return a->state_outputs ? 1 + count_states(a) : 1;
}

static mx_status check_attrs(const mx_rnn_attrs *a) {
    if (a->p > 1) return mx_fail(MX_ERR_ARGUMENT, "expected 'p' from 0 to 1, got %s", MX_NUMBER_TEXT(a->p));
    if (a->projection_size != MX_NONE && a->mode != MX_LSTM)
        return mx_fail(MX_ERR_ARGUMENT, "'projection_size' needs mode = \"lstm\"");
    if (!isnan(a->lstm_state_clip_min) || !isnan(a->lstm_state_clip_max))
        return mx_fail(MX_ERR_UNSUPPORTED, "clipping the state ('lstm_state_clip_min' and '_max') is not supported");
    if (a->use_sequence_length)
        return mx_fail(MX_ERR_UNSUPPORTED, "'use_sequence_length' is not supported; see SequenceMask and SequenceLast");
    return MX_OK;
}

/* Bounds the parameters and the reserve from above, so that no offset into either overflows. */
static mx_status check_size(const mx_rnn *r) {
    const int64_t widest = mx_max(r->gates, mx_rnn_output_width(r));
    const double rows = (double)mx_max(r->steps, 0) * (double)mx_max(r->batch, 0);
    const double each = (double)widest * (5 * rows + (double)r->features + 3 * (double)widest);
    if (widest <= INT32_MAX && each * (double)(r->layers * r->directions) < (double)MX_MAX_ELEMENTS) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "%" PRId64 " layers of %" PRId64 " are too large for data of shape %s", r->layers,
                   r->hidden, MX_SHAPE_TEXT(&MX_SHAPE(r->steps, r->batch, r->features)));
}

/* Any of the data, the states and the output may be the one that knows the batch size. */
static mx_status share_batch(const mx_shapes *s, const mx_rnn *r) {
    const int64_t sweeps = r->layers * r->directions;
    int64_t batch = r->batch;
    for (int i = MX_RNN_STATE; i < s->num_in && batch == MX_UNKNOWN; i++)
        if (s->in[i].rank == 3) batch = s->in[i].dims[1];
    for (int i = 0; i < rnn_visible(s->attrs) && batch == MX_UNKNOWN; i++)
        if (s->out[i].rank == 3) batch = s->out[i].dims[1];

    const mx_shape state = MX_SHAPE(sweeps, batch, r->width), cell = MX_SHAPE(sweeps, batch, r->hidden);
    MX_TRY(mx_expect_input(s, MX_RNN_STATE, state));
    if (r->mode == MX_LSTM) MX_TRY(mx_expect_input(s, MX_RNN_CELL, cell));
    MX_TRY(mx_expect_output(s, MX_RNN_LAST_STATE, state));
    MX_TRY(mx_expect_output(s, MX_RNN_LAST_CELL, r->mode == MX_LSTM ? cell : MX_SHAPE(0)));
    MX_TRY(mx_expect_output(s, MX_RNN_OUTPUT, MX_SHAPE(r->steps, batch, mx_rnn_output_width(r))));
    return mx_expect_input(s, MX_RNN_DATA, MX_SHAPE(s->out[MX_RNN_OUTPUT].dims[0], batch, MX_UNKNOWN));
}

static mx_status rnn_shape(const mx_shapes *s) {
    const mx_shape *data = &s->in[MX_RNN_DATA];
    MX_TRY(check_attrs(s->attrs));
    MX_TRY(mx_expect_input(s, MX_RNN_DATA, mx_shape_of_rank(3)));
    mx_rnn r = mx_rnn_of(s->attrs, data);
    MX_TRY(share_batch(s, &r));
    r = mx_rnn_of(s->attrs, data);
    MX_TRY(check_size(&r));
    const int64_t count = r.features == MX_UNKNOWN ? MX_UNKNOWN : mx_rnn_parameter_count(&r);
    MX_TRY(mx_expect_input(s, MX_RNN_PARAMETERS, MX_SHAPE(count)));
    if (!mx_shape_is_known(data)) return MX_OK;
    return mx_expect_output(s, MX_RNN_RESERVE, MX_SHAPE(mx_rnn_reserve_size(&r)));
}

/* The reserve stays in the dtype that the kernel computes in. */
static mx_status rnn_dtype(const mx_types *t) {
    MX_TRY(mx_infer_same_float(t));
    if (t->in[MX_RNN_DATA] == MX_DTYPE_UNKNOWN) return MX_OK;
    return mx_expect_output_dtype(t, MX_RNN_RESERVE, t->in[MX_RNN_DATA] == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32);
}

/* Each sample meets each weight once a step, in a multiplication and an addition. */
static double flops_on(const mx_call *call, const mx_tensor *data) {
    const mx_rnn r = mx_rnn_of(call->attrs, &data->shape);
    return 2 * (double)mx_rnn_rows(&r) * (double)mx_rnn_parameter_count(&r);
}

static double rnn_flops(const mx_call *call) { return flops_on(call, &call->in[MX_RNN_DATA]); }

static void rnn_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_value inputs[MX_RNN_SAVED_INPUTS + 2 * MX_MAX_NAMES] = {g->out[MX_RNN_RESERVE], g->out[MX_RNN_OUTPUT]};
    int count = MX_RNN_SAVED_INPUTS;
    for (int i = 0; i < g->num_in; i++) inputs[count++] = g->in[i];
    for (int i = 0; i < rnn_visible(g->attrs); i++) inputs[count++] = g->dy[i];
    const mx_value first = mx_b_apply(builder, &mx_op_backward_rnn, g->attrs, inputs, count);
    for (int i = 0; i < g->num_in; i++) dx[i] = mx_b_output(first, i);
}

static void set_precision(void *attrs, mx_dtype dtype) { ((mx_rnn_attrs *)attrs)->precision = dtype; }

MX_OP(rnn) = {
    .name = "RNN",
    .aliases = {"_npx_rnn"},
    .family = "rnn",
    .doc = "Stacked LSTM, GRU or plain recurrent layers over (time, batch, features) data. `parameters` holds all the "
           "matrices and then all the biases, each by layer, then direction, then input before recurrent.",
    .autocast = MX_AUTOCAST_FLOAT32,
    .flags = MX_OP_RANDOM,
    .set_precision = set_precision,
    MX_SCHEMA(mx_rnn_attrs, rnn_schema),
    .inputs = {"data", "parameters", "state", "state_cell", "sequence_length"},
    .num_inputs = rnn_inputs,
    .outputs = {"output", "state_output", "statecell_output", "reserve"},
    .num_visible = rnn_visible,
    .optional_outputs = ~MX_AT(MX_RNN_OUTPUT),
    .raw_outputs = MX_AT(MX_RNN_RESERVE),
    .infer_shape = rnn_shape,
    .infer_dtype = rnn_dtype,
    .workspace = mx_rnn_forward_workspace,
    .cpu = mx_rnn_forward,
    .gpu_workspace = mx_rnn_gpu_workspace,
    .gpu = mx_rnn_gpu_run,
    .flops = rnn_flops,
    .decompose = mx_rnn_decompose,
    .grad = rnn_grad,
};

static int backward_inputs(const void *attrs) { return MX_RNN_SAVED_INPUTS + rnn_inputs(attrs) + rnn_visible(attrs); }

static double backward_flops(const mx_call *call) { return 2 * flops_on(call, &call->in[MX_RNN_SAVED_INPUTS]); }

static mx_status backward_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[MX_RNN_SAVED_INPUTS + i]));
    return MX_OK;
}

MX_OP(backward_rnn) = {
    .name = "_backward_RNN",
    .family = "rnn",
    .doc = "The gradients of RNN's inputs.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_rnn_attrs, rnn_schema),
    .num_inputs = backward_inputs,
    .num_outputs = rnn_inputs,
    .optional_outputs = MX_EVERY,
    .raw_inputs = MX_AT(MX_RNN_SAVED_RESERVE),
    .infer_shape = backward_shape,
    .workspace = mx_rnn_backward_workspace,
    .cpu = mx_rnn_backward,
    .gpu_workspace = mx_rnn_gpu_workspace,
    .gpu = mx_rnn_gpu_run,
    .flops = backward_flops,
    .grad = mx_rnn_second_grad,
};
