/* What the forward and backward kernels share.
 *
 * Whatever does not depend on the step before is one large product over all steps. For the rest, samples do not depend
 * on each other: each thread takes some through the sequence, and no step waits for another thread. */
#pragma once

#include "ops/cpu/gemm.h"
#include "ops/cpu/rows.h"
#include "ops/rnn/rnn.h"

/* One sweep's part of a (sweeps, batch, width) tensor, from sample `first` on. */
static inline mx_rows mx_rnn_state_rows(const mx_tensor *states, int64_t sweep, int64_t first) {
    const int64_t *dims = states->shape.dims;
    return mx_rows_in(states, (sweep * dims[1] + first) * dims[2], dims[2]);
}

/* What the step after `done` others starts from: rows of `all_steps`, or at first of the begin state. */
static inline mx_rows mx_rnn_rows_before(const mx_rnn *r, int64_t sweep, mx_rows all_steps,
                                         const mx_tensor *begin_state, int64_t done, int64_t first) {
    if (done == 0) return mx_rnn_state_rows(begin_state, sweep, first);
    return mx_rows_from(all_steps, mx_rnn_time(r, sweep, done - 1) * r->batch + first, 0);
}

/* A product with a matrix of weights that every step repeats. */
typedef struct mx_rnn_product {
    mx_gemm_args gemm;
    void *packed;
    struct mx_rnn_gpu *gpu; /* There, nothing is packed. */
} mx_rnn_product;

/* From `depth` columns to `columns`. The weights are stored as (columns, depth) if `transposed`. */
mx_rnn_product mx_rnn_product_carve(mx_carver *carver, const mx_rnn *r, mx_dtype dtype, int64_t depth, int64_t columns,
                                    bool transposed);
void mx_rnn_product_load(mx_rnn_product *product, const void *weights, const void *bias);

/* to = from * weights + bias, or to += that. */
void mx_rnn_product_run(const mx_rnn_product *product, mx_rows to, mx_rows from, int64_t count, bool adds);

/* mx_rows_copy, on the device at work. */
void mx_rnn_copy(const mx_rnn *r, mx_rows to, mx_rows from, int64_t count, int64_t columns);

/* Calls `body` for each range of the batch and each number of steps that are `done`, in order. */
typedef void mx_rnn_step_body(const void *context, int64_t done, int64_t first, int64_t count);
void mx_rnn_sweep(const mx_rnn *r, mx_dtype dtype, mx_rnn_step_body *body, const void *context);

/* One step of some samples. Going forward, `gates` arrive as sums and leave activated. */
typedef struct mx_rnn_step {
    int64_t count, hidden;
    mx_rows gates, memory, output;
    mx_rows before;    /* An LSTM's last cell state; a GRU's last output. */
    mx_rows recurrent; /* A GRU keeps the recurrent terms of its gates apart. Going backward, their gradient. */
    /* Backward only. `carried` is the gradient of `before`: an LSTM also reads that of `memory` from it. */
    mx_rows output_grad, gates_grad, carried;
} mx_rnn_step;

void mx_rnn_cell_forward(const mx_rnn *r, const mx_rnn_step *step);
void mx_rnn_cell_backward(const mx_rnn *r, const mx_rnn_step *step);

/* Decides which outputs of a layer dropout keeps. */
void mx_rnn_draw_kept(const mx_rnn *r, const mx_call *call, int64_t layer, uint8_t *kept);

/* to = from where `kept`, scaled to keep the mean, and 0 elsewhere. Both have adjacent rows, and may be the same. */
void mx_rnn_drop(const mx_rnn *r, mx_rows to, mx_rows from, const uint8_t *kept);

static inline bool mx_rnn_drops(const mx_rnn *r, const mx_call *call) { return r->dropout > 0 && call->is_train; }

/* The pieces of a sweep, on a GPU. The forward and backward kernels are the CPU's, and call these when `r->gpu` is set.
 */

/* Keeps the first failure, after which nothing more is launched. */
typedef struct mx_rnn_gpu {
    const mx_call *call;
    mx_status status;
} mx_rnn_gpu;

void mx_rnn_gpu_product(const mx_rnn_product *product, mx_rows to, mx_rows from, int64_t count, bool adds);
void mx_rnn_gpu_cell(const mx_rnn *r, const mx_rnn_step *step, bool goes_back);
void mx_rnn_gpu_move(const mx_rnn *r, mx_rows to, mx_rows from, int64_t count, int64_t columns, bool adds);
void mx_rnn_gpu_sum(const mx_rnn *r, mx_rows to, mx_rows from);
void mx_rnn_gpu_draw(const mx_rnn *r, uint8_t *kept, int64_t first_block, uint32_t least);
void mx_rnn_gpu_drop(const mx_rnn *r, mx_rows to, mx_rows from, const uint8_t *kept);
