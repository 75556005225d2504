/* Rotary positions (Su et al., 2021): each pair of a head's units turns by the position times the pair's frequency.
 *
 * In float32 that product would be off by a hundredth of a radian at position 100,000. So it is made in float64, in
 * turns, and only what is left over from whole turns is rounded. */
#include <string.h>

#include "ndarray/base/number.h"
#include "ndarray/base/tasks.h"
#include "ops/attention/rotary_shared.h"
#include "ops/attention/rules.h"
#include "ops/core/batching.h"
#include "ops/core/like.h"
#include "ops/cpu/rows.h"
#include "ops/cpu/vector_math.h"
#include "ops/gpu/kernel.h"
#include "ops/shape/concat.h"

extern const char mx_cu_attention_rotary[];

enum { DATA, POSITIONS, FACTORS };
enum { WIDEST_VECTOR = 16 };

typedef struct rotary_attrs {
    int64_t heads, dims, original_max_position_embeddings;
    double base, factor, low_freq_factor, high_freq_factor;
    enum { UNSCALED, LINEAR, LLAMA3, BY_FACTORS } scaling;
    bool interleaved, inverse;
} rotary_attrs;

static const mx_attr rotary_schema[] = {
    {MX_FIELD(rotary_attrs, heads, INT), .preset = "1", .bound = MX_POSITIVE, .doc = "How many heads share the units."},
    {MX_FIELD(rotary_attrs, base, REAL), .preset = "10000", .bound = MX_POSITIVE,
     .doc = "Pair i turns by base^(-2i / dims) radians for each position."},
    {MX_FIELD(rotary_attrs, dims, INT), .preset = "None", .bound = MX_POSITIVE,
     .doc = "How many of each head's first units turn; by default all."},
    {MX_FIELD(rotary_attrs, interleaved, BOOL), .preset = "False",
     .doc = "Pair i is the units 2i and 2i + 1, instead of i and i + dims / 2."},
    {MX_FIELD(rotary_attrs, scaling, CHOICE), MX_CHOICES("none", "linear", "llama3", "factors"), .preset = "none",
     .doc = "Divides all the frequencies by `factor`; or the low ones, as Llama 3 does; or each by its entry in one "
            "more input."},
    {MX_FIELD(rotary_attrs, factor, REAL), .preset = "1", .bound = MX_POSITIVE, .doc = "For linear and llama3."},
    {MX_FIELD(rotary_attrs, low_freq_factor, REAL), .preset = "1", .bound = MX_POSITIVE,
     .doc = "For llama3: a pair that makes fewer turns over the original context is slowed by the whole factor."},
    {MX_FIELD(rotary_attrs, high_freq_factor, REAL), .preset = "4", .bound = MX_POSITIVE,
     .doc = "For llama3: a pair that makes more turns is not slowed."},
    {MX_FIELD(rotary_attrs, original_max_position_embeddings, INT), .preset = "8192", .bound = MX_POSITIVE,
     .doc = "For llama3: the length of the original context."},
    {MX_FIELD(rotary_attrs, inverse, BOOL), .preset = "False", .doc = "Turns the other way."},
    {0},
};

static int rotary_inputs(const void *attrs) { return FACTORS + (((const rotary_attrs *)attrs)->scaling == BY_FACTORS); }

static mx_status check_scaling(const rotary_attrs *a) {
    if (a->factor != 1 && a->scaling != LINEAR && a->scaling != LLAMA3)
        return mx_fail(MX_ERR_ARGUMENT, "expected scaling = \"linear\" or \"llama3\" with a 'factor' of %s",
                       MX_NUMBER_TEXT(a->factor));
    if (a->scaling != LLAMA3 || a->low_freq_factor < a->high_freq_factor) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected a 'low_freq_factor' below the 'high_freq_factor' of %s, got %s",
                   MX_NUMBER_TEXT(a->high_freq_factor), MX_NUMBER_TEXT(a->low_freq_factor));
}

