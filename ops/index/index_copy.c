#include "ops/core/like.h"
#include "ops/index/batch.h"
#include "ops/index/take.h"

static mx_status index_copy_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 1));
    MX_TRY(mx_expect_input(s, 1, mx_shape_of_rank(1)));
    mx_shape rows = s->in[0];
    if (!mx_shape_has_rank(&rows)) return MX_OK;
    rows.dims[0] = s->in[1].dims[0];
    MX_TRY(mx_expect_input(s, 2, rows));
    return mx_expect_input(s, 1, MX_SHAPE(s->in[2].dims[0]));
}

static const mx_take_attrs ROWS = {0, MX_RAISE};

static mx_status locate_rows(const void *attrs, const mx_shape *source, const mx_tensor *indices, mx_row_picks *rows) {
    return ((const mx_gather *)mx_op_take.variant)->locate(&ROWS, source, indices, rows);
}

static const mx_gather by_rows = {.locate = locate_rows};

static void index_copy_batch(mx_builder *b, const mx_batching *v, mx_value *out) { mx_b_batch_by_rows(b, v, 0, out); }
static void last_rows_batch(mx_builder *b, const mx_batching *v, mx_value *out) { mx_b_batch_by_rows(b, v, 1, out); }

MX_LAST_WRITES(last_rows, "_backward_index_copy", &by_rows, last_rows_batch);

static void index_copy_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value zeros = MX_APPLY(builder, zeros_like, NULL, g->in[2]);
    dx[0] = mx_b_apply(builder, g->op, NULL, (mx_value[]){g->dy[0], g->in[1], zeros}, 3);
    dx[2] = MX_APPLY(builder, last_rows, NULL, MX_APPLY(builder, take, &ROWS, g->dy[0], g->in[1]), g->dy[0], g->in[1]);
}

MX_OP(index_copy) = {
    .name = "_contrib_index_copy",
    .family = "index",
    .doc = "A copy of old_tensor with the rows that the indices name replaced. The last of equal indices wins.",
    .autocast = MX_AUTOCAST_FLOAT32,
    .inputs = {"old_tensor", "index_vector", "new_tensor"},
    .infer_shape = index_copy_shape,
    MX_OVERWRITES(1),
    .grad = index_copy_grad,
    .variant = &by_rows,
    .batch = index_copy_batch,
};
