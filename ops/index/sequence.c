/* Operators on batches of sequences, which may have a length each. Time and batch are the first two axes. */
#include "ops/core/axes.h"
#include "ops/gpu/map.h"
#include "ops/index/gather.h"
#include "ops/shape/batch.h"
#include "ops/shape/window.h"

typedef struct sequence_attrs {
    bool use_sequence_length;
    int64_t axis;
    mx_number value;
} sequence_attrs;

#define LENGTHS_FIELD                                    \
    MX_FIELD(sequence_attrs, use_sequence_length, BOOL), \
        .preset = "False", .doc = "Takes each sequence's length from a second input. Otherwise all fill the axis."
#define AXIS_FIELD MX_FIELD(sequence_attrs, axis, INT), .preset = "0", .doc = "The axis of time."

static const mx_attr sequence_schema[] = {{LENGTHS_FIELD}, {AXIS_FIELD}, {0}};

static int count_inputs(const void *attrs) { return 1 + ((const sequence_attrs *)attrs)->use_sequence_length; }

/* The members' sequences are joined. They are input 0, or the `like` of a backward operator. */
static void sequence_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    if (((const sequence_attrs *)v->attrs)->axis == 1) {
        mx_batch_rows(b, v, out);
        return;
    }
    const int data = mx_mask_has(v->op->shape_inputs, 1);
    mx_shape joined = v->shapes[data];
    joined.dims[1] *= v->size;
    mx_value in[MX_MAX_NAMES];
    for (int i = 0; i < v->num_in; i++)
        in[i] = i == data ? mx_b_members_inside(b, v, i, joined.dims[0], joined)
                          : mx_b_input(b, v, i, mx_folded(v, &v->shapes[i]));
    mx_b_call(b, v, v->attrs, in, out);
    if (v->out_shapes[0].rank == joined.rank) out[0] = mx_b_members_outside(b, v, out[0], 0, joined.dims[0]);
}

#define SEQUENCES \
    .family = "sequence", .batch = sequence_batch, .inputs = {"data", "sequence_length"}, .num_inputs = count_inputs

static mx_status check_sequences(const mx_shapes *s) {
    const int64_t axis = ((const sequence_attrs *)s->attrs)->axis;
    if (axis != 0 && axis != 1) return mx_fail(MX_ERR_ARGUMENT, "expected an 'axis' of 0 or 1, got %" PRId64, axis);
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    if (s->in[0].rank < 2)
        return mx_fail(MX_ERR_SHAPE, "expected axes for time and batch, got %s", MX_SHAPE_TEXT(&s->in[0]));
    return s->num_in > 1 ? mx_expect_input(s, 1, MX_SHAPE(s->in[0].dims[1 - axis])) : MX_OK;
}

static mx_status same_sequences(const mx_shapes *s) {
    MX_TRY(mx_expect_output(s, 0, s->in[0]));
    MX_TRY(mx_expect_input(s, 0, s->out[0]));
    return check_sequences(s);
}

/* The data as rows: one for each step of each sequence. */
typedef struct grid {
    int64_t steps, sequences, step_stride, sequence_stride, width;
} grid;

static grid grid_of(const sequence_attrs *a, const mx_shape *shape) {
    const int64_t *dims = shape->dims, width = mx_shape_span(shape, 2, shape->rank);
    return a->axis == 0 ? (grid){dims[0], dims[1], dims[1], 1, width} : (grid){dims[1], dims[0], 1, dims[1], width};
}

static mx_row_rule rule_of(grid g, enum mx_row_rule_kind kind) {
    return (mx_row_rule){kind, .length = g.steps, .step_stride = g.step_stride, .sequence_stride = g.sequence_stride};
}

static mx_status read_length(const mx_tensor *lengths, int64_t sequence, int64_t least, int64_t most, int64_t *length) {
    *length = lengths ? ((const int64_t *)lengths->data)[sequence] : most;
    if (*length >= least && *length <= most) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "length %" PRId64 " is out of range: expected %" PRId64 " to %" PRId64, *length,
                   least, most);
}

static mx_status last_shape(const mx_shapes *s) {
    MX_TRY(check_sequences(s));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    return mx_expect_gathered(s, mx_shape_without(&s->in[0], (int)((const sequence_attrs *)s->attrs)->axis));
}

static mx_status locate_last(const void *attrs, const mx_shape *source, const mx_tensor *lengths, mx_row_picks *rows) {
    const grid g = grid_of(attrs, source);
    *rows = (mx_row_picks){1, g.steps * g.sequences, g.sequences, g.width, rows->numbers, rule_of(g, MX_ROWS_LAST)};
    for (int64_t i = 0, length; rows->numbers && i < g.sequences; i++) {
        MX_TRY(read_length(lengths, i, 1, g.steps, &length));
        rows->numbers[i] = (length - 1) * g.step_stride + i * g.sequence_stride;
    }
    return MX_OK;
}

