#include "ops/gpu/task.h"
#include "ops/reduce/engine.h"
#include "ops/rnn/distinct.h"
#include "ops/rnn/sweep.h"

typedef struct backward {
    const mx_call *call;
    const mx_tensor *in, *dy; /* RNN's inputs, and the gradients of its outputs. */
    mx_rnn r;
    int64_t sweep;
    mx_rnn_product h2h, projection;
    mx_distinct distinct; /* Of this layer's input. */
    /* Of this sweep, for all steps. Only a GRU's recurrent terms have a gradient of their own. */
    mx_rows gates, memory, output, output_grad, gates_grad, recurrent_grad;
    mx_rows projected_grad;                          /* The output's, with what later steps add. */
    mx_rows state_grad, cell_grad, unprojected_grad; /* For one step. */
    mx_rows layer_grads[2];                          /* Of the outputs of inner layers, in turn. */
} backward;

static backward carve(const mx_call *call, mx_rnn_gpu *gpu, mx_carver *carver) {
    backward b = {.call = call, .in = call->in + MX_RNN_SAVED_INPUTS};
    b.dy = b.in + call->num_out;
    b.r = mx_rnn_of(call->attrs, &b.in[MX_RNN_DATA].shape);
    if (call->declared_dtype == MX_BFLOAT16) b.r.precision = MX_BFLOAT16;
    b.r.gpu = call->ctx.type == MX_GPU ? gpu : NULL;
    const mx_rnn *r = &b.r;
    const mx_dtype dtype = b.in[MX_RNN_DATA].dtype;
    const int64_t rows = mx_rnn_rows(r);
    b.h2h = mx_rnn_product_carve(carver, r, dtype, r->gates, r->width, false);
    b.distinct = mx_distinct_carve(carver, r, dtype);
    b.gates_grad = mx_rows_carve(carver, rows, r->gates, dtype);
    b.recurrent_grad = r->mode == MX_GRU ? mx_rows_carve(carver, rows, r->gates, dtype) : b.gates_grad;
    b.state_grad = mx_rows_carve(carver, r->batch, r->width, dtype);
    b.cell_grad = mx_rows_carve(carver, r->batch, r->hidden, dtype);
    if (r->projects) {
        b.projection = mx_rnn_product_carve(carver, r, dtype, r->width, r->hidden, false);
        b.projected_grad = mx_rows_carve(carver, rows, r->width, dtype);
        b.unprojected_grad = mx_rows_carve(carver, r->batch, r->hidden, dtype);
    }
    for (int i = 0; i < 2 && i < r->layers - 1; i++)
        b.layer_grads[i] = mx_rows_carve(carver, rows, mx_rnn_output_width(r), dtype);
    return b;
}

size_t mx_rnn_backward_workspace(const mx_call *call) {
    mx_carver carver = {0};
    carve(call, &(mx_rnn_gpu){call, MX_OK}, &carver);
    return carver.used;
}

/* The gradient of a last state, which is missing if RNN does not show it. */
static mx_rows last_grad(const backward *b, int output) {
    const bool is_given = ((const mx_rnn_attrs *)b->call->attrs)->state_outputs;
    return is_given ? mx_rnn_state_rows(&b->dy[output], b->sweep, 0) : (mx_rows){0};
}

static mx_rows state_before(const backward *b, int which, int64_t done, int64_t first) {
    const mx_rows all_steps = which == MX_RNN_CELL ? b->memory : b->output;
    return mx_rnn_rows_before(&b->r, b->sweep, all_steps, &b->in[which], done, first);
}

static void undo_step(const void *context, int64_t undone, int64_t first, int64_t count) {
    const backward *b = context;
    const mx_rnn *r = &b->r;
    const bool is_lstm = r->mode == MX_LSTM;
    const int64_t done = r->steps - 1 - undone, row = mx_rnn_time(r, b->sweep, done) * r->batch + first;
    const mx_rows state_grad = mx_rows_from(b->state_grad, first, 0);
    const mx_rnn_step step = {
        .count = count,
        .hidden = r->hidden,
        .gates = mx_rows_from(b->gates, row, 0),
        .memory = mx_rows_from(b->memory, row, 0),
        .output = mx_rows_from(b->output, row, 0),
        .before = state_before(b, is_lstm ? MX_RNN_CELL : MX_RNN_STATE, done, first),
        .recurrent = mx_rows_from(b->recurrent_grad, row, 0),
        .output_grad = r->projects ? mx_rows_from(b->unprojected_grad, first, 0) : state_grad,
        .gates_grad = mx_rows_from(b->gates_grad, row, 0),
        .carried = is_lstm ? mx_rows_from(b->cell_grad, first, 0) : state_grad,
    };
    if (r->gpu) mx_rnn_gpu_move(r, state_grad, mx_rows_from(b->output_grad, row, 0), count, r->width, true);
    for (int64_t i = 0; !r->gpu && i < count; i++)
        mx_accumulate(mx_rows_from(state_grad, i, 0).data, state_grad.dtype,
                      mx_rows_from(b->output_grad, row + i, 0).data, state_grad.dtype, r->width);
    if (r->projects) {
        mx_rnn_copy(r, mx_rows_from(b->projected_grad, row, 0), state_grad, count, r->width);
        mx_rnn_product_run(&b->projection, step.output_grad, state_grad, count, false);
    }
    mx_rnn_cell_backward(r, &step);
    if (done > 0 || b->call->out[MX_RNN_STATE].data)
        mx_rnn_product_run(&b->h2h, state_grad, step.recurrent, count, r->mode == MX_GRU);
}

