/* RNN by cuDNN. All the layers are one task, unless there is dropout between them: that stays ours, so that it takes
 * the CPU's random bits and can be replayed, and each layer is then a task. */
#include "ops/gpu/task.h"
#include "ops/rnn/cell_shared.h"
#include "ops/rnn/sweep.h"

extern const char mx_cu_rnn_cell[];

typedef struct stack {
    const mx_call *call;
    const mx_tensor *in, *reserve; /* RNN's own, in either direction. */
    mx_rnn r;
    bool goes_back;
    int64_t span; /* Layers to a task. */
    /* For a task of one layer among several. */
    char *weights, *weights_grad;
    void *between[2];
    uint8_t *kept;
} stack;

static stack carve(const mx_call *call, mx_carver *carver) {
    const bool goes_back = call->op == &mx_op_backward_rnn;
    stack s = {call, goes_back ? call->in + MX_RNN_SAVED_INPUTS : call->in,
               goes_back ? &call->in[MX_RNN_SAVED_RESERVE] : &call->out[MX_RNN_RESERVE], .goes_back = goes_back};
    s.r = mx_rnn_of(call->attrs, &s.in[MX_RNN_DATA].shape);
    const mx_rnn *r = &s.r;
    s.span = mx_rnn_drops(r, call) ? 1 : r->layers;
    if (r->dropout == 0 || r->layers == 1) return s;
    const size_t size = mx_dtype_size(s.in[MX_RNN_DATA].dtype);
    const int64_t outputs = mx_rnn_rows(r) * mx_rnn_output_width(r);
    const int64_t weights = r->directions * r->gates * (mx_max(r->features, mx_rnn_output_width(r)) + r->hidden + 2);
    s.weights = mx_carve(carver, weights, size);
    if (goes_back) s.weights_grad = mx_carve(carver, weights, size);
    for (int i = 0; i < 2; i++) s.between[i] = mx_carve(carver, outputs, size);
    if (!goes_back) s.kept = mx_carve(carver, outputs, 1);
    return s;
}

size_t mx_rnn_gpu_workspace(const mx_call *call) {
    mx_carver carver = {0};
    const size_t plain =
        carve(call, &carver).goes_back ? mx_rnn_backward_workspace(call) : mx_rnn_forward_workspace(call);
    return plain > carver.used ? plain : carver.used;
}

/* Copies a layer's matrices and then its biases out of all the parameters, or with `puts_back` into them. */
static mx_status move_weights(const stack *s, int64_t layer, const mx_tensor *all, char *own, bool puts_back) {
    const mx_rnn_weights first = mx_rnn_weights_of(&s->r, layer * s->r.directions);
    const mx_rnn_weights next = mx_rnn_weights_of(&s->r, (layer + 1) * s->r.directions);
    const int64_t ranges[2][2] = {{first.i2h, next.i2h}, {first.i2h_bias, next.i2h_bias}};
    for (int i = 0; i < 2; i++) {
        const size_t bytes = (ranges[i][1] - ranges[i][0]) * mx_dtype_size(all->dtype);
        char *there = mx_element(all, ranges[i][0]);
        MX_TRY(mx_device_copy(puts_back ? there : own, s->call->ctx, puts_back ? own : there, s->call->ctx, bytes));
        own += bytes;
    }
    return MX_OK;
}

/* Sets the operands of a state and, for an LSTM, of the cell that follows it in both lists. */
static void put_states(const stack *s, int64_t layer, void **operands, const mx_tensor *states) {
    for (int i = 0; i < (s->r.mode == MX_LSTM ? 2 : 1); i++)
        if (states[i].data) operands[i] = mx_rnn_state_rows(&states[i], layer * s->r.directions, 0).data;
}

/* Runs the task that starts at `layer`, adding the operands that both directions have. */
static mx_status run_task(const stack *s, int64_t layer, mx_gpu_call *call, bool *is_done) {
    static const mx_gpu_cell cells[] = {[MX_GRU] = MX_GPU_GRU,
                                        [MX_LSTM] = MX_GPU_LSTM,
                                        [MX_RNN_RELU] = MX_GPU_RNN_RELU,
                                        [MX_RNN_TANH] = MX_GPU_RNN_TANH};
    const mx_rnn *r = &s->r;
    const bool is_whole = s->span == r->layers;
    mx_gpu_task task = {s->goes_back ? MX_GPU_RNN_BACKWARD : MX_GPU_RNN, s->in[MX_RNN_DATA].dtype,
                        .rnn = {r->steps, r->batch, mx_rnn_input_width(r, layer), r->hidden, s->span, r->directions,
                                .cell = cells[r->mode]}};
    if (!is_whole) MX_TRY(move_weights(s, layer, &s->in[MX_RNN_PARAMETERS], s->weights, false));
    call->operands[MX_GPU_WEIGHTS] = is_whole ? s->in[MX_RNN_PARAMETERS].data : s->weights;
    put_states(s, layer, &call->operands[MX_GPU_STATE], &s->in[MX_RNN_STATE]);
    if (s->reserve->data) {
        task.rnn.reserve = is_whole ? mx_rnn_stamp_at(r) : mx_rnn_library_room(r);
        call->operands[MX_GPU_RESERVE] = mx_element(s->reserve, layer * task.rnn.reserve);
    }
    for (int i = MX_GPU_LAST_STATE; i < (s->goes_back ? MX_GPU_OPERANDS : MX_GPU_RESERVE); i++)
        task.rnn.omitted |= (uint32_t)!call->operands[i] << i;
    return mx_gpu_try_library(s->call, &task, call, is_done);
}

