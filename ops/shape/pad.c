#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/gpu/kernel.h"
#include "ops/shape/pad_shared.h"
#include "ops/shape/slice.h"

extern const mx_op mx_op_backward_pad;
extern const char mx_cu_shape_pad[];

typedef enum pad_mode { CONSTANT, EDGE, REFLECT } pad_mode;

typedef struct pad_attrs {
    pad_mode mode;
    mx_ints pad_width;
    mx_number constant_value;
} pad_attrs;

static const mx_attr pad_schema[] = {
    {MX_FIELD(pad_attrs, mode, CHOICE), MX_CHOICES("constant", "edge", "reflect"),
     .doc = "What fills the border: one value, the nearest element, or the mirror image about that element."},
    {MX_FIELD(pad_attrs, pad_width, INTS), .bound = MX_NON_NEGATIVE,
     .doc = "The widths before and after each axis. Those of the first two axes must be 0."},
    {MX_FIELD(pad_attrs, constant_value, NUMBER), .preset = "0", .doc = "The value, in constant mode."},
    {0},
};

static int64_t before(const pad_attrs *a, int64_t axis) { return a->pad_width.at[2 * axis]; }
static int64_t after(const pad_attrs *a, int64_t axis) { return a->pad_width.at[2 * axis + 1]; }

static mx_status pad_shape(const mx_shapes *s) {
    const pad_attrs *a = s->attrs;
    if ((a->pad_width.count != 8 && a->pad_width.count != 10) || before(a, 0) || after(a, 0) || before(a, 1) ||
        after(a, 1))
        return mx_fail(MX_ERR_ARGUMENT, "expected 8 or 10 entries in 'pad_width', the first four of them 0");
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank((int)a->pad_width.count / 2)));
    mx_shape target = s->in[0];
    for (int axis = 2; axis < target.rank; axis++) {
        const int64_t widest = mx_max(before(a, axis), after(a, axis));
        const int64_t least = a->mode == CONSTANT || widest == 0 ? 0 : a->mode == EDGE ? 1 : widest + 1;
        if (target.dims[axis] != MX_UNKNOWN && target.dims[axis] < least)
            return mx_fail(MX_ERR_SHAPE,
                           "a border of %" PRId64 " needs at least %" PRId64 " along axis %d, got %" PRId64, widest,
                           least, axis, target.dims[axis]);
        MX_TRY(mx_dim_grow(&target.dims[axis], 1, before(a, axis) + after(a, axis)));
    }
    return mx_expect_output(s, 0, target);
}

/* Fills `width` positions of an axis, going outwards (`way` is 1 or -1) from the element at `edge`. */
static mx_status fill_border(const mx_call *call, const mx_window *padded, int axis, int64_t edge, int64_t width,
                             int way) {
    const pad_attrs *a = call->attrs;
    mx_window border = *padded, source = *padded;
    mx_window_narrow(&border, axis, way > 0 ? edge + 1 : edge - width, width, 1);
    if (a->mode == CONSTANT) return mx_window_set(call, &border, a->constant_value);
    if (a->mode == EDGE)
        mx_window_narrow(&source, axis, edge, width, 0);
    else
        mx_window_narrow(&source, axis, way > 0 ? edge - 1 : width + edge, width, -1);
    return mx_window_move(call, &border, &source);
}

/* The finished region grows by one axis at a time, so corners come from borders that are there already. */
static mx_status pad_kernel(const mx_call *call) {
    const pad_attrs *a = call->attrs;
    const mx_window data = mx_window_of(&call->in[0]);
    mx_region done = mx_region_whole(&call->in[0].shape);
    for (int axis = 0; axis < data.rank; axis++) done.begin[axis] = before(a, axis);
    mx_window padded = mx_region_window(&done, &call->out[0]);
    MX_TRY(mx_window_move(call, &padded, &data));
    for (int axis = data.rank - 1; axis >= 2; axis--) {
        done.begin[axis] = 0;
        done.shape.dims[axis] = call->out[0].shape.dims[axis];
        padded = mx_region_window(&done, &call->out[0]);
        MX_TRY(fill_border(call, &padded, axis, before(a, axis), before(a, axis), -1));
        MX_TRY(fill_border(call, &padded, axis, before(a, axis) + data.dims[axis] - 1, after(a, axis), 1));
    }
    return MX_OK;
}

static void pad_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const pad_attrs *a = g->attrs;
    mx_slice_attrs inside = {.begin.count = a->pad_width.count / 2, .end.count = a->pad_width.count / 2};
    for (int axis = 0; axis < inside.begin.count; axis++) {
        inside.begin.at[axis] = before(a, axis);
        inside.end.at[axis] = after(a, axis) ? -after(a, axis) : MX_NONE;
    }
    dx[0] = a->mode == CONSTANT ? MX_APPLY(builder, slice, &inside, g->dy[0])
                                : MX_APPLY(builder, backward_pad, a, g->dy[0], g->in[0]);
}

MX_OP(pad) = {
    .name = "Pad",
    .aliases = {"pad"},
    .doc = "Adds a border to the spatial axes of a 4-D or 5-D array.",
    MX_SCHEMA(pad_attrs, pad_schema),
    .inputs = {"data"},
    .infer_shape = pad_shape,
    MX_MOVES_IN_ANY_LAYOUT,
    MX_ON_ANY_DEVICE(pad_kernel),
    .grad = pad_grad,
    .batch = mx_batch_rows,
};

static int64_t source_of(const mx_folding *f, int axis, int64_t position) {
    const int64_t at = position - f->before[axis], last = f->inside[axis] - 1;
    if (!f->reflects) return mx_max(0, mx_min(at, last));
    return at < 0 ? -at : at > last ? 2 * last - at : at;
}

#define MX_TEMPLATE "ops/shape/pad_cpu.inc"
#include "ops/cpu/each_real.h"

static mx_status backward_kernel(const mx_call *call) {
    const mx_tensor *dy = &call->in[0], *dx = &call->out[0];
    mx_folding f = {dy->data,
                    dx->data,
                    .inside = {1, 1, 1},
                    .padded = {1, 1, 1},
                    .cell = dx->layout == MX_CHANNELS_LAST ? dx->shape.dims[1] : 1,
                    .reflects = ((const pad_attrs *)call->attrs)->mode == REFLECT};
    for (int axis = 2; axis < dx->shape.rank; axis++) {
        const int spatial = axis + 3 - dx->shape.rank;
        f.before[spatial] = before(call->attrs, axis);
        f.inside[spatial] = dx->shape.dims[axis];
        f.padded[spatial] = dy->shape.dims[axis];
    }
    f.volumes = mx_shape_span(&dx->shape, 0, 2) / f.cell;
    if (call->ctx.type == MX_GPU)
        return MX_LAUNCH(call, mx_gpu_grid(mx_tensor_size(dx)), f, mx_cu_shape_pad, "fold_borders",
                         .types = {dx->dtype});
    mx_tensor_fill(dx, 0);
    mx_parallel_ranges(f.volumes, mx_tensor_size(dy) / f.volumes, 1, MX_PICK_REAL(fold_borders, dx->dtype), &f);
    return MX_OK;
}

static void backward_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, pad, g->attrs, g->dy[0]);
}

MX_OP(backward_pad) = {
    .name = "_backward_Pad",
    .family = "shape",
    .doc = "Adds a border to the elements that it was copied from.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(pad_attrs, pad_schema),
    .inputs = {"grad", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    MX_ON_ANY_DEVICE(backward_kernel),
    .gpu_dtypes = MX_FLOATS,
    .grad = backward_grad,
    .batch = mx_batch_rows,
};
