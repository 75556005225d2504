#include "ops/linalg/linalg.h"

#include "ops/linalg/matrix.h"
#include "ops/product/product.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/batch.h"
#include "ops/shape/reshape.h"

static const mx_reduce_attrs OVER_MATRIX = {.axis = {2, {-2, -1}}};

mx_status mx_expect_square(const mx_shapes *s) {
    mx_shape *a = &s->in[0];
    MX_TRY(mx_expect_rank_from(s, 0, 2));
    if (!mx_shape_has_rank(a)) return MX_OK;
    int64_t *sides = &a->dims[a->rank - 2];
    if (sides[0] != sides[1] && sides[0] != MX_UNKNOWN && sides[1] != MX_UNKNOWN)
        return mx_fail(MX_ERR_SHAPE, "expected square matrices in the last two axes of 'A', got %s", MX_SHAPE_TEXT(a));
    sides[0] = sides[1] = mx_max(sides[0], sides[1]);
    return MX_OK;
}

mx_status mx_infer_square_to_number(const mx_shapes *s) {
    MX_TRY(mx_expect_square(s));
    return mx_infer_reduced(s, &OVER_MATRIX);
}

mx_status mx_infer_square_to_square(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_square(s));
    return mx_expect_output(s, 0, s->in[0]);
}

mx_value mx_b_product(mx_builder *builder, mx_value a, bool transpose_a, mx_value b, bool transpose_b, double alpha) {
    const mx_linalg_gemm_attrs attrs = {transpose_a, transpose_b, alpha, .axis = -2};
    return MX_APPLY(builder, linalg_gemm2, &attrs, a, b);
}

mx_value mx_b_down(mx_builder *builder, mx_value vectors) {
    return MX_APPLY(builder, expand_dims, &(mx_axis_attrs){-1}, vectors);
}

mx_value mx_b_across(mx_builder *builder, mx_value vectors) {
    return MX_APPLY(builder, expand_dims, &(mx_axis_attrs){-2}, vectors);
}

mx_value mx_b_gaps(mx_builder *builder, mx_value values) {
    return SUB(mx_b_across(builder, values), mx_b_down(builder, values));
}

mx_value mx_b_ties(mx_builder *builder, mx_value gaps, mx_value values) {
    return OF(sqrt, SUB(OF(linalg_makediag, OF(ones_like, values)), OF(logical_not, gaps)));
}

mx_value mx_b_transposed(mx_builder *builder, mx_value a) {
    return MX_APPLY(builder, swap_axis, (&(mx_swap_attrs){-2, -1}), a);
}

mx_value mx_b_plus_transposed(mx_builder *builder, mx_value a) { return ADD(a, mx_b_transposed(builder, a)); }

mx_value mx_b_mirrored(mx_builder *builder, mx_value a) {
    return mx_b_plus_transposed(builder, mx_b_triangle(builder, a, true, 0.5));
}

mx_value mx_b_each_matrix(mx_builder *builder, mx_value numbers, mx_value like) {
    return MX_APPLY(builder, keep_dims, &OVER_MATRIX, numbers, like);
}

static const char *triangle_of(const mx_matrix_call *m) {
    const mx_linalg_attrs *a = m->attrs;
    mx_matrix_copy(&m->out[0], &m->in[0]);
    mx_matrix_keep_triangle(&m->out[0], a->lower);
    for (int64_t i = 0; i < m->in[0].rows; i++)
        mx_matrix_set(&m->out[0], i, i, a->alpha * mx_matrix_get(&m->out[0], i, i));
    return NULL;
}

static void triangle_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = mx_b_apply(builder, g->op, g->attrs, g->dy, 1);
}

static const mx_attr triangle_schema[] = {
    {MX_LOWER_FIELD},
    {MX_FIELD(mx_linalg_attrs, alpha, REAL), .preset = "1", .doc = "The factor of the diagonal."},
    {0},
};

MX_OP(triangle) = {
    .name = "_linalg_triangle",
    .family = "linalg",
    .doc = "One triangle of each matrix, and zeros.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(mx_linalg_attrs, triangle_schema),
    .in_place = MX_AT(0),
    .infer_shape = mx_infer_square_to_square,
    MX_OF_EACH_MATRIX(.run = triangle_of),
    .grad = triangle_grad,
};

mx_value mx_b_triangle(mx_builder *builder, mx_value a, bool lower, double diagonal) {
    return MX_APPLY(builder, triangle, (&(mx_linalg_attrs){.lower = lower, .alpha = diagonal}), a);
}

/* Members that share the matrices become more columns, or rows, so that no matrix is copied or factorised twice. */
void mx_batch_applied(mx_builder *b, const mx_batching *v, bool is_by_rows, mx_value *out) {
    const int64_t count = mx_shape_size(&v->shapes[1]);
    if (v->is_batched[0] || !v->is_batched[1] || !count) {
        mx_batch_stacked(b, v, out);
        return;
    }
    mx_shape joined = v->shapes[0];
    const int axis = joined.rank - (is_by_rows ? 2 : 1);
    joined.dims[axis] = 1;
    joined.dims[axis] = v->size * (count / mx_shape_size(&joined));
    const int64_t outer = mx_shape_split(&joined, axis).outer;
    mx_b_call(b, v, v->attrs, (mx_value[]){v->in[0], mx_b_members_inside(b, v, 1, outer, joined)}, out);
    out[0] = mx_b_members_outside(b, v, out[0], 0, outer);
}