static void undo_steps(const backward *b) {
    const mx_rnn *r = &b->r;
    const mx_tensor *out = b->call->out;
    const bool is_lstm = r->mode == MX_LSTM;
    mx_rnn_copy(r, b->state_grad, last_grad(b, MX_RNN_LAST_STATE), r->batch, r->width);
    if (is_lstm) mx_rnn_copy(r, b->cell_grad, last_grad(b, MX_RNN_LAST_CELL), r->batch, r->hidden);
    mx_rnn_sweep(r, b->state_grad.dtype, undo_step, b);
    mx_rnn_copy(r, mx_rnn_state_rows(&out[MX_RNN_STATE], b->sweep, 0), b->state_grad, r->batch, r->width);
    if (is_lstm) mx_rnn_copy(r, mx_rnn_state_rows(&out[MX_RNN_CELL], b->sweep, 0), b->cell_grad, r->batch, r->hidden);
}

/* The gradient of the matrix at `offset`, which took `count` rows of `input` to those whose gradient is `grad`. */
static mx_status matrix_grad(const backward *b, int64_t offset, mx_rows grad, mx_rows input, int64_t count,
                             int64_t columns, bool adds) {
    return mx_device_gemm(b->call, &(mx_gemm_args){
                                       .dtype = grad.dtype,
                                       .m = grad.ld,
                                       .n = columns,
                                       .k = count,
                                       .a = {grad.data, grad.ld, .transposed = true},
                                       .b = {.data = input.data, .ld = input.ld},
                                       .c = mx_element(&b->call->out[MX_RNN_PARAMETERS], offset),
                                       .alpha = 1,
                                       .beta = adds,
                                       .precision = b->r.precision,
                                   });
}

static mx_rows bias_grad(const backward *b, int64_t offset) {
    return mx_rows_in(&b->call->out[MX_RNN_PARAMETERS], offset, b->r.gates);
}

static void sum_rows(const mx_rnn *r, mx_rows to, mx_rows from) {
    if (r->gpu)
        mx_rnn_gpu_sum(r, to, from);
    else
        mx_reduce((mx_reduction){.fold = MX_FOLD_SUM, .axes = 1},
                  &(mx_tensor){to.data, MX_SHAPE(to.ld), to.dtype, MX_PLAIN},
                  &(mx_tensor){from.data, MX_SHAPE(mx_rnn_rows(r), from.ld), from.dtype, MX_PLAIN});
}

static mx_status parameter_grads(const backward *b, mx_rows input) {
    const mx_rnn *r = &b->r;
    const mx_rnn_weights at = mx_rnn_weights_of(r, b->sweep);
    const int64_t rows = mx_rnn_rows(r), shift = b->sweep % r->directions ? 0 : r->batch;
    const mx_distinct *d = &b->distinct;
    if (d->count) mx_distinct_sum(d, b->gates_grad);
    MX_TRY(d->count ? matrix_grad(b, at.i2h, d->gates, d->inputs, d->count, input.ld, false)
                    : matrix_grad(b, at.i2h, b->gates_grad, input, rows, input.ld, false));

    /* The first step read the begin state, and each other one its neighbour's output. */
    MX_TRY(matrix_grad(b, at.h2h, mx_rows_from(b->recurrent_grad, mx_rnn_time(r, b->sweep, 0) * r->batch, 0),
                       state_before(b, MX_RNN_STATE, 0, 0), r->batch, r->width, false));
    if (r->steps > 1)
        MX_TRY(matrix_grad(b, at.h2h, mx_rows_from(b->recurrent_grad, shift, 0),
                           mx_rows_from(b->output, r->batch - shift, 0), rows - r->batch, r->width, true));

    sum_rows(r, bias_grad(b, at.i2h_bias), b->gates_grad);
    if (r->mode == MX_GRU)
        sum_rows(r, bias_grad(b, at.h2h_bias), b->recurrent_grad);
    else
        mx_rnn_copy(r, bias_grad(b, at.h2h_bias), bias_grad(b, at.i2h_bias), 1, r->gates);

    if (!r->projects) return MX_OK;
    const mx_rows unprojected =
        mx_rows_in(&b->call->in[MX_RNN_SAVED_RESERVE], mx_rnn_trail_of(r, b->sweep).unprojected, r->hidden);
    return matrix_grad(b, at.projection, b->projected_grad, unprojected, rows, r->hidden, false);
}

