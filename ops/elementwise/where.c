#include <string.h>

#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

static mx_status where_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_input(s, 2, s->in[1]));
    MX_TRY(mx_expect_output(s, 0, s->in[2]));
    if (mx_shape_has_rank(&s->out[0]) && s->in[0].rank == 1 && s->out[0].rank > 1) {
        MX_TRY(mx_expect_input(s, 0, MX_SHAPE(s->out[0].dims[0])));
    } else if (mx_shape_has_rank(&s->out[0]) || s->in[0].rank != 1) {
        /* A condition of unknown rank may yet turn out to be a vector. */
        if (mx_shape_has_rank(&s->in[0])) MX_TRY(mx_expect_input(s, 0, s->out[0]));
        MX_TRY(mx_expect_output(s, 0, s->in[0]));
    }
    s->in[1] = s->in[2] = s->out[0];
    return MX_OK;
}

enum { CHUNK = 1024 };

#define MX_TEMPLATE "ops/elementwise/where_cpu.inc"
#include "ops/cpu/each_number.h"

static void choose_rows(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_tensor *condition = &call->in[0];
    const size_t bytes = mx_tensor_bytes(&call->out[0]) / (size_t)mx_tensor_size(condition);
    for (int64_t row = begin; row < end; row++) {
        uint8_t holds;
        mx_convert(&holds, MX_BOOL, (const char *)condition->data + row * mx_dtype_size(condition->dtype),
                   condition->dtype, 1);
        memmove((char *)call->out[0].data + row * bytes, (const char *)call->in[holds ? 1 : 2].data + row * bytes,
                bytes);
    }
}

static mx_status where_cpu(const mx_call *call) {
    const int64_t size = mx_tensor_size(&call->out[0]), conditions = mx_tensor_size(&call->in[0]);
    if (conditions == size)
        mx_parallel_ranges(size, 2, 64, MX_PICK_NUMBER(choose_elements, call->out[0].dtype), call);
    else
        mx_parallel_ranges(conditions, size / conditions, 1, choose_rows, call);
    return MX_OK;
}

/* The condition is tested in its own dtype, which the others' might round to zero. */
static mx_status where_gpu(const mx_call *call) {
    mx_tensor in[] = {call->in[0], call->in[1], call->in[2]};
    while (in[0].shape.rank < call->out[0].shape.rank) in[0].shape.dims[in[0].shape.rank++] = 1;
    return mx_gpu_map(call, &(mx_map_args){"out[0] = OWN(0) != 0 ? in[1] : in[2]", call->out[0].dtype, 3, 1, in,
                                           call->out, MX_NO_NUMBERS});
}

static void where_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value zeros = MX_APPLY(builder, zeros_like, NULL, g->dy[0]);
    dx[1] = MX_APPLY(builder, where, NULL, g->in[0], g->dy[0], zeros);
    dx[2] = MX_APPLY(builder, where, NULL, g->in[0], zeros, g->dy[0]);
}

MX_OP(where) = {
    .name = "where",
    .aliases = {"_sparse_where"},
    .family = "elementwise",
    .doc = "x where the condition is not 0, and y elsewhere. A vector of conditions chooses along the first axis.",
    .inputs = {"condition", "x", "y"},
    .in_place = MX_AT(1) | MX_AT(2),
    .infer_shape = where_shape,
    .dtypes = MX_NUMBERS,
    .raw_inputs = MX_AT(0),
    .independent_axes = mx_axes_of_first,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    .cpu = where_cpu,
    .gpu_dtypes = MX_ALL_DTYPES,
    .gpu = where_gpu,
    .grad = where_grad,
};