static mx_status rotary_shape(const mx_shapes *s) {
    const rotary_attrs *a = s->attrs;
    MX_TRY(check_scaling(a));
    MX_TRY(mx_expect_input(s, DATA, mx_shape_of_rank(3)));
    MX_TRY(mx_infer_same_shape_as_first(s));
    const int64_t *dims = s->in[DATA].dims;
    const mx_shape *positions = &s->in[POSITIONS];
    if (positions->rank == 2)
        MX_TRY(mx_expect_input(s, POSITIONS, MX_SHAPE(positions->dims[0] == 1 ? 1 : dims[0], dims[1])));
    else if (mx_shape_has_rank(positions))
        MX_TRY(mx_expect_input(s, POSITIONS, MX_SHAPE(dims[1])));
    if (dims[2] == MX_UNKNOWN) return MX_OK;
    const int64_t width = dims[2] / a->heads, turning = a->dims == MX_NONE ? width : a->dims;
    if (dims[2] % a->heads)
        return mx_fail(MX_ERR_SHAPE, "%" PRId64 " heads cannot share %" PRId64 " units evenly", a->heads, dims[2]);
    if (turning % 2 || turning > width)
        return mx_fail(MX_ERR_SHAPE, "expected an even 'dims' of at most a head's %" PRId64 " units, got %" PRId64,
                       width, turning);
    return a->scaling == BY_FACTORS ? mx_expect_input(s, FACTORS, MX_SHAPE(turning / 2)) : MX_OK;
}

static mx_rotary_scaling scaling_of(const rotary_attrs *a) {
    if (a->scaling != LLAMA3) return (mx_rotary_scaling){.slow = 1 / a->factor};
    const double band = a->high_freq_factor - a->low_freq_factor;
    return (mx_rotary_scaling){1 / a->factor, (double)a->original_max_position_embeddings / band,
                               -a->low_freq_factor / band};
}

static double radians_of(const rotary_attrs *a) { return a->inverse ? -MX_RADIANS_PER_TURN : MX_RADIANS_PER_TURN; }

static mx_rotary_arguments arguments_of(const mx_call *call) {
    const rotary_attrs *a = call->attrs;
    const mx_tensor *in = call->in;
    const int64_t *dims = in[DATA].shape.dims, width = dims[2] / a->heads;
    const int64_t pairs = (a->dims == MX_NONE ? width : a->dims) / 2;
    return (mx_rotary_arguments){.x = in[DATA].data,
                                 .positions = in[POSITIONS].data,
                                 .factors = a->scaling == BY_FACTORS ? in[FACTORS].data : NULL,
                                 .out = call->out[0].data,
                                 .rows = dims[0] * dims[1],
                                 .num_positions = mx_tensor_size(&in[POSITIONS]),
                                 .heads = a->heads,
                                 .width = width,
                                 .pairs = pairs,
                                 .stride = a->interleaved ? 2 : 1,
                                 .partner = a->interleaved ? 1 : pairs,
                                 .ratio = pow(a->base, -1 / (double)pairs),
                                 .radians = radians_of(a),
                                 .scaling = scaling_of(a)};
}

typedef struct job {
    const mx_call *call;
    mx_rotary_arguments a;
    double *frequencies; /* With zeros up to a whole vector, so that no sine is left to scalar code. */
    mx_rows rooms;       /* For each thread: a widened row, its cosines and its sines. */
    size_t bytes;
} job;

static job job_of(const mx_call *call, char *workspace) {
    job j = {call, .a = arguments_of(call)};
    const int64_t padded = mx_round_up(j.a.pairs, WIDEST_VECTOR);
    mx_carver carver = {.base = workspace};
    j.frequencies = mx_carve(&carver, padded, sizeof(double));
    j.rooms = mx_rows_carve(&carver, mx_num_threads(), mx_round_up(j.a.heads * j.a.width, WIDEST_VECTOR) + 2 * padded,
                            call->out[0].dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32);
    j.bytes = carver.used;
    return j;
}

