/* Attention on a GPU: cuDNN's for 16-bit dtypes without a mask, and otherwise a tiled or a plain kernel of ours.
 *
 * The first two give a hidden key a weight of 0, which does not cancel a NaN or an infinity. So the plain kernel, which
 * never reads a hidden key, follows them and mends the rows that are not finite. */
#include <math.h>

#include "ops/attention/attention.h"
#include "ops/elementwise/checked.h"
#include "ops/gpu/settings.h"
#include "ops/gpu/task.h"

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
        .causal = attrs->causal && out->shape.dims[1] > 1, /* A lone query is at the last step. */
    };
    if (attrs->masking == MX_BY_LENGTH) {
        a.lengths = mask->data;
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
    if (!is_backward(call)) return sizeof(double) * mx_tensor_size(&call->out[1]);
    return 2 * sizeof(double) * mx_tensor_size(&call->in[MX_ATTENTION_LOG_SUMS]); /* See Incoming, in attention.cu. */
}

static mx_gpu_head_strides strides_of(const mx_plain_heads *t) {
    return (mx_gpu_head_strides){t->time * t->row_stride, t->width, t->row_stride};
}

static int32_t count_parts(const mx_plain_attention *a, int64_t threads) {
    return (int32_t)mx_ceil_div(mx_max(a->q.width, a->v.width), threads);
}

/* The shared memory that the tiled kernel needs, or 0 if the plain one should run, as it does as an oracle. */
static size_t tile_bytes(const mx_call *call, const mx_plain_attention *a) {
    enum { PADDING = 4 };
    const int64_t width = (int64_t)count_parts(a, MX_ATTENTION_TEAM) * MX_ATTENTION_TEAM;
    const int64_t columns = (is_backward(call) ? 4 : 3) * (width + PADDING) + MX_ATTENTION_TILE + PADDING;
    const size_t bytes = sizeof(float) * MX_ATTENTION_TILE * columns;
    const bool suits = call->out[0].dtype != MX_FLOAT64 && width <= WIDEST_TILED_HEAD &&
                       a->q.time >= FEWEST_TILED_QUERIES && mx_gpu_switches[MX_GPU_USES_LIBRARIES];
    return suits && bytes <= mx_gpu_properties_of(call)->shared_bytes_per_block ? bytes : 0;
}

static bool is_masked(const mx_call *call) { return ((const mx_attention_attrs *)call->attrs)->masking != MX_UNMASKED; }

/* Both files have kernels of these names, which share out the `rows` of each head. Only tiles use shared memory. */
static mx_status launch(const mx_call *call, const mx_plain_attention *a, const char *name, int64_t rows,
                        size_t shared_bytes) {
    const mx_dtype dtype = call->out[0].dtype,
                   mask_dtype = is_masked(call) ? call->in[call->num_in - 1].dtype : MX_FLOAT32;
    const int64_t heads = a->batch * a->heads;
    if (!shared_bytes)
        return MX_LAUNCH(call, mx_gpu_grid(heads * rows * WARP), *a, mx_cu_attention_attention, name,
                         .types = {dtype, mask_dtype}, .constants = {count_parts(a, WARP)});
    mx_gpu_geometry tiles =
        mx_gpu_blocks(heads * mx_ceil_div(rows, MX_ATTENTION_TILE), MX_ATTENTION_TEAM * MX_ATTENTION_TEAM);
    tiles.shared_bytes = (uint32_t)shared_bytes;
    return MX_LAUNCH(call, tiles, *a, mx_cu_attention_tiled, name, .types = {dtype, mask_dtype},
                     .constants = {count_parts(a, MX_ATTENTION_TEAM)});
}

static mx_status run_kernels(const mx_call *call, const mx_plain_attention *a, size_t shared_bytes) {
    if (!is_backward(call)) return launch(call, a, "attend", a->q.time, shared_bytes);
    MX_TRY(launch(call, a, "query_grads", a->q.time, shared_bytes));
    return launch(call, a, "key_grads", a->k.time, shared_bytes);
}

static mx_status check_bounds(const mx_call *call, const mx_plain_attention *a) {
    const bool is_mask = ((const mx_attention_attrs *)call->attrs)->masking == MX_BY_MASK;
    const mx_tensor *mask = &call->in[call->num_in - 1];
    const char *message =
        is_mask ? "attention: " MX_EXPECTED_MASK : "attention: expected whole lengths from 0 to the number of keys";
    return mx_gpu_check_bounds(call, mask, (mx_bounds){0, is_mask ? 1 : (double)a->k.time, true}, message);
}

/* The library's causal mask starts queries and keys together, which is ours only if there are as many of each. */
static mx_status try_library(const mx_call *call, const mx_plain_attention *a, bool *is_done) {
    const mx_dtype dtype = call->out[0].dtype;
    if (mx_dtype_size(dtype) != 2 || a->q.width != a->v.width || (a->causal && a->q.time != a->k.time)) return MX_OK;
    mx_gpu_task task = {is_backward(call) ? MX_GPU_ATTENTION_BACKWARD : MX_GPU_ATTENTION, dtype,
                        .attention = {a->batch, a->heads, a->q.time, a->k.time, a->q.width, strides_of(&a->q),
                                      strides_of(&a->k), strides_of(&a->v), strides_of(&a->o), a->causal}};
    mx_gpu_call operands = {
        {a->q.data, a->k.data, a->v.data, a->o.data, a->log_sums, a->o.grad, a->q.grad, a->k.grad, a->v.grad},
        .alpha = a->scale};
    return mx_gpu_try_library(call, &task, &operands, is_done);
}

mx_status mx_attention_gpu(const mx_call *call) {
    mx_plain_attention a = describe(call);
    bool is_done = false;
    if (!is_masked(call))
        MX_TRY(try_library(call, &a, &is_done));
    else if (!is_backward(call))
        MX_TRY(check_bounds(call, &a));
    const size_t shared_bytes = is_done ? 0 : tile_bytes(call, &a);
    if (shared_bytes) MX_TRY(run_kernels(call, &a, shared_bytes));
    a.mends = is_done || shared_bytes;
    return a.mends && !a.causal && !is_masked(call) ? MX_OK : run_kernels(call, &a, 0);
}
