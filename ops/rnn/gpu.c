#include "ops/rnn/sweep.h"

#include "ops/gpu/map.h"
#include "ops/gpu/task.h"
#include "ops/rnn/cell_shared.h"

extern const char mx_cu_rnn_cell[];

#define UNLESS_FAILED(gpu, work) ((gpu)->status = (gpu)->status == MX_OK ? (work) : (gpu)->status)
#define LAUNCH(r, geometry, arguments, kernel, dtype) \
    UNLESS_FAILED((r)->gpu, MX_LAUNCH((r)->gpu->call, geometry, arguments, mx_cu_rnn_cell, kernel, .types = {dtype}))

static mx_cell_rows rows_of(mx_rows rows) { return (mx_cell_rows){rows.data, rows.ld}; }

void mx_rnn_gpu_product(const mx_rnn_product *product, mx_rows to, mx_rows from, int64_t count, bool adds) {
    mx_gemm_args g = product->gemm;
    g.m = count;
    g.a = (mx_gemm_operand){.data = from.data, .ld = from.ld};
    g.c = to.data;
    g.ldc = to.ld;
    g.beta = adds;
    UNLESS_FAILED(product->gpu, mx_device_gemm(product->gpu->call, &g));
}

void mx_rnn_gpu_cell(const mx_rnn *r, const mx_rnn_step *s, bool goes_back) {
    static const enum mx_cell_kind kinds[] = {
        [MX_GRU] = MX_CELL_GRU, [MX_LSTM] = MX_CELL_LSTM, [MX_RNN_RELU] = MX_CELL_RELU, [MX_RNN_TANH] = MX_CELL_TANH};
    const mx_cell_arguments a = {s->count,
                                 s->hidden,
                                 rows_of(s->gates),
                                 rows_of(s->memory),
                                 rows_of(s->output),
                                 rows_of(s->before),
                                 rows_of(s->recurrent),
                                 rows_of(s->output_grad),
                                 rows_of(s->gates_grad),
                                 rows_of(s->carried),
                                 kinds[r->mode]};
    LAUNCH(r, mx_gpu_grid(s->count * s->hidden), a, goes_back ? "backward" : "forward", s->output.dtype);
}

void mx_rnn_gpu_move(const mx_rnn *r, mx_rows to, mx_rows from, int64_t count, int64_t columns, bool adds) {
    const mx_rows_arguments a = {rows_of(to), rows_of(from), count, columns, adds};
    if (to.data) LAUNCH(r, mx_gpu_grid(count * columns), a, "move_rows", to.dtype);
}

void mx_rnn_gpu_sum(const mx_rnn *r, mx_rows to, mx_rows from) {
    const mx_rows_arguments a = {rows_of(to), rows_of(from), mx_rnn_rows(r), to.ld, false};
    LAUNCH(r, mx_gpu_blocks(to.ld, MX_GPU_THREADS), a, "sum_rows", to.dtype);
}

static int64_t output_size(const mx_rnn *r) { return mx_rnn_rows(r) * mx_rnn_output_width(r); }

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes it.
void mx_rnn_gpu_draw(const mx_rnn *r, uint8_t *kept, int64_t first_block, uint32_t least) {
    const mx_kept_arguments a = {kept, output_size(r), first_block, least, mx_gpu_draw_of(r->gpu->call)};
    LAUNCH(r, mx_gpu_grid(mx_ceil_div(a.size, 8)), a, "draw_kept", MX_FLOAT32);
}

void mx_rnn_gpu_drop(const mx_rnn *r, mx_rows to, mx_rows from, const uint8_t *kept) {
    const mx_shape shape = MX_SHAPE(output_size(r));
    const mx_tensor in[] = {{from.data, shape, from.dtype, MX_PLAIN}, {(void *)kept, shape, MX_UINT8, MX_PLAIN}};
    const mx_tensor out = {to.data, shape, to.dtype, MX_PLAIN};
    const mx_number scale = mx_number_of_real(r->dropout < 1 ? 1 / (1 - r->dropout) : 0);
    const mx_map_args map = {"out[0] = in[0] * (in[1] * number[0])", to.dtype, 2, 1, in, &out, {scale}};
    UNLESS_FAILED(r->gpu, mx_gpu_map(r->gpu->call, &map));
}
