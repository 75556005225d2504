#include "ops/shape/concat.h"

#include "ops/core/axes.h"
#include "ops/shape/window.h"

/* The next part's place in `whole`, which starts at *position. */
static mx_window next_place(const mx_tensor *whole, int64_t axis, int64_t length, int64_t *position) {
    mx_window place = mx_window_of(whole);
    mx_window_narrow(&place, (int)axis, *position, length, 1);
    *position += length;
    return place;
}

static mx_window part_window(const mx_tensor *part, int64_t axis, bool squeezed) {
    mx_window window = mx_window_of(part);
    if (squeezed) mx_window_insert(&window, (int)axis, 1);
    return window;
}

static mx_status join_inputs(const mx_call *call, int64_t axis, bool squeezed) {
    if (axis < 0) axis += call->out[0].shape.rank;
    for (int64_t i = 0, position = 0; i < call->num_in; i++) {
        const mx_window part = part_window(&call->in[i], axis, squeezed);
        const mx_window place = next_place(&call->out[0], axis, part.dims[axis], &position);
        MX_TRY(mx_window_move(call, &place, &part));
    }
    return MX_OK;
}

mx_status mx_split_outputs(const mx_call *call, int64_t axis, bool squeezed) {
    if (axis < 0) axis += call->in[0].shape.rank;
    for (int64_t i = 0, position = 0; i < call->num_out; i++) {
        const mx_window part = part_window(&call->out[i], axis, squeezed);
        const mx_window place = next_place(&call->in[0], axis, part.dims[axis], &position);
        if (part.data) MX_TRY(mx_window_move(call, &part, &place));
    }
    return MX_OK;
}

typedef struct unjoin_attrs {
    int64_t axis, count;
    bool stacked;
    char padding[7];
} unjoin_attrs;

static const mx_attr unjoin_schema[] = {
    {MX_FIELD(unjoin_attrs, axis, INT), .is_axis = true, .doc = "The axis that was joined."},
    {MX_FIELD(unjoin_attrs, count, INT), .bound = MX_POSITIVE, .doc = "The number of parts."},
    {MX_FIELD(unjoin_attrs, stacked, BOOL), .doc = "Whether the parts lack the axis."},
    {0},
};

static int unjoin_count(const void *attrs) { return (int)((const unjoin_attrs *)attrs)->count; }

static mx_status unjoin_shape(const mx_shapes *s) {
    if (s->num_in != s->num_out + 1) return mx_fail(MX_ERR_ARGUMENT, "expected an input for each output, and one more");
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[i + 1]));
    return MX_OK;
}

static mx_status unjoin_kernel(const mx_call *call) {
    const unjoin_attrs *a = call->attrs;
    return mx_split_outputs(call, a->axis, a->stacked);
}

static void unjoin_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const unjoin_attrs *a = g->attrs;
    dx[0] =
        mx_b_apply(builder, a->stacked ? &mx_op_stack : &mx_op_concat, &(mx_concat_attrs){a->axis}, g->dy, g->num_out);
}

static bool follows_first_input(const mx_call *call) { return call->in[0].layout == MX_CHANNELS_LAST; }

MX_OP(backward_concat) = {
    .name = "_backward_Concat",
    .doc = "Cuts the first input into parts shaped like the others.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(unjoin_attrs, unjoin_schema),
    .num_inputs = mx_any_count,
    .num_outputs = unjoin_count,
    .shape_inputs = ~MX_AT(0),
    .optional_outputs = MX_EVERY,
    .infer_shape = unjoin_shape,
    MX_MOVES_IN_ANY_LAYOUT,
    .wants_channels_last = follows_first_input,
    MX_ON_ANY_DEVICE(unjoin_kernel),
    .grad = unjoin_grad,
};

static void join_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const unjoin_attrs attrs = {
        .axis = ((const mx_concat_attrs *)g->attrs)->dim, .count = g->num_in, .stacked = g->op == &mx_op_stack};
    const mx_value first = mx_b_apply_after(builder, &mx_op_backward_concat, &attrs, g->dy[0], g->in, g->num_in);
    for (int i = 0; i < g->num_in; i++) dx[i] = mx_b_output(first, i);
}

static const mx_attr concat_schema[] = {
    {MX_FIELD(mx_concat_attrs, dim, INT), .is_axis = true, .preset = "1", .doc = "The axis along which to join."},
    {MX_IGNORED(num_args)},
    {0},
};

static int rank_of_any(const mx_shapes *s) {
    for (int i = 0; i < s->num_in; i++)
        if (mx_shape_has_rank(&s->in[i])) return s->in[i].rank;
    return s->out[0].rank;
}

/* Merges the dimensions other than `axis` into `common`, which leaves that one unknown. */
static bool agrees_elsewhere(mx_shape *common, mx_shape shape, int axis) {
    shape.dims[axis] = MX_UNKNOWN;
    return mx_shape_unify(common, &shape) == MX_OK;
}