static size_t rotary_workspace(const mx_call *call) { return job_of(call, NULL).bytes; }

#define MX_TEMPLATE "ops/attention/rotary_cpu.inc"
#include "ops/cpu/each_real.h"

static mx_status rotary_cpu(const mx_call *call) {
    const job j = job_of(call, call->workspace);
    const mx_rotary_arguments *a = &j.a;
    if (a->factors) mx_convert(j.frequencies, MX_FLOAT64, a->factors, call->in[FACTORS].dtype, a->pairs);
    double plain = 1 / MX_RADIANS_PER_TURN;
    for (int64_t i = 0; i < mx_round_up(a->pairs, WIDEST_VECTOR); i++) {
        j.frequencies[i] = i < a->pairs ? MX_ROTARY_SCALED(a->scaling, plain) / (a->factors ? j.frequencies[i] : 1) : 0;
        plain *= a->ratio;
    }
    mx_parallel_tasks(a->rows, a->heads * a->width + 16 * a->pairs, 1, MX_PICK_REAL(turn_rows, j.rooms.dtype), &j);
    return MX_OK;
}

static mx_status rotary_gpu(const mx_call *call) {
    const mx_rotary_arguments a = arguments_of(call);
    const mx_tensor *in = call->in;
    return MX_LAUNCH(call, mx_gpu_grid(a.rows * (a.width - a.pairs)), a, mx_cu_attention_rotary, "turn",
                     .types = {in[DATA].dtype, in[POSITIONS].dtype, a.factors ? in[FACTORS].dtype : MX_FLOAT32});
}

/* A rotation's transpose is its inverse. */
static void rotary_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    rotary_attrs back;
    memcpy(&back, g->attrs, sizeof back);
    back.inverse = !back.inverse;
    dx[DATA] = mx_b_apply_after(builder, g->op, &back, g->dy[0], g->in + POSITIONS, g->num_in - POSITIONS);
}

/* In a shape that broadcasts to `firsts`, which is (batch, time, heads, pairs). */
static mx_value angles_of(mx_builder *builder, const mx_decomposition *d, mx_value firsts) {
    const rotary_attrs *a = d->attrs;
    const mx_rotary_scaling s = scaling_of(a);
    const mx_value pairs = mx_b_steps(builder, firsts, 3, MX_FLOAT64);
    const mx_value logs = TIMES(DIV(pairs, mx_b_count(builder, pairs)), -log(a->base));
    const mx_value plain = TIMES(OF(exp, logs), 1 / MX_RADIANS_PER_TURN);
    const mx_value ramp = WITH(minimum_scalar, WITH(maximum_scalar, PLUS(TIMES(plain, s.slope), s.offset), 0), 1);
    const mx_value frequencies = a->scaling == BY_FACTORS ? DIV(plain, CAST(d->in[FACTORS], MX_FLOAT64))
                                                          : MUL(plain, PLUS(TIMES(ramp, 1 - s.slow), s.slow));
    const mx_value turns = MUL(WITH_AXIS(WITH_AXIS(CAST(d->in[POSITIONS], MX_FLOAT64), -1), -1), frequencies);
    const mx_value angles = OF(block_grad, TIMES(SUB(turns, OF(floor, PLUS(turns, 0.5))), radians_of(a)));
    return d->dtypes[DATA] == MX_FLOAT64 ? angles : CAST(angles, MX_FLOAT32);
}

