/* Members that have indices of their own take rows from one joined source, in which member i's rows start at
 * i * length. An index is brought into range first, so that it never reaches another member's rows. */
#include "ops/index/batch.h"

#include "ops/core/like.h"
#include "ops/elementwise/rules.h"
#include "ops/index/take.h"
#include "ops/init/constant.h"
#include "ops/shape/concat.h"

extern const mx_op mx_op_backward_take, mx_op_gather_nd;

static const mx_take_attrs ROWS = {0, MX_RAISE};

/* The rows of the joined source, as a vector. */
static mx_value joined_rows(mx_builder *builder, const mx_batching *v, int indices, int64_t length,
                            mx_index_mode mode) {
    const int64_t count = mx_shape_size(&v->shapes[indices]);
    const mx_value own = MX_APPLY(builder, take, (&(mx_take_attrs){0, mode}), mx_b_arange(builder, length, 1),
                                  mx_b_input(builder, v, indices, MX_SHAPE(v->size, count)));
    const mx_value starts =
        mx_b_shaped(builder, mx_b_arange(builder, v->size, mx_max(length, 1)), MX_SHAPE(v->size, 1));
    return mx_b_shaped(builder, ADD(own, starts), MX_SHAPE(v->size * count));
}

static mx_take_attrs take_attrs_of(const mx_batching *v) {
    if (((const mx_gather *)v->op->variant)->forward == &mx_op_take) return *(const mx_take_attrs *)v->attrs;
    return (mx_take_attrs){0, ((const mx_embedding_attrs *)v->attrs)->strict ? MX_RAISE : MX_CLIP};
}

void mx_batch_take(mx_builder *b, const mx_batching *v, mx_value *out) {
    const int source = ((const mx_gather *)v->op->variant)->source, indices = 1 - source;
    const mx_take_attrs a = take_attrs_of(v), middle = {1, a.mode};
    const mx_axis_split s = mx_shape_split(&v->shapes[source], a.axis);
    const int64_t size = v->size, count = mx_shape_size(&v->shapes[indices]);
    if (!v->is_batched[source]) {
        v->as[source] = v->shapes[source];
        v->as[indices] = MX_SHAPE(size * count);
        if (mx_b_call_as(b, v, v->op, v->attrs, out)) out[0] = mx_b_members_outside(b, v, out[0], 0, s.outer);
    } else if (!v->is_batched[indices]) {
        out[0] = MX_APPLY(b, take, &middle, mx_b_input(b, v, source, MX_SHAPE(size * s.outer, s.length, s.inner)),
                          mx_b_input(b, v, indices, MX_SHAPE(count)));
    } else {
        const mx_value rows = mx_b_exchanged(b, v->in[source], size, s.outer, s.length, s.inner);
        const mx_value taken =
            MX_APPLY(b, take, &ROWS, mx_b_shaped(b, rows, MX_SHAPE(size * s.length, s.outer * s.inner)),
                     joined_rows(b, v, indices, s.length, a.mode));
        out[0] = mx_b_exchanged(b, taken, size, count, s.outer, s.inner);
    }
}

void mx_batch_backward_take(mx_builder *b, const mx_batching *v, mx_value *out) {
    enum { GRAD, LIKE, INDICES };
    const mx_take_attrs a = take_attrs_of(v), middle = {1, a.mode};
    const mx_axis_split s = mx_shape_split(&v->shapes[LIKE], a.axis);
    const int64_t size = v->size, count = mx_shape_size(&v->shapes[INDICES]), width = s.outer * s.inner;
    const mx_value grad = mx_b_input(b, v, GRAD, MX_SHAPE(size * s.outer, count, s.inner));
    if (!v->is_batched[INDICES]) {
        out[0] = MX_APPLY(b, backward_take, &middle, grad,
                          mx_b_input(b, v, LIKE, MX_SHAPE(size * s.outer, s.length, s.inner)),
                          mx_b_input(b, v, INDICES, MX_SHAPE(count)));
        return;
    }
    const mx_value rows = mx_b_exchanged(b, grad, size, s.outer, count, s.inner);
    const mx_value added = MX_APPLY(b, backward_take, &ROWS, mx_b_shaped(b, rows, MX_SHAPE(size * count, width)),
                                    mx_b_input(b, v, LIKE, MX_SHAPE(size * s.length, width)),
                                    joined_rows(b, v, INDICES, s.length, a.mode));
    out[0] = mx_b_exchanged(b, added, size, s.length, s.outer, s.inner);
}

void mx_b_batch_by_rows(mx_builder *b, const mx_batching *v, int whole, mx_value *out) {
    mx_value in[MX_MAX_NAMES];
    for (int i = 0; i < v->num_in; i++)
        in[i] = mx_mask_has(v->op->index_inputs, i) ? joined_rows(b, v, i, v->shapes[whole].dims[0], MX_RAISE)
                                                    : mx_b_input(b, v, i, mx_folded(v, &v->shapes[i]));
    mx_b_call(b, v, v->attrs, in, out);
}

/* The member's number becomes a first coordinate, unless they all read one source. */
void mx_batch_points(mx_builder *b, const mx_batching *v, mx_value *out) {
    const int indices = __builtin_ctz(v->op->index_inputs);
    const bool is_shared = v->op == &mx_op_gather_nd && !v->is_batched[0];
    const int64_t axes = v->shapes[indices].dims[0],
                  count = mx_shape_span(&v->shapes[indices], 1, v->shapes[indices].rank);
    mx_shape points = mx_stacked(v, &v->shapes[indices]);
    points.dims[0] = axes + !is_shared;
    points.dims[1] = v->size;
    mx_value in[MX_MAX_NAMES] = {0};
    for (int i = 0; i < v->num_in; i++)
        in[i] = is_shared ? v->in[i] : mx_b_input(b, v, i, mx_stacked(v, &v->shapes[i]));
    in[indices] = mx_b_members_inside(b, v, indices, axes, MX_SHAPE(axes, v->size, count));
    if (!is_shared) {
        const mx_value numbers = mx_b_shaped(b, mx_b_arange(b, v->size, 1), MX_SHAPE(v->size, 1));
        const mx_value first =
            MX_APPLY(b, expand_like, NULL, numbers, mx_b_like(b, numbers, MX_SHAPE(1, v->size, count)));
        in[indices] =
            MX_APPLY(b, concat, &(mx_concat_attrs){0}, first, MX_APPLY(b, cast_like, NULL, in[indices], first));
    }
    in[indices] = mx_b_shaped(b, in[indices], points);
    const mx_shape result = mx_stacked(v, &v->out_shapes[0]);
    mx_ints dims = {.count = result.rank};
    for (int axis = 0; axis < result.rank; axis++) dims.at[axis] = result.dims[axis];
    mx_b_call(b, v, &dims, in, out);
}
