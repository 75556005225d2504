/* Evenly spaced values. They are computed in float64, or exactly when they are integers. */
#include <math.h>

#include "ops/core/registry.h"
#include "ops/gpu/map.h"
#include "ops/init/constant.h"

enum { CHUNK = 256 };

typedef struct range_attrs {
    mx_number start, stop, step;
    int64_t repeat, axis, num;
    bool infer_range, endpoint;
    mx_dtype dtype;
} range_attrs;

typedef struct ramp {
    const mx_tensor *out;
    mx_number start, step;
    int64_t repeat;
} ramp;

static bool is_whole(const ramp *r) {
    return r->out->dtype == MX_INT64 && mx_number_is_whole(r->start) && mx_number_is_whole(r->step);
}

static void ramp_range(const void *context, int64_t begin, int64_t end) {
    const ramp *r = context;
    const bool is_exact = is_whole(r);
    for (int64_t at = begin; at < end; at += CHUNK) {
        const int64_t count = mx_min(CHUNK, end - at);
        void *out = (char *)r->out->data + at * mx_dtype_size(r->out->dtype);
        double values[CHUNK];
        for (int64_t i = 0; i < count; i++) {
            const int64_t steps = r->repeat == 1 ? at + i : (at + i) / r->repeat;
            if (is_exact)
                ((uint64_t *)out)[i] = (uint64_t)r->start.integer + (uint64_t)steps * (uint64_t)r->step.integer;
            values[i] = r->start.real + (double)steps * r->step.real;
        }
        if (!is_exact) mx_convert(out, r->out->dtype, values, MX_FLOAT64, count);
    }
}

static mx_status fill_ramp(const mx_call *call, const ramp *r) {
    if (call->ctx.type == MX_GPU)
        return mx_gpu_map(call, &(mx_map_args){"out[0] = number[0] + (T)(i / (int64_t)number[2]) * number[1]",
                                               is_whole(r) ? MX_INT64 : MX_FLOAT64,
                                               0,
                                               1,
                                               NULL,
                                               r->out,
                                               {r->start, r->step, mx_number_of_integer(r->repeat)}});
    mx_parallel_ranges(mx_tensor_size(r->out), 2, 64, ramp_range, r);
    return MX_OK;
}

static mx_status range_kernel(const mx_call *call) {
    const range_attrs *a = call->attrs;
    return fill_ramp(call, &(ramp){&call->out[0], a->start, a->step, a->repeat});
}

static mx_status range_dtype(const mx_types *t) {
    return mx_expect_output_dtype(t, 0, ((const range_attrs *)t->attrs)->dtype);
}

#define RANGE .family = "init", .dtypes = MX_ALL_DTYPES, .grad = mx_zero_grad
#define START_FIELD MX_FIELD(range_attrs, start, NUMBER), .doc = "The first value."
#define STEP_FIELD MX_FIELD(range_attrs, step, NUMBER), .preset = "1", .doc = "The spacing."
#define REPEAT_FIELD \
    MX_FIELD(range_attrs, repeat, INT), .preset = "1", .bound = MX_POSITIVE, .doc = "How often each value comes."

static const mx_attr arange_schema[] = {
    {START_FIELD},
    {MX_FIELD(range_attrs, stop, NUMBER), .preset = "None",
     .doc = "The value to stop before. Without it, the range runs from 0 to `start`."},
    {STEP_FIELD},
    {REPEAT_FIELD},
    {MX_FIELD(range_attrs, infer_range, BOOL), .preset = "False",
     .doc = "Without `stop`, begins at `start` and takes the length from the output."},
    {MX_IGNORED(ctx)},
    {MX_DTYPE_FIELD(range_attrs)},
    {0},
};

static range_attrs with_both_ends(const range_attrs *given) {
    range_attrs a = *given;
    if (isnan(a.stop.real) && !a.infer_range) {
        a.stop = a.start;
        a.start = mx_number_of_integer(0);
    }
    return a;
}

/* Integers are subtracted and divided as they are, since a double may not hold them. */
static double count_steps(const range_attrs *a) {
    int64_t span;
    if (!mx_number_is_whole(a->start) || !mx_number_is_whole(a->stop) || !mx_number_is_whole(a->step) ||
        a->step.integer == 0 || __builtin_sub_overflow(a->stop.integer, a->start.integer, &span) || span == INT64_MIN)
        return ceil((a->stop.real - a->start.real) / a->step.real);
    const int64_t step = a->step.integer, steps = span / step + (span % step != 0 && (span > 0) == (step > 0));
    return (double)steps;
}

