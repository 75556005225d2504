/* Attention on a GPU: cuDNN's for 16-bit dtypes without a mask, and otherwise a tiled or a plain kernel of ours. */
#include <math.h>

#include "ops/attention/attention.h"
#include "ops/cuda/settings.h"
#include "ops/cuda/task.h"

#include "ops/attention/attention_shared.h"

enum { WARP = 32, WIDEST_HEAD = 256, WIDEST_TILED_HEAD = 128, FEWEST_TILED_QUERIES = 16 };

extern const char mx_cu_attention_attention[], mx_cu_attention_tiled[];

static bool is_backward(const mx_call *call) { return call->op->flags & MX_OP_INTERNAL; }

static mx_plain_attention describe(const mx_call *call) {
    const mx_attention_attrs *attrs = call->attrs;
    const bool goes_back = is_backward(call), is_joined = mx_attention_arrays(call->op) == 1;
    const mx_tensor *in = call->in + (goes_back ? MX_ATTENTION_INPUTS : 0), *mask = &call->in[call->num_in - 1];
    mx_plain_heads parts[MX_ATTENTION_PARTS];
    for (int i = 0; i < MX_ATTENTION_PARTS; i++) {
        const mx_tensor *t = &in[is_joined ? 0 : i];
        const int64_t units = t->shape.dims[2] / (is_joined ? MX_ATTENTION_PARTS : 1);
        const size_t skip = is_joined ? i * units * mx_dtype_size(t->dtype) : 0;
        char *grad = goes_back ? call->out[is_joined ? 0 : i].data : NULL;
        parts[i] = (mx_plain_heads){t->data ? (char *)t->data + skip : NULL, grad ? grad + skip : NULL,
                                    t->shape.dims[1], t->shape.dims[2], units / attrs->heads};
    }
    const mx_tensor *out = goes_back ? &call->in[1] : &call->out[0];
    void *log_sums = goes_back ? call->in[MX_ATTENTION_LOG_SUMS].data : call->out[1].data;
    mx_plain_attention a = {
        .q = parts[MX_QUERY],
        .k = parts[MX_KEY],
        .v = parts[MX_VALUE],
        .o = {out->data, goes_back ? call->in[0].data : NULL, out->shape.dims[1], out->shape.dims[2],
              parts[MX_VALUE].width},
        .log_sums = log_sums ? log_sums : call->workspace,
        .overlaps = call->workspace,
        .batch = out->shape.dims[0],
        .heads = attrs->heads,
        .scale = 1 / sqrt((double)parts[MX_QUERY].width),
        .causal = attrs->causal,
    };
    if (attrs->masking == MX_BY_LENGTH) {
        a.lengths = mask->data;
        a.reporter = mx_gpu_reporter_of(call);
    } else if (attrs->masking != MX_UNMASKED) {
        const int64_t rows = mask->shape.dims[mask->shape.rank - 2];
        a.mask = mask->data;
        a.mask_row_stride = rows == 1 ? 0 : a.k.time;
        a.mask_batch_stride = mask->shape.rank == 3 && mask->shape.dims[0] > 1 ? rows * a.k.time : 0;
    }
    return a;
}

bool mx_attention_gpu_accepts(const mx_call *call) {
    const mx_attention_attrs *attrs = call->attrs;
    const mx_tensor *in = call->in + (is_backward(call) ? MX_ATTENTION_INPUTS : 0);
    if (mx_attention_arrays(call->op) == 1) return in->shape.dims[2] <= MX_ATTENTION_PARTS * attrs->heads * WIDEST_HEAD;
    return mx_max(in[MX_QUERY].shape.dims[2], in[MX_VALUE].shape.dims[2]) <= attrs->heads * WIDEST_HEAD;
}

size_t mx_attention_gpu_workspace(const mx_call *call) {
    return sizeof(double) * mx_tensor_size(is_backward(call) ? &call->in[MX_ATTENTION_LOG_SUMS] : &call->out[1]);
}