MX_GATHER_PAIR(sequence_last, "_backward_SequenceLast", 0, locate_last, MX_SCHEMA(sequence_attrs, sequence_schema),
               .batch = sequence_batch);

MX_OP(sequence_last) = {
    .name = "SequenceLast",
    .doc = "The last step of each sequence.",
    MX_SCHEMA(sequence_attrs, sequence_schema),
    SEQUENCES,
    .infer_shape = last_shape,
    MX_GATHERS(sequence_last, 1),
};

static mx_status locate_reversed(const void *attrs, const mx_shape *source, const mx_tensor *lengths,
                                 mx_row_picks *rows) {
    const grid g = grid_of(attrs, source);
    *rows = (mx_row_picks){1,       g.steps * g.sequences, g.steps * g.sequences,
                           g.width, rows->numbers,         rule_of(g, MX_ROWS_REVERSED)};
    for (int64_t i = 0, length; rows->numbers && i < g.sequences; i++) {
        MX_TRY(read_length(lengths, i, 0, g.steps, &length));
        for (int64_t step = 0; step < g.steps; step++)
            rows->numbers[step * g.step_stride + i * g.sequence_stride] =
                (step < length ? length - 1 - step : step) * g.step_stride + i * g.sequence_stride;
    }
    return MX_OK;
}

MX_OP(sequence_reverse) = {
    .name = "SequenceReverse",
    .doc = "Reverses each sequence, and leaves the padding after it in place.",
    MX_SCHEMA(sequence_attrs, sequence_schema),
    SEQUENCES,
    .infer_shape = same_sequences,
    .dtypes = MX_ALL_DTYPES,
    .index_inputs = MX_AT(1),
    .workspace = mx_gather_workspace,
    .cpu = mx_gather_cpu,
    .gpu = mx_gather_gpu,
    .grad = mx_self_adjoint_grad,
    .variant = &(const mx_gather){.locate = locate_reversed},
};

static const mx_attr mask_schema[] = {
    {LENGTHS_FIELD},
    {MX_FIELD(sequence_attrs, value, NUMBER), .preset = "0", .doc = "The value of the padding."},
    {AXIS_FIELD},
    {0},
};

static void mask_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const sequence_attrs *a = call->attrs;
    for (int64_t i = begin; i < end; i++) {
        mx_window padding = mx_window_of(&call->out[0]);
        const int64_t steps = padding.dims[a->axis];
        const int64_t length = mx_max(0, mx_min(steps, ((const int64_t *)call->in[1].data)[i]));
        mx_window_narrow(&padding, 1 - (int)a->axis, i, 1, 1);
        mx_window_narrow(&padding, (int)a->axis, length, steps - length, 1);
        mx_window_fill(&padding, a->value);
    }
}

static mx_status mask_cpu(const mx_call *call) {
    const grid g = grid_of(call->attrs, &call->in[0].shape);
    mx_tensor_assign(&call->out[0], &call->in[0]);
    if (call->num_in > 1) mx_parallel_ranges(g.sequences, g.steps * g.width, 1, mask_range, call);
    return MX_OK;
}

static mx_status mask_gpu(const mx_call *call) {
    if (call->num_in == 1) return mx_copy_kernel(call);
    const sequence_attrs *a = call->attrs;
    const grid g = grid_of(a, &call->in[0].shape);
    mx_tensor operands[] = {call->in[0], call->in[1]};
    operands[1].shape = operands[0].shape;
    for (int axis = 0; axis < operands[1].shape.rank; axis++)
        if (axis != 1 - a->axis) operands[1].shape.dims[axis] = 1;
    const mx_dtype exact = operands[0].dtype == MX_INT64 ? MX_INT64 : MX_FLOAT64;
    return mx_gpu_map(
        call, &(mx_map_args){"out[0] = i / (int64_t)number[0] % (int64_t)number[1] < OWN(1) ? in[0] : number[2]",
                             exact,
                             2,
                             1,
                             operands,
                             call->out,
                             {mx_number_of_integer(g.step_stride * g.width), mx_number_of_integer(g.steps), a->value}});
}

static void mask_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    sequence_attrs erase = *(const sequence_attrs *)g->attrs;
    erase.value = mx_number_of_integer(0);
    dx[0] = g->num_in > 1 ? mx_b_apply(builder, g->op, &erase, (mx_value[]){g->dy[0], g->in[1]}, 2) : g->dy[0];
}

MX_OP(sequence_mask) = {
    .name = "SequenceMask",
    .aliases = {"_npx_sequence_mask"},
    .doc = "Sets the padding after each sequence to one value.",
    MX_SCHEMA(sequence_attrs, mask_schema),
    SEQUENCES,
    .in_place = MX_AT(0),
    .infer_shape = same_sequences,
    .dtypes = MX_ALL_DTYPES,
    .index_inputs = MX_AT(1),
    .cpu = mask_cpu,
    .gpu = mask_gpu,
    .grad = mask_grad,
};
