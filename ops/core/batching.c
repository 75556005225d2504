#include "ops/core/batching.h"

#include <string.h>

#include "ops/core/like.h"
#include "ops/core/recipe.h"
#include "ops/core/registry.h"

const mx_op mx_op_shaped = {.name = "shaped", .attrs_size = sizeof(mx_shape)};
const mx_op mx_op_like = {.name = "like", .attrs_size = sizeof(mx_shape)};

mx_shape mx_stacked_to_rank(const mx_batching *v, const mx_shape *shape, int rank) {
    mx_shape stacked = {1, {v->size}};
    for (int axis = shape->rank - rank; axis < shape->rank; axis++)
        stacked.dims[stacked.rank++] = axis < 0 ? 1 : shape->dims[axis];
    return stacked;
}

mx_shape mx_stacked(const mx_batching *v, const mx_shape *shape) { return mx_stacked_to_rank(v, shape, shape->rank); }

mx_shape mx_folded(const mx_batching *v, const mx_shape *shape) {
    mx_shape folded = shape->rank ? *shape : MX_SHAPE(1);
    folded.dims[0] *= v->size;
    return folded;
}

mx_value mx_b_shaped(mx_builder *b, mx_value x, mx_shape shape) { return MX_APPLY(b, shaped, &shape, x); }
mx_value mx_b_like(mx_builder *b, mx_value x, mx_shape shape) { return MX_APPLY(b, like, &shape, x); }

mx_value mx_b_repeated(mx_builder *b, const mx_batching *v, mx_value x, int64_t count) {
    return MX_APPLY(b, expand_like, NULL, mx_b_shaped(b, x, MX_SHAPE(count)),
                    mx_b_like(b, x, MX_SHAPE(v->size, count)));
}

mx_value mx_b_input(mx_builder *b, const mx_batching *v, int input, mx_shape shape) {
    const mx_value x = v->in[input];
    const int64_t count = mx_shape_size(&v->shapes[input]);
    if (mx_mask_has(v->op->shape_inputs, input)) return mx_b_like(b, x, shape);
    const bool repeats = !v->is_batched[input] && mx_shape_size(&shape) != count;
    return mx_b_shaped(b, repeats ? mx_b_repeated(b, v, x, count) : x, shape);
}

static bool holds_every_member(const mx_batching *v, const mx_shape *all, const mx_shape *one) {
    return mx_shape_size(all) == v->size * mx_shape_size(one);
}

static bool suits(const mx_batching *v, const mx_op *op, const void *attrs) {
    mx_shape *results = v->as + v->num_in;
    for (int i = 0; i < v->num_in; i++)
        if (v->is_batched[i] && !holds_every_member(v, &v->as[i], &v->shapes[i])) return false;
    for (int i = 0; i < v->num_out; i++) results[i] = MX_UNKNOWN_SHAPE;
    if (mx_op_infer_shape(&(mx_shapes){op, attrs, v->num_in, v->num_out, v->as, results}) != MX_OK) return false;
    for (int i = 0; i < v->num_out; i++)
        if (!holds_every_member(v, &results[i], &v->out_shapes[i])) return false;
    return true;
}

static void give_outputs(const mx_batching *v, mx_value first, mx_value *out) {
    for (int i = 0; i < v->num_out; i++) out[i] = mx_b_output(first, i);
}

void mx_b_call(mx_builder *b, const mx_batching *v, const void *attrs, const mx_value *inputs, mx_value *out) {
    give_outputs(v, mx_b_apply(b, v->op, attrs, inputs, v->num_in), out);
}

bool mx_b_call_as(mx_builder *b, const mx_batching *v, const mx_op *op, const void *attrs, mx_value *out) {
    if (!suits(v, op, attrs)) return false;
    mx_value *inputs = mx_b_new_values(b, v->num_in + 1);
    for (int i = 0; inputs && i < v->num_in; i++) inputs[i] = mx_b_input(b, v, i, v->as[i]);
    if (inputs) give_outputs(v, mx_b_apply(b, op, attrs, inputs, v->num_in), out);
    mx_free(inputs);
    return true;
}

void mx_batch_identity(mx_builder *b, const mx_batching *v, mx_value *out) {
    out[0] = mx_b_input(b, v, 0, mx_stacked(v, &v->shapes[0]));
}

