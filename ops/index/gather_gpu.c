#include "ops/gpu/settings.h"
#include "ops/gpu/teams.h"
#include "ops/index/gather.h"

extern const char mx_cu_index_gather[];

_Static_assert((int)MX_MOST_COORDINATES == (int)MX_MAX_RANK, "a point has a coordinate for each axis");

static mx_gather_arguments arguments_of(const mx_call *call, const mx_row_picks *rows, const void *indices, void *whole,
                                        void *picked) {
    return (mx_gather_arguments){whole,
                                 picked,
                                 indices,
                                 rows->batches,
                                 rows->length,
                                 rows->count,
                                 rows->width,
                                 .rule = rows->rule,
                                 .reporter = mx_gpu_reporter_of(call)};
}

mx_status mx_gpu_gather(const mx_call *call, const mx_row_picks *rows, const void *indices, const mx_tensor *whole) {
    const mx_gather_arguments a = arguments_of(call, rows, indices, whole->data, call->out[0].data);
    const int width = MX_WIDTH(whole->dtype, a.width, a.whole, a.picked);
    return MX_LAUNCH(call, mx_gpu_grid(a.batches * a.count * a.width / width), a, mx_cu_index_gather, "gather",
                     .types = {whole->dtype}, .constants = {width});
}

mx_status mx_gpu_scatter_add(const mx_call *call, const mx_row_picks *rows, const void *indices) {
    enum { ENOUGH_THREADS = 1 << 16 };
    const mx_tensor *whole = &call->out[0];
    mx_gather_arguments a = arguments_of(call, rows, indices, whole->data, call->in[0].data);
    const bool in_order = mx_gpu_switches[MX_GPU_IS_DETERMINISTIC];
    for (a.classes = 1; a.classes < a.count && a.batches * a.classes * a.width < ENOUGH_THREADS;) a.classes *= 2;
    MX_TRY(mx_device_fill(whole, call->ctx, 0));
    return MX_LAUNCH(call, mx_gpu_grid(a.batches * (in_order ? a.classes : a.count) * a.width), a, mx_cu_index_gather,
                     in_order ? "scatter_in_order" : "scatter", .types = {whole->dtype}, .constants = {1});
}

static mx_status run(const mx_call *call, const mx_tensor *whole) {
    const mx_tensor *indices = mx_gather_indices(call);
    const void *data = indices ? indices->data : NULL;
    mx_row_picks rows = {0};
    MX_TRY(((const mx_gather *)call->op->variant)->locate(call->attrs, &whole->shape, indices, &rows));
    return whole == call->out ? mx_gpu_scatter_add(call, &rows, data) : mx_gpu_gather(call, &rows, data, whole);
}

mx_status mx_gather_gpu(const mx_call *call) {
    return run(call, &call->in[((const mx_gather *)call->op->variant)->source]);
}
mx_status mx_scatter_add_gpu(const mx_call *call) { return run(call, call->out); }