static mx_status arange_shape(const mx_shapes *s) {
    const range_attrs a = with_both_ends(s->attrs);
    if (isnan(a.stop.real) && a.infer_range) return mx_expect_output(s, 0, mx_shape_of_rank(1));
    const double steps = count_steps(&a);
    if (a.step.real == 0 || !(steps * (double)a.repeat < (double)MX_MAX_ELEMENTS))
        return mx_fail(MX_ERR_ARGUMENT,
                       "expected a 'step' that leads from 'start' to 'stop' in fewer than 2^56 values");
    return mx_expect_output(s, 0, MX_SHAPE(steps > 0 ? (int64_t)steps * a.repeat : 0));
}

static mx_status arange_kernel(const mx_call *call) {
    const range_attrs a = with_both_ends(call->attrs);
    return fill_ramp(call, &(ramp){&call->out[0], a.start, a.step, a.repeat});
}

MX_OP(arange) = {
    .name = "_arange",
    .aliases = {"_npi_arange"},
    .doc = "Evenly spaced values, up to but not including the end.",
    MX_SCHEMA(range_attrs, arange_schema),
    .infer_shape = arange_shape,
    .infer_dtype = range_dtype,
    RANGE,
    MX_ON_ANY_DEVICE(arange_kernel),
};

mx_value mx_b_arange(mx_builder *b, int64_t count, int64_t step) {
    range_attrs a;
    mx_op_default_attrs(&mx_op_arange, &a);
    a.start = mx_number_of_integer(0);
    a.stop = mx_number_of_integer(count * step);
    a.step = mx_number_of_integer(step);
    a.dtype = MX_INT64;
    return mx_b_apply(b, &mx_op_arange, &a, NULL, 0);
}

static const mx_attr like_schema[] = {
    {START_FIELD, .preset = "0"},
    {STEP_FIELD},
    {REPEAT_FIELD},
    {MX_IGNORED(ctx)},
    {MX_FIELD(range_attrs, axis, INT), .preset = "None", .doc = "Gives a vector as long as this axis."},
    {0},
};

static mx_status like_shape(const mx_shapes *s) {
    const range_attrs *a = s->attrs;
    int axis;
    if (a->axis == MX_NONE) return mx_infer_same_shape(s);
    if (!mx_shape_has_rank(&s->in[0])) return MX_OK;
    MX_TRY(mx_axis_resolve(a->axis, s->in[0].rank, &axis));
    return mx_expect_output(s, 0, MX_SHAPE(s->in[0].dims[axis]));
}

static mx_status like_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[0]); }

MX_OP(arange_like) = {
    .name = "_contrib_arange_like",
    .aliases = {"_npx_arange_like"},
    .doc = "Evenly spaced values in the shape and dtype of the input.",
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_SCHEMA(range_attrs, like_schema),
    .inputs = {"data"},
    .shape_inputs = MX_AT(0),
    .infer_shape = like_shape,
    .infer_dtype = like_dtype,
    RANGE,
    MX_ON_ANY_DEVICE(range_kernel),
};

static const mx_attr linspace_schema[] = {
    {START_FIELD},
    {MX_FIELD(range_attrs, stop, NUMBER), .doc = "The end of the interval."},
    {MX_FIELD(range_attrs, num, INT), .bound = MX_NON_NEGATIVE, .doc = "The number of values."},
    {MX_FIELD(range_attrs, endpoint, BOOL), .preset = "True", .doc = "Whether `stop` is the last value."},
    {MX_IGNORED(ctx)},
    {MX_DTYPE_FIELD(range_attrs)},
    {0},
};

static mx_status linspace_shape(const mx_shapes *s) {
    return mx_expect_output(s, 0, MX_SHAPE(((const range_attrs *)s->attrs)->num));
}

static mx_status linspace_kernel(const mx_call *call) {
    const range_attrs *a = call->attrs;
    const mx_tensor *out = &call->out[0];
    const int64_t gaps = a->num - a->endpoint;
    MX_TRY(fill_ramp(
        call, &(ramp){out, a->start, mx_number_of_real(gaps ? (a->stop.real - a->start.real) / (double)gaps : 0), 1}));
    if (!a->endpoint || !gaps) return MX_OK;
    /* Rounding must not move the end. */
    const mx_tensor last = {(char *)out->data + gaps * mx_dtype_size(out->dtype), MX_SHAPE(1), out->dtype, MX_PLAIN};
    return mx_device_fill(&last, call->ctx, a->stop.real);
}

MX_OP(linspace) = {
    .name = "_linspace",
    .doc = "A given number of evenly spaced values.",
    MX_SCHEMA(range_attrs, linspace_schema),
    .infer_shape = linspace_shape,
    .infer_dtype = range_dtype,
    RANGE,
    MX_ON_ANY_DEVICE(linspace_kernel),
};
