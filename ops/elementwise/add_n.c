#include "ops/core/batching.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

enum { TILE = 2048 };

static const mx_attr add_n_schema[] = {{MX_IGNORED(num_args)}, {0}};

/* A tile of the sum stays in the cache while every input is added to it. A narrow sum is rounded only at the end. */
static void add_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_dtype dtype = call->out[0].dtype, wide = mx_formula_dtype(&mx_formula_add, dtype);
    const size_t size = mx_dtype_size(dtype);
    _Alignas(MX_ALIGNMENT) char room[TILE * sizeof(int64_t)];
    for (int64_t at = begin; at < end; at += TILE) {
        const int64_t count = mx_min(TILE, end - at);
        char *out = (char *)call->out[0].data + at * size, *sum = wide == dtype ? out : room;
        const char *so_far = (const char *)call->in[0].data + at * size;
        for (int i = 1; i < call->num_in; i++, so_far = sum) {
            const mx_typed_loop add =
                mx_formula_loop(&mx_formula_add, MX_BOTH_ADVANCE, wide, i == 1 ? dtype : wide, dtype);
            mx_loop_run(&add, count, sum, so_far, (const char *)call->in[i].data + at * size);
        }
        if (so_far != out) mx_convert(out, dtype, so_far, so_far == room ? wide : dtype, count);
    }
}

static mx_status add_n_cpu(const mx_call *call) {
    mx_parallel_ranges(mx_tensor_size(&call->out[0]), call->num_in, 64, add_range, call);
    return MX_OK;
}

/* With more inputs than a map takes, the sum so far is the first of each later map. */
static mx_status add_n_gpu(const mx_call *call) {
    for (int next = 0; next < call->num_in;) {
        mx_tensor terms[MX_MAP_INPUTS] = {call->out[0]};
        int count = next > 0;
        while (count < MX_MAP_INPUTS && next < call->num_in) terms[count++] = call->in[next++];
        MX_TRY(mx_gpu_map(call, &(mx_map_args){"out[0] = in[0]; for (int j = 1; j < NUM_IN; j++) out[0] += in[j]",
                                               call->out[0].dtype, count, 1, terms, call->out, MX_NO_NUMBERS}));
    }
    return MX_OK;
}

static void add_n_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    for (int i = 0; i < g->num_in; i++) dx[i] = g->dy[0];
}

MX_OP(add_n) = {
    .name = "add_n",
    .aliases = {"ElementWiseSum", "_sparse_add_n", "_sparse_ElementWiseSum"},
    .family = "elementwise",
    .doc = "The sum of any number of arrays of one shape.",
    .schema = add_n_schema,
    .num_inputs = mx_any_count,
    .in_place = MX_AT(0) | MX_AT(1),
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    .cpu = add_n_cpu,
    .gpu = add_n_gpu,
    .grad = add_n_grad,
    .batch = mx_batch_rows,
};
