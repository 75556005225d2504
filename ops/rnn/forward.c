#include "ops/gpu/task.h"
#include "ops/rnn/distinct.h"
#include "ops/rnn/sweep.h"

enum { DECISIONS_PER_BLOCK = 8, CHANCES = 1 << 16 };

typedef struct forward {
    const mx_call *call;
    mx_rnn r;
    int64_t sweep;
    mx_rnn_product h2h, projection;
    mx_distinct distinct;                       /* Of this layer's input. */
    mx_rows gates, memory, unprojected, output; /* Of this sweep, for all steps. */
    mx_rows recurrent;                          /* For one step. */
    /* What takes the reserve's place when nobody wants that. A layer may overwrite what the one before last wrote. */
    mx_rows spare_outputs[2];
    uint8_t *spare_kept;
} forward;

static forward carve(const mx_call *call, mx_rnn_gpu *gpu, mx_carver *carver) {
    const mx_dtype dtype = call->in[MX_RNN_DATA].dtype;
    forward f = {.call = call, .r = mx_rnn_of(call->attrs, &call->in[MX_RNN_DATA].shape)};
    if (call->declared_dtype == MX_BFLOAT16) f.r.precision = MX_BFLOAT16;
    f.r.gpu = call->ctx.type == MX_GPU ? gpu : NULL;
    const mx_rnn *r = &f.r;
    const int64_t rows = mx_rnn_rows(r);
    f.h2h = mx_rnn_product_carve(carver, r, dtype, r->width, r->gates, true);
    if (r->projects) f.projection = mx_rnn_product_carve(carver, r, dtype, r->hidden, r->width, true);
    f.distinct = mx_distinct_carve(carver, r, dtype);
    if (r->mode == MX_GRU) f.recurrent = mx_rows_carve(carver, r->batch, r->gates, dtype);
    f.gates = mx_rows_carve(carver, rows, r->gates, dtype);
    if (r->gates > r->hidden) f.memory = mx_rows_carve(carver, rows, r->hidden, dtype);
    if (r->projects) f.unprojected = mx_rows_carve(carver, rows, r->hidden, dtype);
    for (int i = 0; i < 2 && i < r->layers - 1; i++)
        f.spare_outputs[i] = mx_rows_carve(carver, rows, mx_rnn_output_width(r), dtype);
    if (r->dropout > 0) f.spare_kept = mx_carve(carver, rows, mx_rnn_output_width(r));
    return f;
}

size_t mx_rnn_forward_workspace(const mx_call *call) {
    mx_carver carver = {0};
    carve(call, &(mx_rnn_gpu){call, MX_OK}, &carver);
    return carver.used;
}

static mx_rows state_before(const forward *f, int which, int64_t done, int64_t first) {
    const mx_rows all_steps = which == MX_RNN_CELL ? f->memory : f->output;
    return mx_rnn_rows_before(&f->r, f->sweep, all_steps, &f->call->in[which], done, first);
}

static void run_step(const void *context, int64_t done, int64_t first, int64_t count) {
    const forward *f = context;
    const mx_rnn *r = &f->r;
    const bool is_gru = r->mode == MX_GRU;
    const int64_t row = mx_rnn_time(r, f->sweep, done) * r->batch + first;
    const mx_rows state = state_before(f, MX_RNN_STATE, done, first), output = mx_rows_from(f->output, row, 0);
    const mx_rnn_step step = {
        .count = count,
        .hidden = r->hidden,
        .gates = mx_rows_from(f->gates, row, 0),
        .memory = mx_rows_from(f->memory, row, 0),
        .output = r->projects ? mx_rows_from(f->unprojected, row, 0) : output,
        .before = r->mode == MX_LSTM ? state_before(f, MX_RNN_CELL, done, first) : state,
        .recurrent = mx_rows_from(f->recurrent, first, 0),
    };
    if (f->distinct.count) mx_distinct_spread(&f->distinct, f->gates, row, count);
    mx_rnn_product_run(&f->h2h, is_gru ? step.recurrent : step.gates, state, count, !is_gru);
    mx_rnn_cell_forward(r, &step);
    if (r->projects) mx_rnn_product_run(&f->projection, output, step.output, count, false);
}

static void keep_last_state(const forward *f, int output, int which, int64_t columns) {
    mx_rnn_copy(&f->r, mx_rnn_state_rows(&f->call->out[output], f->sweep, 0), state_before(f, which, f->r.steps, 0),
                f->r.batch, columns);
}

