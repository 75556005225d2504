#include "ops/rnn/sweep.h"

#include "ndarray/base/tasks.h"
#include "ops/cpu/block.h"
#include "ops/cpu/inline_math.h"

enum {
    CELL_COST = 8,
    STEPS_THAT_REPAY_PACKING = 4,
    SAMPLES_PER_THREAD = 4 /* With fewer, reading the weights takes the time, and each product is shared instead. */
};

mx_rnn_product mx_rnn_product_carve(mx_carver *carver, const mx_rnn *r, mx_dtype dtype, int64_t depth, int64_t columns,
                                    bool transposed) {
    mx_rnn_product product = {
        {.dtype = dtype, .n = columns, .k = depth, .b.transposed = transposed, .alpha = 1, .precision = r->precision},
        NULL,
        r->gpu};
    product.gemm.b_is_packed = !r->gpu && r->steps >= STEPS_THAT_REPAY_PACKING;
    if (product.gemm.b_is_packed)
        product.packed = mx_carve(carver, mx_gemm_packed_size(&product.gemm), mx_dtype_size(dtype));
    return product;
}

void mx_rnn_product_load(mx_rnn_product *product, const void *weights, const void *bias) {
    product->gemm.b.data = weights;
    product->gemm.epilogue.bias = bias;
    if (!product->packed) return;
    mx_gemm_pack(&product->gemm, product->packed);
    product->gemm.b.data = product->packed;
}

void mx_rnn_product_run(const mx_rnn_product *product, mx_rows to, mx_rows from, int64_t count, bool adds) {
    if (product->gpu) {
        mx_rnn_gpu_product(product, to, from, count, adds);
        return;
    }
    mx_gemm_args gemm = product->gemm;
    gemm.m = count;
    gemm.a = (mx_gemm_operand){.data = from.data, .ld = from.ld};
    gemm.c = to.data;
    gemm.ldc = to.ld;
    gemm.beta = adds;
    (void)mx_gemm(&gemm); /* No size is larger than in the product over all steps, which has succeeded. */
}

typedef struct sweep {
    mx_rnn_step_body *body;
    const void *context;
    int64_t batch, share;
} sweep;

static void run_step(const void *context, mx_stage stage) {
    const sweep *s = context;
    const int64_t first = stage.task * s->share + stage.begin,
                  count = mx_min(stage.end - stage.begin, s->batch - first);
    if (count > 0) s->body(s->context, stage.index, first, count);
}

void mx_rnn_sweep(const mx_rnn *r, mx_dtype dtype, mx_rnn_step_body *body, const void *context) {
    const int64_t shares = r->gpu ? 1 : mx_max(mx_min(mx_num_threads(), r->batch / SAMPLES_PER_THREAD), 1);
    const int64_t share = mx_max(mx_ceil_div(r->batch, shares), 1);
    const int64_t cost = mx_min(mx_min(r->steps * r->gates, INT32_MAX) * (CELL_COST + r->width / 8), INT32_MAX) * share;
    /* Only the block product, which packed weights always get, rounds a row alike whatever rows are beside it. */
    const int64_t least = r->steps >= STEPS_THAT_REPAY_PACKING && mx_blocks_suit(dtype) ? SAMPLES_PER_THREAD : share;
    mx_parallel_stages((mx_staged_work){mx_ceil_div(r->batch, share), r->steps, share, least, cost}, run_step,
                       &(sweep){body, context, r->batch, share});
}

typedef struct dropping {
    void *to;
    const void *from;
    const uint8_t *kept;
    double scale;
} dropping;

#define MX_TEMPLATE "ops/rnn/cell_cpu.inc"
#include "ops/cpu/each_real.h"

void mx_rnn_cell_forward(const mx_rnn *r, const mx_rnn_step *step) {
    if (r->gpu)
        mx_rnn_gpu_cell(r, step, false);
    else
        MX_PICK_REAL(cell_forward, step->output.dtype)(r->mode, step);
}

void mx_rnn_cell_backward(const mx_rnn *r, const mx_rnn_step *step) {
    if (r->gpu)
        mx_rnn_gpu_cell(r, step, true);
    else
        MX_PICK_REAL(cell_backward, step->output.dtype)(r->mode, step);
}

void mx_rnn_drop(const mx_rnn *r, mx_rows to, mx_rows from, const uint8_t *kept) {
    if (r->gpu) {
        mx_rnn_gpu_drop(r, to, from, kept);
        return;
    }
    const dropping job = {to.data, from.data, kept, r->dropout < 1 ? 1 / (1 - r->dropout) : 0};
    mx_parallel_ranges(mx_rnn_rows(r) * to.ld, 1, 64, MX_PICK_REAL(drop, to.dtype), &job);
}

void mx_rnn_copy(const mx_rnn *r, mx_rows to, mx_rows from, int64_t count, int64_t columns) {
    if (r->gpu)
        mx_rnn_gpu_move(r, to, from, count, columns, false);
    else
        mx_rows_copy(to, from, count, columns);
}
