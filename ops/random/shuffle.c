#include <string.h>

#include "ops/index/gather.h"
#include "ops/random/draw.h"

static int64_t num_rows(const mx_call *call) { return call->in[0].shape.rank ? call->in[0].shape.dims[0] : 1; }

static size_t shuffle_workspace(const mx_call *call) { return (size_t)num_rows(call) * sizeof(int64_t); }

static void gather_rows(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const int64_t *order = (const int64_t *)call->workspace;
    const size_t bytes = mx_tensor_bytes(&call->in[0]) / (size_t)num_rows(call);
    for (int64_t row = begin; row < end; row++)
        memcpy((char *)call->out[0].data + row * bytes, (const char *)call->in[0].data + order[row] * bytes, bytes);
}

/* Fisher and Yates's method, on row numbers: the order depends on nothing but the draw and how many there are. */
static mx_status shuffle_cpu(const mx_call *call) {
    int64_t *order = (int64_t *)call->workspace;
    const int64_t rows = num_rows(call);
    for (int64_t row = 0; row < rows; row++) {
        const uint64_t other = mx_random_below(call->draw, row, row + 1);
        order[row] = row;
        order[row] = order[other];
        order[other] = row;
    }
    mx_parallel_ranges(rows, mx_tensor_size(&call->in[0]) / rows, 1, gather_rows, call);
    return MX_OK;
}

static mx_status shuffle_gpu(const mx_call *call) {
    const int64_t count = num_rows(call);
    const mx_row_picks rows = {
        1, count, count, mx_tensor_size(&call->in[0]) / count, NULL, mx_rule_along(count, count, 1, MX_CLIP)};
    MX_TRY(
        mx_gpu_sample(call, "permutation", MX_FLOAT32, 1, (mx_draw_arguments){.out = call->workspace, .count = count}));
    return mx_gpu_gather(call, &rows, call->workspace, &call->in[0]);
}

MX_OP(shuffle) = {
    .name = "_shuffle",
    .aliases = {"shuffle"},
    .family = "random",
    .doc = "Puts the entries along the first axis in a random order.",
    .flags = MX_OP_RANDOM,
    .inputs = {"data"},
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    .workspace = shuffle_workspace,
    .cpu = shuffle_cpu,
    .gpu_workspace = shuffle_workspace,
    .gpu = shuffle_gpu,
};