/* Up to `most_solved` inputs of unknown length share what the others leave of the output. */
static mx_status infer_joined(const mx_shapes *s, int most_solved) {
    mx_shape common = mx_shape_of_rank(rank_of_any(s));
    int axis, unknowns = 0;
    int64_t total = 0;
    if (!mx_shape_has_rank(&common)) return MX_OK;
    MX_TRY(mx_axis_resolve(((const mx_concat_attrs *)s->attrs)->dim, common.rank, &axis));
    for (int i = 0; i < s->num_in; i++) {
        if (!agrees_elsewhere(&common, s->in[i], axis))
            return mx_fail(MX_ERR_SHAPE, "expected inputs that differ only along axis %d, got %s after %s", axis,
                           MX_SHAPE_TEXT(&s->in[i]), MX_SHAPE_TEXT(&common));
        if (!mx_shape_has_rank(&s->in[i]) || s->in[i].dims[axis] == MX_UNKNOWN)
            unknowns++;
        else
            MX_TRY(mx_dim_grow(&total, 1, s->in[i].dims[axis]));
    }
    common.dims[axis] = unknowns ? MX_UNKNOWN : total;
    MX_TRY(mx_expect_output(s, 0, common));

    common = s->out[0];
    const int64_t left = common.dims[axis] - total;
    const bool solves = unknowns && unknowns <= most_solved && common.dims[axis] != MX_UNKNOWN;
    if (solves && (left < 0 || left % unknowns))
        return mx_fail(MX_ERR_SHAPE, "inputs of %" PRId64 " along axis %d, and %d more, cannot make %s", total, axis,
                       unknowns, MX_SHAPE_TEXT(&common));
    common.dims[axis] = MX_UNKNOWN;
    for (int i = 0; i < s->num_in; i++) {
        MX_TRY(mx_expect_input(s, i, common));
        if (solves && s->in[i].dims[axis] == MX_UNKNOWN) s->in[i].dims[axis] = left / unknowns;
    }
    return MX_OK;
}

static mx_status concat_shape(const mx_shapes *s) { return infer_joined(s, 1); }

/* The first layer's input weights are unknown, in each of two directions. */
static mx_status rnn_concat_shape(const mx_shapes *s) { return infer_joined(s, 2); }

static mx_status concat_kernel(const mx_call *call) {
    return join_inputs(call, ((const mx_concat_attrs *)call->attrs)->dim, false);
}

#define CONCATENATES                                                                               \
    MX_SCHEMA(mx_concat_attrs, concat_schema), .num_inputs = mx_any_count, MX_MOVES_IN_ANY_LAYOUT, \
                                               MX_ON_ANY_DEVICE(concat_kernel), .grad = join_grad

MX_OP(concat) = {
    .name = "Concat",
    .aliases = {"concat", "_sparse_concat"},
    .doc = "Joins arrays along an axis that they have.",
    .infer_shape = concat_shape,
    CONCATENATES,
};

MX_OP(rnn_param_concat) = {
    .name = "_rnn_param_concat",
    .aliases = {"_npi_rnn_param_concat"},
    .doc = "Concat for the parameters of RNN, whose sizes a graph infers from the result.",
    .infer_shape = rnn_concat_shape,
    CONCATENATES,
};

static const mx_attr stack_schema[] = {
    {.name = "axis",
     .kind = MX_ATTR_INT,
     .is_axis = true,
     .preset = "0",
     .doc = "The new axis's position in the result."},
    {MX_IGNORED(num_args)},
    {0},
};

static mx_status stack_shape(const mx_shapes *s) {
    mx_shape joined = s->out[0].rank > 0 ? mx_shape_of_rank(s->out[0].rank - 1) : MX_UNKNOWN_SHAPE;
    int axis;
    for (int i = 0; i < s->num_in; i++) MX_TRY(mx_shape_unify(&joined, &s->in[i]));
    if (!mx_shape_has_rank(&joined)) return MX_OK;
    MX_TRY(mx_axis_resolve(((const mx_concat_attrs *)s->attrs)->dim, joined.rank + 1, &axis));
    MX_TRY(mx_shape_insert(&joined, axis, s->num_in));
    MX_TRY(mx_expect_output(s, 0, joined));
    for (int i = 0; i < s->num_in; i++) s->in[i] = mx_shape_without(&s->out[0], axis);
    return MX_OK;
}

static mx_status stack_kernel(const mx_call *call) {
    return join_inputs(call, ((const mx_concat_attrs *)call->attrs)->dim, true);
}

MX_OP(stack) = {
    .name = "stack",
    .aliases = {"_npi_stack"},
    .doc = "Joins arrays of one shape along a new axis.",
    MX_SCHEMA(mx_concat_attrs, stack_schema),
    .num_inputs = mx_any_count,
    .infer_shape = stack_shape,
    MX_MOVES,
    .layout_inputs = MX_EVERY,
    MX_ON_ANY_DEVICE(stack_kernel),
    .grad = join_grad,
};