static mx_status run_sweep(forward *f, mx_rows input, mx_rows output) {
    const mx_rnn *r = &f->r;
    const mx_tensor *parameters = &f->call->in[MX_RNN_PARAMETERS], *reserve = &f->call->out[MX_RNN_RESERVE];
    const mx_rnn_weights at = mx_rnn_weights_of(r, f->sweep);
    const mx_rnn_trail trail = mx_rnn_trail_of(r, f->sweep);
    if (reserve->data && trail.end) {
        f->gates = mx_rows_in(reserve, trail.gates, r->gates);
        f->memory = mx_rows_in(reserve, trail.memory, r->hidden);
        f->unprojected = mx_rows_in(reserve, trail.unprojected, r->hidden);
    }
    f->output = mx_rows_from(output, 0, f->sweep % r->directions * r->width);
    const mx_distinct *d = &f->distinct;
    MX_TRY(mx_device_gemm(f->call, &(mx_gemm_args){
                                       .dtype = input.dtype,
                                       .m = d->count ? d->count : mx_rnn_rows(r),
                                       .n = r->gates,
                                       .k = input.ld,
                                       .a.data = d->count ? d->inputs.data : input.data,
                                       .b = {mx_element(parameters, at.i2h), .transposed = true},
                                       .c = d->count ? d->gates.data : f->gates.data,
                                       .alpha = 1,
                                       .epilogue.bias = mx_element(parameters, at.i2h_bias),
                                       .precision = r->precision,
                                   }));
    mx_rnn_product_load(&f->h2h, mx_element(parameters, at.h2h), mx_element(parameters, at.h2h_bias));
    if (r->projects) mx_rnn_product_load(&f->projection, mx_element(parameters, at.projection), NULL);
    mx_rnn_sweep(r, input.dtype, run_step, f);
    keep_last_state(f, MX_RNN_LAST_STATE, MX_RNN_STATE, r->width);
    if (r->mode == MX_LSTM) keep_last_state(f, MX_RNN_LAST_CELL, MX_RNN_CELL, r->hidden);
    return MX_OK;
}

typedef struct dropout {
    const mx_call *call;
    uint8_t *kept;
    int64_t size, first_block;
    uint32_t least;
} dropout;

static void draw_blocks(const void *context, int64_t begin, int64_t end) {
    const dropout d = *(const dropout *)context;
    for (int64_t i = begin; i < end; i++) {
        const philox4x32_ctr_t bits = mx_random_block(d.call->draw, (uint64_t)(d.first_block + i));
        for (int64_t k = 0, at = i * DECISIONS_PER_BLOCK; k < DECISIONS_PER_BLOCK && at < d.size; k++, at++)
            d.kept[at] = (bits.v[k / 2] >> k % 2 * 16) % CHANCES >= d.least;
    }
}

/* A decision takes 16 random bits. */
void mx_rnn_draw_kept(const mx_rnn *r, const mx_call *call, int64_t layer, uint8_t *kept) {
    const int64_t size = mx_rnn_rows(r) * mx_rnn_output_width(r);
    const int64_t blocks = mx_ceil_div(size, DECISIONS_PER_BLOCK);
    const dropout d = {call, kept, size, layer * blocks, (uint32_t)(r->dropout * CHANCES + 0.5)};
    if (r->gpu)
        mx_rnn_gpu_draw(r, kept, d.first_block, d.least);
    else
        mx_parallel_ranges(blocks, DECISIONS_PER_BLOCK, 1, draw_blocks, &d);
}

mx_status mx_rnn_forward(const mx_call *call) {
    mx_rnn_gpu gpu = {call, MX_OK};
    forward f = carve(call, &gpu, &(mx_carver){call->workspace, 0});
    const mx_rnn *r = &f.r;
    const mx_tensor *reserve = &call->out[MX_RNN_RESERVE];
    const int64_t columns = mx_rnn_output_width(r);
    mx_rows input = mx_rows_in(&call->in[MX_RNN_DATA], 0, r->features);
    mx_distinct_find(&f.distinct, input);
    for (int64_t layer = 0; layer < r->layers; layer++) {
        const bool is_last = layer == r->layers - 1;
        const mx_rnn_gap gap = mx_rnn_gap_after(r, layer);
        const mx_rows output = is_last         ? mx_rows_in(&call->out[MX_RNN_OUTPUT], 0, columns)
                               : reserve->data ? mx_rows_in(reserve, gap.output, columns)
                                               : f.spare_outputs[layer % 2];
        for (; f.sweep < (layer + 1) * r->directions; f.sweep++) MX_TRY(run_sweep(&f, input, output));
        input = output;
        f.distinct.count = 0;
        if (is_last || !mx_rnn_drops(r, call)) continue;
        uint8_t *kept = reserve->data ? mx_element(reserve, gap.kept) : f.spare_kept;
        if (reserve->data) input = mx_rows_in(reserve, gap.dropped, columns);
        mx_rnn_draw_kept(r, call, layer, kept);
        mx_rnn_drop(r, input, output, kept);
    }
    return gpu.status;
}