static void decompose_rotary(mx_builder *builder, const mx_decomposition *d, mx_value *out) {
    const rotary_attrs *a = d->attrs;
    const mx_dtype dtype = d->dtypes[DATA];
    const bool widens = dtype == MX_FLOAT16 || dtype == MX_BFLOAT16;
    const mx_value x = RESHAPED(widens ? CAST(d->in[DATA], MX_FLOAT32) : d->in[DATA], KEEP, KEEP, SPLIT, a->heads, -1);
    const mx_value turning = a->dims == MX_NONE ? x : SLICED(x, 3, 0, a->dims);
    const mx_value paired =
        RESHAPED(turning, KEEP, KEEP, KEEP, SPLIT, a->interleaved ? -1 : 2, a->interleaved ? 2 : -1);
    const int64_t axis = a->interleaved ? 4 : 3;
    const mx_value firsts = MX_APPLY(builder, split, (&(mx_split_attrs){2, axis, .squeeze_axis = true}), paired);
    const mx_value seconds = mx_b_output(firsts, 1), angles = angles_of(builder, d, firsts);
    const mx_value cosines = OF(cos, angles), sines = OF(sin, angles);
    const mx_value new_firsts = SUB(MUL(firsts, cosines), MUL(seconds, sines));
    const mx_value new_seconds = ADD(MUL(seconds, cosines), MUL(firsts, sines));
    mx_value y =
        MX_APPLY(builder, concat, &(mx_concat_attrs){axis}, WITH_AXIS(new_firsts, axis), WITH_AXIS(new_seconds, axis));
    y = RESHAPED(y, KEEP, KEEP, KEEP, JOIN);
    /* The units that do not turn may be none, and MXNet has no empty slice. So all are joined on, and cut off again. */
    if (a->dims != MX_NONE) {
        const mx_value doubled = MX_APPLY(builder, concat, &(mx_concat_attrs){3}, x, x);
        y = MX_APPLY(builder, concat, &(mx_concat_attrs){3}, y, SLICED(doubled, 3, a->dims, MX_NONE));
        y = MX_APPLY(builder, slice_like, NULL, y, x);
    }
    y = RESHAPED(y, KEEP, KEEP, JOIN);
    out[0] = widens ? CAST(y, dtype) : y;
}

/* The members' samples are joined. Unless they all have the same positions, each sample is given a row of those. */
static void rotary_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    if (v->num_in > FACTORS && v->is_batched[FACTORS]) return;
    const int64_t samples = v->shapes[DATA].dims[0], time = v->shapes[DATA].dims[1];
    const int64_t rows = v->shapes[POSITIONS].rank == 2 ? v->shapes[POSITIONS].dims[0] : 1;
    mx_value inputs[] = {mx_b_input(b, v, DATA, mx_folded(v, &v->shapes[DATA])), v->in[POSITIONS], {0}};
    if (v->num_in > FACTORS) inputs[FACTORS] = v->in[FACTORS];
    if (v->is_batched[POSITIONS] || rows != 1) {
        mx_value each = mx_b_input(b, v, POSITIONS, MX_SHAPE(v->size, rows, time));
        if (rows != samples)
            each = MX_APPLY(b, expand_like, NULL, each, mx_b_like(b, each, MX_SHAPE(v->size, samples, time)));
        inputs[POSITIONS] = mx_b_shaped(b, each, MX_SHAPE(v->size * samples, time));
    }
    mx_b_call(b, v, v->attrs, inputs, out);
}

MX_OP(rotary) = {
    .name = "_contrib_rotary",
    .family = "attention",
    .doc = "Turns the pairs of units in each head of (batch, time, units) data by its positions, which are (time) or "
           "(batch, time). Only the data has a gradient.",
    .extension = true,
    MX_SCHEMA(rotary_attrs, rotary_schema),
    .inputs = {"data", "positions", "factors"},
    .num_inputs = rotary_inputs,
    .in_place = MX_AT(DATA),
    .raw_inputs = MX_AT(POSITIONS) | MX_AT(FACTORS),
    .infer_shape = rotary_shape,
    .infer_dtype = mx_infer_same_float,
    .dtypes = MX_FLOATS,
    .workspace = rotary_workspace,
    .cpu = rotary_cpu,
    .gpu = rotary_gpu,
    .decompose = decompose_rotary,
    .grad = rotary_grad,
    .batch = rotary_batch,
};
