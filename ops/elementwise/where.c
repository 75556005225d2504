#include <string.h>

#include "ops/core/batching.h"
#include "ops/core/like.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gpu/map.h"

static mx_status infer_unbroadcast(const mx_shapes *s) {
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

static mx_status where_shape(const mx_shapes *s) {
    const mx_status status = infer_unbroadcast(s);
    if (status != MX_OK) mx_error_append("; np.where broadcasts");
    return status;
}

/* The legacy vector of conditions gets trailing axes, so that all three inputs broadcast by NumPy's rule. */
static mx_tensor condition_of(const mx_call *call) {
    mx_tensor condition = call->in[0];
    while (call->op == &mx_op_where && condition.shape.rank < call->out[0].shape.rank)
        condition.shape.dims[condition.shape.rank++] = 1;
    return condition;
}

typedef struct choice {
    const mx_call *call;
    mx_walk walk;
} choice;

enum { CHUNK = 512 };

#define MX_TEMPLATE "ops/elementwise/where_cpu.inc"
#include "ops/cpu/each_number.h"

static mx_status where_cpu(const mx_call *call) {
    const mx_tensor condition = condition_of(call), *out = &call->out[0];
    choice c = {.call = call};
    mx_walk_plan(&c.walk, out, (const mx_tensor *[]){&condition, &call->in[1], &call->in[2]}, 3);
    mx_parallel_ranges(mx_tensor_size(out), 2, 64, MX_PICK_NUMBER(choose_range, out->dtype), &c);
    return MX_OK;
}

/* The condition is tested in its own dtype, which the others' might round to zero. */
static mx_status where_gpu(const mx_call *call) {
    const mx_tensor in[] = {condition_of(call), call->in[1], call->in[2]};
    return mx_gpu_map(call, &(mx_map_args){"out[0] = OWN(0) != 0 ? in[1] : in[2]", call->out[0].dtype, 3, 1, in,
                                           call->out, MX_NO_NUMBERS});
}

static void where_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value zeros = MX_APPLY(builder, zeros_like, NULL, g->dy[0]);
    dx[1] = MX_APPLY(builder, where, NULL, g->in[0], g->dy[0], zeros);
    dx[2] = MX_APPLY(builder, where, NULL, g->in[0], zeros, g->dy[0]);
}

#define CHOOSES                                                                                                       \
    .inputs = {"condition", "x", "y"}, .in_place = MX_AT(1) | MX_AT(2), .dtypes = MX_NUMBERS, .raw_inputs = MX_AT(0), \
    .layout_inputs = MX_EVERY, .layout_outputs = MX_EVERY, .cpu = where_cpu, .gpu_dtypes = MX_ALL_DTYPES,             \
    .gpu = where_gpu

MX_OP(where) = {
    .name = "where",
    .aliases = {"_sparse_where"},
    .family = "elementwise",
    .doc = "x where the condition is not 0, and y elsewhere. A vector of conditions chooses along the first axis.",
    CHOOSES,
    .infer_shape = where_shape,
    .independent_axes = mx_axes_of_first,
    .grad = where_grad,
};

static void broadcast_where_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value zero = MX_APPLY(builder, scalar_like, &(mx_number){0}, g->dy[0]);
    dx[1] = MX_APPLY(builder, broadcast_where, NULL, g->in[0], g->dy[0], zero);
    dx[2] = MX_APPLY(builder, broadcast_where, NULL, g->in[0], zero, g->dy[0]);
    for (int i = 1; i <= 2; i++) dx[i] = MX_APPLY(builder, sum_like, NULL, dx[i], g->in[i]);
}

MX_OP(broadcast_where) = {
    .name = "_npi_where",
    .family = "broadcast",
    .doc = "x where the condition is not 0, and y elsewhere, with broadcasting.",
    CHOOSES,
    .infer_shape = mx_infer_broadcast,
    .wants_channels_last = mx_broadcast_wants_channels_last,
    .grad = broadcast_where_grad,
    .batch = mx_batch_elementwise,
};