static mx_gpu_head_strides strides_of(const mx_plain_heads *t) {
    return (mx_gpu_head_strides){t->time * t->row_stride, t->width, t->row_stride};
}

/* The shared memory that the tiled kernel needs, or 0 if the plain one should run, as it does as an oracle. */
static size_t tile_bytes(const mx_call *call, const mx_plain_attention *a, int64_t width) {
    enum { PADDING = 4 };
    const int64_t columns = (is_backward(call) ? 4 : 3) * (width + PADDING) + MX_ATTENTION_TILE + PADDING;
    const size_t bytes = sizeof(float) * MX_ATTENTION_TILE * columns;
    const bool suits = call->out[0].dtype != MX_FLOAT64 && width <= WIDEST_TILED_HEAD &&
                       a->q.time >= FEWEST_TILED_QUERIES && mx_gpu_switches[MX_GPU_USES_LIBRARIES];
    return suits && bytes <= mx_gpu_properties_of(call)->shared_bytes_per_block ? bytes : 0;
}

/* Both files have kernels of these names, which share out the `rows` of each head. */
static mx_status launch(const mx_call *call, const mx_plain_attention *a, const char *name, int64_t rows,
                        mx_dtype mask_dtype) {
    const int64_t width = mx_max(a->q.width, a->v.width), heads = a->batch * a->heads;
    const int32_t parts = (int32_t)mx_ceil_div(width, MX_ATTENTION_TEAM);
    mx_gpu_geometry tiles =
        mx_gpu_blocks(heads * mx_ceil_div(rows, MX_ATTENTION_TILE), MX_ATTENTION_TEAM * MX_ATTENTION_TEAM);
    tiles.shared_bytes = (uint32_t)tile_bytes(call, a, (int64_t)parts * MX_ATTENTION_TEAM);
    if (tiles.shared_bytes)
        return MX_LAUNCH(call, tiles, *a, mx_cu_attention_tiled, name, .types = {call->out[0].dtype, mask_dtype},
                         .constants = {parts});
    return MX_LAUNCH(call, mx_gpu_grid(heads * rows * WARP), *a, mx_cu_attention_attention, name,
                     .types = {call->out[0].dtype, mask_dtype}, .constants = {(int32_t)mx_ceil_div(width, WARP)});
}

mx_status mx_attention_gpu(const mx_call *call) {
    const mx_plain_attention a = describe(call);
    const mx_dtype dtype = call->out[0].dtype;
    const bool is_masked = ((const mx_attention_attrs *)call->attrs)->masking != MX_UNMASKED;
    if (!is_masked && mx_dtype_size(dtype) == 2 && a.q.width == a.v.width) {
        mx_gpu_task task = {is_backward(call) ? MX_GPU_ATTENTION_BACKWARD : MX_GPU_ATTENTION, dtype,
                            .attention = {a.batch, a.heads, a.q.time, a.k.time, a.q.width, strides_of(&a.q),
                                          strides_of(&a.k), strides_of(&a.v), strides_of(&a.o), a.causal}};
        mx_gpu_call operands = {
            {a.q.data, a.k.data, a.v.data, a.o.data, a.log_sums, a.o.grad, a.q.grad, a.k.grad, a.v.grad},
            .alpha = a.scale};
        bool is_done;
        MX_TRY(mx_gpu_try_library(call, &task, &operands, &is_done));
        if (is_done) return MX_OK;
    }
    const mx_dtype mask_dtype = is_masked ? call->in[call->num_in - 1].dtype : MX_FLOAT32;
    if (!is_backward(call)) return launch(call, &a, "attend", a.q.time, mask_dtype);
    MX_TRY(launch(call, &a, "query_grads", a.q.time, mask_dtype));
    return launch(call, &a, "key_grads", a.k.time, mask_dtype);
}