void mx_batch_rows(mx_builder *b, const mx_batching *v, mx_value *out) {
    for (int i = 0; i < v->num_in; i++)
        v->as[i] = mx_mask_has(v->op->whole_inputs, i) ? v->shapes[i] : mx_folded(v, &v->shapes[i]);
    mx_b_call_as(b, v, v->op, v->attrs, out);
}

/* Joining rows adds no axis, so images stay channels-last. It needs every row of a batched input to be a row of the
 * result, and shared inputs that are the same for every row. */
static bool broadcasts_by_rows(const mx_batching *v) {
    const mx_shape *result = &v->out_shapes[0];
    for (int i = 0; i < v->num_in && result->rank; i++) {
        const bool has_rows = v->shapes[i].rank == result->rank;
        if (v->is_batched[i] ? !has_rows || v->shapes[i].dims[0] != result->dims[0]
                             : has_rows && v->shapes[i].dims[0] != 1)
            return false;
    }
    return true;
}

void mx_batch_elementwise(mx_builder *b, const mx_batching *v, mx_value *out) {
    const bool by_rows = broadcasts_by_rows(v);
    for (int i = 0; i < v->num_in; i++) {
        const mx_shape *shape = &v->shapes[i];
        v->as[i] = !v->is_batched[i] ? *shape
                   : by_rows         ? mx_folded(v, shape)
                                     : mx_stacked_to_rank(v, shape, (int)mx_max(shape->rank, v->out_shapes[0].rank));
    }
    if (!mx_b_call_as(b, v, v->op, v->attrs, out)) mx_batch_rows(b, v, out); /* It does not broadcast. */
}

/* False for an empty list, whose meaning is the operator's own. None reads the operands as vectors. */
static bool move_axes(const mx_attr *attr, mx_attrs *attrs, bool *flattens) {
    const bool is_list = attr->kind == MX_ATTR_INTS;
    mx_ints *list = (mx_ints *)(attrs->bytes + attr->offset);
    int64_t *axes = is_list ? list->at : (int64_t *)(attrs->bytes + attr->offset);
    const int64_t count = is_list ? list->count : 1;
    for (int i = 0; i < count; i++) {
        *flattens |= axes[i] == MX_NONE;
        axes[i] = axes[i] == MX_NONE ? 1 : axes[i] + (axes[i] >= 0);
    }
    return count > 0;
}

void mx_batch_stacked(mx_builder *b, const mx_batching *v, mx_value *out) {
    mx_attrs moved;
    bool flattens = false;
    if (v->op->attrs_size) memcpy(&moved, v->attrs, v->op->attrs_size);
    for (const mx_attr *attr = v->op->schema; attr && attr->name; attr++)
        if (attr->is_axis && !move_axes(attr, &moved, &flattens)) return;
    for (int i = 0; i < v->num_in; i++) {
        const mx_shape shape = flattens ? MX_SHAPE(mx_shape_size(&v->shapes[i])) : v->shapes[i];
        v->as[i] = mx_mask_has(v->op->whole_inputs, i) ? v->shapes[i] : mx_stacked(v, &shape);
    }
    mx_b_call_as(b, v, v->op, &moved, out);
}

static bool has_independent_rows(const mx_batching *v) {
    mx_tensor tensors[2 * MX_MAX_NAMES];
    if (!v->op->independent_axes || v->num_in + v->num_out > MX_COUNT(tensors)) return false;
    mx_tensor *results = tensors + v->num_in;
    for (int i = 0; i < v->num_in; i++) tensors[i] = (mx_tensor){.shape = v->shapes[i], .dtype = v->dtypes[i]};
    for (int i = 0; i < v->num_out; i++) results[i] = (mx_tensor){.shape = v->out_shapes[i], .dtype = v->out_dtypes[i]};
    const mx_call call = {v->op, v->attrs, MX_HOST, v->num_in, v->num_out, tensors, .out = results};
    return v->op->independent_axes == mx_axes_of_first || v->op->independent_axes(&call) > 0;
}

static bool has_axes(const mx_op *op) {
    for (const mx_attr *attr = op->schema; attr && attr->name; attr++)
        if (attr->is_axis) return true;
    return false;
}

void mx_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    if (mx_op_pointwise(v->op, v->attrs).formula)
        mx_batch_elementwise(b, v, out);
    else if (v->op->batch)
        v->op->batch(b, v, out);
    else if (has_independent_rows(v))
        mx_batch_rows(b, v, out);
    else if (has_axes(v->op))
        mx_batch_stacked(b, v, out);
}
