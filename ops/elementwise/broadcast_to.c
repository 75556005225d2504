/* Operators that repeat axes of length 1. They differ only in how they are told the shape. */
#include "ops/elementwise/broadcast.h"
#include "ops/gpu/map.h"

#include <string.h>

#include "ops/core/batching.h"
#include "ops/core/like.h"

typedef struct job {
    char *out;
    const char *in;
    size_t size;
    mx_walk walk;
} job;

static void copy_rows(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const bool repeats = j->walk.strides[0][j->walk.rank - 1] == 0;
    for (mx_cursor row = mx_walk_from(&j->walk, begin, end); row.count; mx_walk_on(&j->walk, &row)) {
        char *out = j->out + row.position * j->size;
        const size_t bytes = row.count * j->size;
        size_t done = repeats ? j->size : bytes;
        memcpy(out, j->in + row.offsets[0] * j->size, done);
        for (; done < bytes; done *= 2) memcpy(out + done, out, done < bytes - done ? done : bytes - done);
    }
}

void mx_broadcast_copy(const mx_tensor *out, const mx_tensor *in) {
    job j = {.out = out->data, .in = in->data, .size = mx_dtype_size(out->dtype)};
    mx_walk_plan(&j.walk, out, &in, 1);
    mx_parallel_ranges(mx_tensor_size(out), 1, 64, copy_rows, &j);
}

static mx_status repeat_cpu(const mx_call *call) {
    mx_broadcast_copy(&call->out[0], &call->in[0]);
    return MX_OK;
}

static mx_status repeat_gpu(const mx_call *call) {
    return mx_gpu_map(call,
                      &(mx_map_args){"out[0] = in[0]", call->out[0].dtype, 1, 1, call->in, call->out, MX_NO_NUMBERS});
}

static void repeat_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, sum_like, NULL, g->dy[0], g->in[0]);
}

static void batch_repeat(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_value x = mx_b_input(b, v, 0, mx_stacked_to_rank(v, &v->shapes[0], v->out_shapes[0].rank));
    out[0] = MX_APPLY(b, expand_like, NULL, x, mx_b_like(b, x, mx_stacked(v, &v->out_shapes[0])));
}

#define REPEATS                                                                                                  \
    .family = "broadcast", .dtypes = MX_ALL_DTYPES, .cpu = repeat_cpu, .gpu = repeat_gpu, .batch = batch_repeat, \
    .grad = repeat_grad

static mx_status expect_repeated(const mx_shapes *s, mx_shape target) {
    const mx_shape *from = &s->in[0];
    const int added = target.rank - from->rank;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < from->rank; axis++) {
        const int64_t dim = from->dims[axis], wanted = target.dims[added + axis];
        fits = dim == 1 || dim == wanted || dim == MX_UNKNOWN || wanted == MX_UNKNOWN;
    }
    if (!fits) return mx_fail(MX_ERR_SHAPE, "cannot broadcast %s to %s", MX_SHAPE_TEXT(from), MX_SHAPE_TEXT(&target));
    return mx_expect_output(s, 0, target);
}

typedef struct to_attrs {
    mx_ints shape;
} to_attrs;

static const mx_attr to_schema[] = {
    {MX_FIELD(to_attrs, shape, INTS), .preset = "()", .doc = "The shape of the result; 0 keeps the input's dimension."},
    {0},
};

static mx_status to_shape(const mx_shapes *s) {
    const to_attrs *a = s->attrs;
    mx_shape target;
    MX_TRY(mx_shape_make(a->shape.at, a->shape.count, &target));
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    const int added = target.rank - s->in[0].rank;
    for (int axis = (int)mx_max(added, 0); axis < target.rank; axis++)
        if (target.dims[axis] == 0) target.dims[axis] = s->in[0].dims[axis - added];
    return expect_repeated(s, target);
}

