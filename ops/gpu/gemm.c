#include "ops/gpu/task.h"

#include "ops/gpu/gemm_shared.h"

extern const char mx_cu_gpu_gemm[];

static mx_gpu_matrix stored(const mx_gemm_operand *x, int64_t rows, int64_t columns) {
    return (mx_gpu_matrix){x->ld ? x->ld : x->transposed ? rows : columns, x->stride};
}

static mx_plain_matrix plain(const void *data, mx_gpu_matrix m, bool transposed) {
    return (mx_plain_matrix){(void *)data, m.batch_stride, transposed ? 1 : m.row_stride,
                             transposed ? m.row_stride : 1};
}

mx_status mx_device_gemm(const mx_call *call, const mx_gemm_args *args) {
    if (call->ctx.type == MX_CPU) return mx_gemm(args);
    if (args->m == 0 || args->n == 0) return MX_OK;
    mx_epilogue left = args->epilogue;
    mx_gpu_task task = {MX_GPU_GEMM, args->dtype,
                        .gemm = {.batches = mx_max(args->batches, 1),
                                 .m = args->m,
                                 .n = args->n,
                                 .k = args->k,
                                 .a = stored(&args->a, args->m, args->k),
                                 .b = stored(&args->b, args->k, args->n),
                                 .c = {args->ldc ? args->ldc : args->n, args->stride_c},
                                 .transpose_a = args->a.transposed,
                                 .transpose_b = args->b.transposed,
                                 .has_bias = left.bias != NULL}};
    mx_gpu_call operands = {{(void *)args->a.data, (void *)args->b.data, args->c, (void *)left.bias},
                            .alpha = args->alpha,
                            .beta = args->beta};
    bool is_done;
    MX_TRY(mx_gpu_try_library(call, &task, &operands, &is_done));
    if (is_done) {
        left.bias = NULL; /* ReLU stays with us: the library does not promise to keep NaN. */
    } else {
        const mx_gpu_gemm *g = &task.gemm;
        const mx_plain_gemm a = {plain(args->a.data, g->a, g->transpose_a),
                                 plain(args->b.data, g->b, g->transpose_b),
                                 plain(args->c, g->c, false),
                                 g->batches,
                                 g->m,
                                 g->n,
                                 g->k,
                                 args->alpha,
                                 args->beta};
        MX_TRY(MX_LAUNCH(call, mx_gpu_grid(a.batches * a.m * a.n), a, mx_cu_gpu_gemm, "gemm", .types = {args->dtype}));
    }
    return mx_gpu_epilogue(call, &left, &(mx_tensor){args->c, MX_SHAPE(args->m, args->n, 1), args->dtype, MX_PLAIN});
}
