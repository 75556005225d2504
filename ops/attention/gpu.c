/* Attention on a GPU: cuDNN's for plain or causal attention in 16 bits, and otherwise a tiled or a plain kernel of
 * ours.
 *
 * The first two give a hidden key a weight of 0, which does not cancel a NaN or an infinity. So the plain kernel, which
 * never reads a hidden key, follows them and mends the rows that are not finite. */
#include <stdio.h>

#include "ops/attention/mask.h"
#include "ops/elementwise/checked.h"
#include "ops/gpu/settings.h"
#include "ops/gpu/task.h"

enum { WARP = 32, WIDEST_HEAD = 256, WIDEST_TILED_HEAD = 128, FEWEST_TILED_QUERIES = 16 };

extern const char mx_cu_attention_attention[], mx_cu_attention_tiled[];

typedef struct plan {
    mx_attention a;
    mx_plain_attention arguments;
    void *spare_log_sums; /* The library writes them though nobody wants them. */
    size_t bytes;
} plan;

#define HEADS(a, part, steps) \
    { (a)->parts[part].data, (a)->grads[part].data, (a)->parts[part].ld, (int32_t)(steps), (int32_t)(a)->widths[part] }

static mx_plain_scores scores_of(const mx_score_operand *operand) {
    const int64_t *s = operand->strides;
    return (mx_plain_scores){operand->tensor->data, s[MX_BY_SAMPLE], s[MX_BY_HEAD], s[MX_BY_QUERY], s[MX_BY_KEY]};
}

static mx_plain_attention arguments_of(const mx_attention *a) {
    mx_plain_attention p = {
        .q = HEADS(a, MX_QUERY, a->queries),
        .k = HEADS(a, MX_KEY, a->keys),
        .v = HEADS(a, MX_VALUE, a->keys),
        .o = {a->output.data, a->output_grad.data, a->output.ld, (int32_t)a->queries, (int32_t)a->widths[MX_VALUE]},
        .log_sums = a->log_sums,
        .rests = a->rests,
        .batch = a->batch,
        .heads = a->heads,
        .group = (int32_t)a->group,
        .behind = (int32_t)a->behind,
        .ahead = (int32_t)a->ahead,
        .least_kept = mx_dropout_least(a->attrs),
        .draw = a->pass == MX_ATTENDS ? mx_gpu_draw_of(a->call) : (mx_gpu_draw){.on_device = a->draw},
        .noted_draw = a->draw,
        .scale = a->scale,
        .dropout_factor = mx_dropout_factor(a->attrs),
    };
    if (a->attrs->masking == MX_BY_LENGTH)
        p.lengths = a->mask.tensor->data;
    else if (a->mask.tensor)
        p.mask = scores_of(&a->mask);
    if (!a->bias.tensor) return p;
    p.bias = scores_of(&a->bias);
    p.bias_grad = a->call->out[0].data;
    p.bias_matrices = mx_bias_length(a, MX_BY_SAMPLE) * mx_bias_length(a, MX_BY_HEAD);
    return p;
}

static plan plan_of(const mx_call *call, char *workspace) {
    plan p = {.a = mx_attention_of(call)};
    const int64_t rows = p.a.batch * p.a.heads * p.a.queries;
    mx_carver carver = {.base = workspace};
    p.arguments = arguments_of(&p.a);
    if (p.a.pass == MX_ATTENDS) p.spare_log_sums = mx_carve(&carver, rows, sizeof(float));
    if (p.a.pass == MX_FINDS_GRADS) /* See Incoming, in attention.cu. */
        p.arguments.overlaps = mx_carve(&carver, 2 * rows, mx_dtype_size(p.a.dtype));
    if (p.a.attrs->masking == MX_BY_KEY_MASK) p.arguments.found_lengths = mx_carve(&carver, p.a.batch, sizeof(int32_t));
    p.bytes = carver.used;
    return p;
}

static int64_t widest(const mx_attention *a) { return mx_max(a->widths[MX_KEY], a->widths[MX_VALUE]); }

bool mx_attention_gpu_accepts(const mx_call *call) {
    const mx_attention a = mx_attention_of(call);
    return widest(&a) <= WIDEST_HEAD;
}

size_t mx_attention_gpu_workspace(const mx_call *call) { return plan_of(call, NULL).bytes; }

/* The shared memory that the tiled kernel needs, or 0 if the plain one should run, as it does as an oracle. */
static size_t tile_bytes(const mx_attention *a) {
    enum { PADDING = 4 };
    const int64_t width = mx_round_up(widest(a), MX_ATTENTION_TEAM);
    const int64_t columns = (a->pass == MX_ATTENDS ? 3 : 4) * (width + PADDING) + MX_ATTENTION_TILE + PADDING;
    const size_t bytes = sizeof(float) * MX_ATTENTION_TILE * columns;
    const bool suits = a->dtype != MX_FLOAT64 && width <= WIDEST_TILED_HEAD && a->queries >= FEWEST_TILED_QUERIES &&
                       mx_gpu_switches[MX_GPU_USES_LIBRARIES];
    return suits && bytes <= mx_gpu_properties_of(a->call)->shared_bytes_per_block ? bytes : 0;
}

static mx_dtype dtype_of(const mx_score_operand *operand) {
    return operand->tensor ? operand->tensor->dtype : MX_FLOAT32;
}

/* Both files have kernels of most names, which share out the `rows` of so many matrices. Only tiles use shared memory.
 */