MX_OP(broadcast_to) = {
    .name = "broadcast_to",
    .doc = "Repeats axes of length 1 to reach a shape.",
    MX_SCHEMA(to_attrs, to_schema),
    .inputs = {"data"},
    .infer_shape = to_shape,
    REPEATS,
};

typedef struct axis_attrs {
    mx_ints axis, size;
} axis_attrs;

static const mx_attr axis_schema[] = {
    {MX_FIELD(axis_attrs, axis, INTS), .preset = "()", .doc = "The axes to repeat."},
    {MX_FIELD(axis_attrs, size, INTS), .preset = "()", .bound = MX_NON_NEGATIVE, .doc = "Their new lengths."},
    {0},
};

static mx_status check_paired(const char *names, const mx_ints *first, const mx_ints *second) {
    if (first->count == second->count) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected %s of one length, got %" PRId64 " and %" PRId64, names, first->count,
                   second->count);
}

static mx_status axis_shape(const mx_shapes *s) {
    const axis_attrs *a = s->attrs;
    mx_shape target = s->in[0];
    MX_TRY(check_paired("'axis' and 'size'", &a->axis, &a->size));
    if (!mx_shape_has_rank(&target)) return MX_OK;
    for (int i = 0, axis; i < a->axis.count; i++) {
        MX_TRY(mx_axis_resolve(a->axis.at[i], target.rank, &axis));
        target.dims[axis] = a->size.at[i];
    }
    return expect_repeated(s, target);
}

MX_OP(broadcast_axis) = {
    .name = "broadcast_axis",
    .aliases = {"broadcast_axes"},
    .doc = "Repeats the given axes of length 1.",
    MX_SCHEMA(axis_attrs, axis_schema),
    .inputs = {"data"},
    .infer_shape = axis_shape,
    REPEATS,
};

typedef struct like_attrs {
    mx_ints lhs_axes, rhs_axes;
} like_attrs;

static const mx_attr like_schema[] = {
    {MX_FIELD(like_attrs, lhs_axes, INTS), .preset = "None", .doc = "The axes to repeat; by default all."},
    {MX_FIELD(like_attrs, rhs_axes, INTS), .preset = "None", .doc = "The axes of rhs that give their lengths."},
    {0},
};

static mx_status expand_like_shape(const mx_shapes *s) {
    return mx_shape_has_rank(&s->in[0]) && mx_shape_has_rank(&s->in[1]) ? expect_repeated(s, s->in[1]) : MX_OK;
}

static mx_status like_shape(const mx_shapes *s) {
    const like_attrs *a = s->attrs;
    mx_shape target = s->in[0];
    MX_TRY(check_paired("'lhs_axes' and 'rhs_axes'", &a->lhs_axes, &a->rhs_axes));
    if (a->lhs_axes.count == 0) return expand_like_shape(s);
    if (!mx_shape_has_rank(&target) || !mx_shape_has_rank(&s->in[1])) return MX_OK;
    for (int i = 0, own, other; i < a->lhs_axes.count; i++) {
        MX_TRY(mx_axis_resolve(a->lhs_axes.at[i], target.rank, &own));
        MX_TRY(mx_axis_resolve(a->rhs_axes.at[i], s->in[1].rank, &other));
        target.dims[own] = s->in[1].dims[other];
    }
    return expect_repeated(s, target);
}

MX_OP(broadcast_like) = {
    .name = "broadcast_like",
    .doc = "Repeats the axes of length 1 in lhs to match rhs.",
    MX_SCHEMA(like_attrs, like_schema),
    .inputs = {"lhs", "rhs"},
    .shape_inputs = MX_AT(1),
    .infer_shape = like_shape,
    REPEATS,
};

MX_OP(expand_like) = {
    .name = "_expand_like",
    .doc = "Undoes _sum_like.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    .inputs = {"data", "like"},
    .shape_inputs = MX_AT(1),
    .infer_shape = expand_like_shape,
    REPEATS,
};