/* Both ends of a layer. The input's gradient is missing if nobody wants it. */
typedef struct layer_ends {
    mx_rows input, input_grad, output, output_grad;
} layer_ends;

static mx_status run_sweep(backward *b, const layer_ends *layer) {
    const mx_rnn *r = &b->r;
    const mx_tensor *parameters = &b->in[MX_RNN_PARAMETERS], *reserve = &b->call->in[MX_RNN_SAVED_RESERVE];
    const mx_rnn_weights at = mx_rnn_weights_of(r, b->sweep);
    const mx_rnn_trail trail = mx_rnn_trail_of(r, b->sweep);
    const int64_t direction = b->sweep % r->directions;
    if (trail.end) {
        b->gates = mx_rows_in(reserve, trail.gates, r->gates);
        b->memory = mx_rows_in(reserve, trail.memory, r->hidden);
    }
    b->output = mx_rows_from(layer->output, 0, direction * r->width);
    b->output_grad = mx_rows_from(layer->output_grad, 0, direction * r->width);
    mx_rnn_product_load(&b->h2h, mx_element(parameters, at.h2h), NULL);
    if (r->projects) mx_rnn_product_load(&b->projection, mx_element(parameters, at.projection), NULL);
    undo_steps(b);

    if (b->call->out[MX_RNN_PARAMETERS].data && r->steps) MX_TRY(parameter_grads(b, layer->input));
    if (!layer->input_grad.data) return MX_OK;
    return mx_device_gemm(b->call, &(mx_gemm_args){
                                       .dtype = parameters->dtype,
                                       .m = mx_rnn_rows(r),
                                       .n = layer->input.ld,
                                       .k = r->gates,
                                       .a.data = b->gates_grad.data,
                                       .b.data = mx_element(parameters, at.i2h),
                                       .c = layer->input_grad.data,
                                       .alpha = 1,
                                       .beta = direction > 0,
                                       .precision = r->precision,
                                   });
}

mx_status mx_rnn_backward(const mx_call *call) {
    mx_rnn_gpu gpu = {call, MX_OK};
    backward b = carve(call, &gpu, &(mx_carver){call->workspace, 0});
    const mx_rnn *r = &b.r;
    const mx_tensor *reserve = &call->in[MX_RNN_SAVED_RESERVE];
    const int64_t columns = mx_rnn_output_width(r);
    const bool drops = mx_rnn_drops(r, call);
    if (!mx_rnn_rows(r) && call->out[MX_RNN_PARAMETERS].data)
        MX_TRY(mx_device_fill(&call->out[MX_RNN_PARAMETERS], call->ctx, 0));
    if (!r->batch) return MX_OK;

    layer_ends ends = {.output = mx_rows_in(&call->in[MX_RNN_SAVED_OUTPUT], 0, columns),
                       .output_grad = mx_rows_in(&b.dy[MX_RNN_OUTPUT], 0, columns)};
    for (int64_t layer = r->layers - 1;; layer--) {
        const mx_rnn_gap gap = mx_rnn_gap_after(r, layer - 1);
        ends.input = layer ? mx_rows_in(reserve, drops ? gap.dropped : gap.output, columns)
                           : mx_rows_in(&b.in[MX_RNN_DATA], 0, r->features);
        ends.input_grad = layer ? b.layer_grads[(layer - 1) % 2] : mx_rows_in(&call->out[MX_RNN_DATA], 0, r->features);
        if (layer == 0 && call->out[MX_RNN_PARAMETERS].data) mx_distinct_find(&b.distinct, ends.input);
        for (b.sweep = layer * r->directions; b.sweep < (layer + 1) * r->directions; b.sweep++)
            MX_TRY(run_sweep(&b, &ends));
        if (layer == 0) return gpu.status;
        if (drops) mx_rnn_drop(r, ends.input_grad, ends.input_grad, mx_element(reserve, gap.kept));
        ends.output = mx_rows_in(reserve, gap.output, columns);
        ends.output_grad = ends.input_grad;
    }
}