static mx_status launch(const plan *p, const char *name, int64_t matrices, int64_t rows, size_t shared_bytes) {
    const mx_attention *a = &p->a;
    mx_gpu_geometry tiles =
        mx_gpu_blocks(matrices * mx_ceil_div(rows, MX_ATTENTION_TILE), MX_ATTENTION_TEAM * MX_ATTENTION_TEAM);
    tiles.shared_bytes = (uint32_t)shared_bytes;
    char bias_type[32];
    snprintf(bias_type, sizeof bias_type, "typedef %s B;", mx_kernel_type_name(dtype_of(&a->bias)));
    const int32_t parts = (int32_t)mx_ceil_div(widest(a), shared_bytes ? MX_ATTENTION_TEAM : WARP);
    return MX_LAUNCH(a->call, shared_bytes ? tiles : mx_gpu_grid(matrices * rows * WARP), p->arguments,
                     shared_bytes ? mx_cu_attention_tiled : mx_cu_attention_attention, name,
                     .types = {a->output.dtype, dtype_of(&a->mask), a->parts[MX_KEY].dtype},
                     .constants = {parts, a->attrs->use_bias, a->drops, a->attrs->window != MX_NONE},
                     .definitions = bias_type);
}

static mx_status run_kernels(const plan *p, size_t shared_bytes) {
    const mx_attention *a = &p->a;
    if (a->pass == MX_ATTENDS) return launch(p, "attend", a->batch * a->heads, a->queries, shared_bytes);
    MX_TRY(launch(p, "query_grads", a->batch * a->heads, a->queries, shared_bytes));
    return launch(p, "key_grads", a->batch * a->kv_heads, a->keys, shared_bytes);
}

static mx_status find_bias_grad(const plan *p) {
    const mx_attention *a = &p->a;
    const int64_t matrices = p->arguments.bias_matrices, queries = mx_bias_length(a, MX_BY_QUERY);
    /* A softmax ignores what is added to all of its scores. */
    if (mx_bias_length(a, MX_BY_KEY) == 1) return mx_device_fill(a->call->out, a->call->ctx, 0);
    const size_t shared_bytes = queries > 1 ? tile_bytes(a) : 0;
    const int64_t across = shared_bytes ? mx_ceil_div(a->keys, MX_ATTENTION_TILE) : a->keys;
    return launch(p, "bias_grad", matrices * across, queries, shared_bytes);
}

static mx_status check_bounds(const mx_attention *a) {
    const bool is_mask = a->attrs->masking != MX_BY_LENGTH;
    const char *message =
        is_mask ? "attention: " MX_EXPECTED_MASK : "attention: expected whole lengths from 0 to the number of keys";
    return mx_gpu_check_bounds(a->call, a->mask.tensor, (mx_bounds){0, is_mask ? 1 : (double)a->keys, true}, message);
}

/* A lone query is at the last step. */
static bool is_causal(const mx_attention *a) { return a->attrs->causal && a->queries > 1; }

/* Whether anything but causality may hide a key. */
static bool is_masked(const mx_attention *a) {
    return a->mask.tensor || a->bias.tensor || a->behind < mx_max(a->queries, a->keys) - 1;
}

static mx_gpu_head_strides strides_of(const mx_attention *a, mx_rows rows, int64_t steps) {
    return (mx_gpu_head_strides){steps * rows.ld, a->widths[MX_KEY], rows.ld};
}

/* The library's causal mask starts queries and keys together, which is ours only if there are as many of each. */
static mx_status try_library(const plan *p, bool *is_done) {
    const mx_attention *a = &p->a;
    const mx_rows *parts = a->parts, *grads = a->grads;
    const mx_dtype dtype = a->output.dtype;
    const bool is_plain = !is_masked(a) && !a->drops && a->group == 1 && a->scale > 0;
    if (!is_plain || mx_dtype_size(dtype) != 2 || parts[MX_KEY].dtype != dtype ||
        a->widths[MX_KEY] != a->widths[MX_VALUE] || (is_causal(a) && a->queries != a->keys))
        return MX_OK;
    mx_gpu_task task = {a->pass == MX_ATTENDS ? MX_GPU_ATTENTION : MX_GPU_ATTENTION_BACKWARD, dtype,
                        .attention = {a->batch, a->heads, a->queries, a->keys, a->widths[MX_KEY],
                                      strides_of(a, parts[MX_QUERY], a->queries), strides_of(a, parts[MX_KEY], a->keys),
                                      strides_of(a, parts[MX_VALUE], a->keys), strides_of(a, a->output, a->queries),
                                      is_causal(a)}};
    mx_gpu_call operands = {{parts[MX_QUERY].data, parts[MX_KEY].data, parts[MX_VALUE].data, a->output.data,
                             a->log_sums ? a->log_sums : p->spare_log_sums, a->output_grad.data, grads[MX_QUERY].data,
                             grads[MX_KEY].data, grads[MX_VALUE].data},
                            .alpha = a->scale};
    return mx_gpu_try_library(a->call, &task, &operands, is_done);
}

mx_status mx_attention_gpu(const mx_call *call) {
    plan p = plan_of(call, call->workspace);
    const mx_attention *a = &p.a;
    if (a->mask.tensor && a->pass == MX_ATTENDS) MX_TRY(check_bounds(a));
    if (a->attrs->masking == MX_BY_KEY_MASK) MX_TRY(launch(&p, "find_lengths", a->batch, 1, 0));
    if (a->pass == MX_FINDS_BIAS_GRAD) return find_bias_grad(&p);
    bool is_done = false;
    MX_TRY(try_library(&p, &is_done));
    const size_t shared_bytes = is_done ? 0 : tile_bytes(a);
    if (shared_bytes) MX_TRY(run_kernels(&p, shared_bytes));
    p.arguments.mends = is_done || shared_bytes;
    return p.arguments.mends && !is_causal(a) && !is_masked(a) ? MX_OK : run_kernels(&p, 0);
}