static mx_rows rows_at(const stack *s, void *data) {
    return (mx_rows){.data = data, .ld = mx_rnn_output_width(&s->r), .dtype = s->in[MX_RNN_DATA].dtype};
}

static mx_status go_forward(const stack *s, bool *is_done) {
    const mx_rnn *r = &s->r;
    const mx_tensor *out = s->call->out, *reserve = s->reserve;
    void *input = s->in[MX_RNN_DATA].data;
    for (int64_t layer = 0;; layer++) {
        const bool is_last = layer + s->span == r->layers;
        const mx_rnn_gap gap = mx_rnn_gap_after(r, layer);
        void *output = is_last         ? out[MX_RNN_OUTPUT].data
                       : reserve->data ? mx_element(reserve, gap.output)
                                       : s->between[layer % 2];
        mx_gpu_call call = {.operands = {[MX_GPU_INPUT] = input, [MX_GPU_OUTPUT] = output}};
        put_states(s, layer, &call.operands[MX_GPU_LAST_STATE], &out[MX_RNN_LAST_STATE]);
        MX_TRY(run_task(s, layer, &call, is_done));
        if (is_last || !*is_done) return r->gpu->status;
        uint8_t *kept = reserve->data ? mx_element(reserve, gap.kept) : s->kept;
        input = reserve->data ? mx_element(reserve, gap.dropped) : output;
        mx_rnn_draw_kept(r, s->call, layer, kept);
        mx_rnn_drop(r, rows_at(s, input), rows_at(s, output), kept);
    }
}

static mx_status go_back(const stack *s, bool *is_done) {
    const mx_rnn *r = &s->r;
    const mx_tensor *out = s->call->out, *dy = s->in + s->call->num_out;
    const bool gathers = s->span < r->layers && out[MX_RNN_PARAMETERS].data;
    void *output = s->call->in[MX_RNN_SAVED_OUTPUT].data, *output_grad = dy[MX_RNN_OUTPUT].data;
    for (int64_t layer = r->layers - s->span;; layer--) {
        const mx_rnn_gap gap = mx_rnn_gap_after(r, layer - 1);
        mx_gpu_call call = {.operands = {[MX_GPU_OUTPUT] = output, [MX_GPU_GRAD + MX_GPU_OUTPUT] = output_grad}};
        void **grad = call.operands + MX_GPU_GRAD;
        call.operands[MX_GPU_INPUT] = layer ? mx_element(s->reserve, gap.dropped) : s->in[MX_RNN_DATA].data;
        grad[MX_GPU_INPUT] = layer ? s->between[layer % 2] : out[MX_RNN_DATA].data;
        grad[MX_GPU_WEIGHTS] = gathers ? s->weights_grad : out[MX_RNN_PARAMETERS].data;
        put_states(s, layer, &grad[MX_GPU_STATE], &out[MX_RNN_STATE]);
        if (((const mx_rnn_attrs *)s->call->attrs)->state_outputs)
            put_states(s, layer, &grad[MX_GPU_LAST_STATE], &dy[MX_RNN_LAST_STATE]);
        MX_TRY(run_task(s, layer, &call, is_done));
        if (*is_done && gathers) MX_TRY(move_weights(s, layer, &out[MX_RNN_PARAMETERS], s->weights_grad, true));
        if (layer == 0 || !*is_done) return r->gpu->status;
        output = mx_element(s->reserve, gap.output);
        output_grad = grad[MX_GPU_INPUT];
        mx_rnn_drop(r, rows_at(s, output_grad), rows_at(s, output_grad), mx_element(s->reserve, gap.kept));
    }
}

/* Writes the reserve's stamp, or going back checks it: neither cuDNN nor our kernels can read what the other wrote. */
static mx_status stamp(const stack *s, bool by_library) {
    if (!s->reserve->data) return MX_OK;
    const mx_stamp_arguments a = {mx_element(s->reserve, mx_rnn_stamp_at(&s->r)),
                                  by_library,
                                  s->goes_back,
                                  {mx_gpu_properties_of(s->call)->fault,
                                   "RNN: a switch of mx.cuda changed between the forward and the backward pass"}};
    return MX_LAUNCH(s->call, mx_gpu_blocks(1, 1), a, mx_cu_rnn_cell, "stamp", .types = {MX_FLOAT32});
}

mx_status mx_rnn_gpu_run(const mx_call *call) {
    stack s = carve(call, &(mx_carver){call->workspace, 0});
    s.r.gpu = &(mx_rnn_gpu){call, MX_OK};
    bool is_done = false;
    if (!s.r.projects && mx_rnn_rows(&s.r)) MX_TRY(s.goes_back ? go_back(&s, &is_done) : go_forward(&s, &is_done));
    if (!is_done) MX_TRY(s.goes_back ? mx_rnn_backward(call) : mx_rnn_forward(call));
    return stamp(&s, is_done);
}
