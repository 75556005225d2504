/* Trading channels for blocks of pixels. The channels are ordered by row in the block, column, and then channel. */
#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/shape/window.h"

extern const mx_op mx_op_space_to_depth;

static const mx_attr block_schema[] = {
    {.name = "block_size", .kind = MX_ATTR_INT, .bound = MX_POSITIVE, .doc = "The side of a block."},
    {0},
};

static mx_status shrink(mx_shape *shape, int axis, int64_t divisor) {
    const int64_t dim = shape->dims[axis];
    if (dim == MX_UNKNOWN) return MX_OK;
    if (dim % divisor)
        return mx_fail(MX_ERR_SHAPE, "expected a multiple of %" PRId64 " along axis %d, got %" PRId64, divisor, axis,
                       dim);
    shape->dims[axis] = dim / divisor;
    return MX_OK;
}

static mx_status blocks_shape(const mx_shapes *s) {
    const int64_t side = *(const int64_t *)s->attrs;
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(4)));
    mx_shape target = s->in[0];
    for (int axis = 1; axis < 4; axis++) {
        const int64_t factor = axis == 1 ? side * side : side;
        const bool grows = (axis == 1) == (s->op == &mx_op_space_to_depth);
        MX_TRY(grows ? mx_dim_grow(&target.dims[axis], factor, 0) : shrink(&target, axis, factor));
    }
    return mx_expect_output(s, 0, target);
}

/* Both windows end as (batch, channel, block row, row in the block, block column, column in the block). */
static mx_status blocks_kernel(const mx_call *call) {
    const int64_t side = *(const int64_t *)call->attrs;
    const bool deepens = call->op == &mx_op_space_to_depth;
    mx_window deep = mx_window_of(deepens ? call->out : call->in), wide = mx_window_of(deepens ? call->in : call->out);
    mx_window_split(&wide, 3, deep.dims[3], side);
    mx_window_split(&wide, 2, deep.dims[2], side);
    mx_window_split(&deep, 1, side * side, wide.dims[1]);
    mx_window_split(&deep, 1, side, side);
    deep = mx_window_permute(&deep, (const int[]){0, 3, 4, 1, 5, 2});
    return mx_window_move(call, deepens ? &deep : &wide, deepens ? &wide : &deep);
}

static void inverse_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = mx_b_apply(builder, g->op->variant, g->attrs, g->dy, 1);
}

#define BLOCKS                                                                                                 \
    MX_SCHEMA(int64_t, block_schema), .inputs = {"data"}, .infer_shape = blocks_shape, MX_MOVES_IN_ANY_LAYOUT, \
                                      MX_ON_ANY_DEVICE(blocks_kernel), .batch = mx_batch_rows, .grad = inverse_grad

MX_OP(depth_to_space) = {
    .name = "depth_to_space",
    .doc = "Spreads channels over blocks of pixels.",
    BLOCKS,
    .variant = &mx_op_space_to_depth,
};

MX_OP(space_to_depth) = {
    .name = "space_to_depth",
    .doc = "Gathers blocks of pixels into channels.",
    BLOCKS,
    .variant = &mx_op_depth_to_space,
};
