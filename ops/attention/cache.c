/* A key-value cache. Its lengths are data and it is written in place, so that one plan serves every step of generation.
 */
#include <math.h>

#include "ops/cpu/rows.h"
#include "ops/gpu/kernel.h"

/* After the headers that declare what it uses. */
#include "ops/attention/cache_shared.h"

extern const char mx_cu_attention_cache[];

enum { STEPS, LENGTHS, CACHE };

static mx_status append_shape(const mx_shapes *s) {
    const int64_t *steps = s->in[STEPS].dims, *cache = s->in[CACHE].dims;
    MX_TRY(mx_expect_input(s, STEPS, mx_shape_of_rank(3)));
    MX_TRY(mx_expect_input(s, CACHE, MX_SHAPE(steps[0], MX_UNKNOWN, steps[2])));
    MX_TRY(mx_expect_input(s, LENGTHS, MX_SHAPE(cache[0])));
    MX_TRY(mx_expect_input(s, STEPS, MX_SHAPE(s->in[LENGTHS].dims[0], MX_UNKNOWN, cache[2])));
    if (cache[1] != MX_UNKNOWN && steps[1] > cache[1])
        return mx_fail(MX_ERR_SHAPE, "expected at most the cache's %" PRId64 " steps, got %" PRId64, cache[1],
                       steps[1]);
    return mx_expect_output(s, 0, s->in[LENGTHS]);
}

static mx_status append_dtype(const mx_types *t) {
    if (!mx_dtype_is_float(t->in[STEPS]) || !mx_dtype_is_float(t->in[CACHE])) {
        MX_TRY(mx_expect_input_dtype(t, CACHE, t->in[STEPS]));
        MX_TRY(mx_expect_input_dtype(t, STEPS, t->in[CACHE]));
    }
    return mx_expect_output_dtype(t, 0, MX_INT64);
}

static mx_cache_arguments arguments_of(const mx_call *call) {
    const mx_tensor *in = call->in;
    const int64_t *dims = in[CACHE].shape.dims;
    return (mx_cache_arguments){in[CACHE].data,
                                in[STEPS].data,
                                in[LENGTHS].data,
                                call->out[0].data,
                                dims[0],
                                dims[1],
                                .count = in[STEPS].shape.dims[1],
                                .width = dims[2]};
}

static double length_of(const mx_call *call, int64_t sample) {
    double length;
    mx_convert(&length, MX_FLOAT64, mx_element(&call->in[LENGTHS], sample), call->in[LENGTHS].dtype, 1);
    return length;
}

static mx_status append_cpu(const mx_call *call) {
    const mx_cache_arguments a = arguments_of(call);
    for (int64_t i = 0; i < a.batch; i++) {
        const double length = length_of(call, i);
        if (length != floor(length)) return mx_fail(MX_ERR_ARGUMENT, "expected whole lengths, got %.9g", length);
        if (length < 0 || length > (double)(a.room - a.count))
            return mx_fail(MX_ERR_ARGUMENT, "a cache of %" PRId64 " steps has no room for %" PRId64 " after %.0f",
                           a.room, a.count, length);
    }
    const mx_tensor *cache = &call->in[CACHE], *steps = &call->in[STEPS];
    for (int64_t i = 0; i < a.batch; i++) {
        const int64_t length = (int64_t)length_of(call, i);
        mx_convert(mx_element(cache, (i * a.room + length) * a.width), cache->dtype,
                   mx_element(steps, i * a.count * a.width), steps->dtype, a.count * a.width);
        a.new_lengths[i] = length + a.count;
    }
    return MX_OK;
}

static mx_status append_gpu(const mx_call *call) {
    mx_cache_arguments a = arguments_of(call);
    a.reporter = mx_gpu_reporter_of(call);
    return MX_LAUNCH(call, mx_gpu_grid(a.batch * (a.count * a.width + 1)), a, mx_cu_attention_cache, "append",
                     .types = {call->in[CACHE].dtype, call->in[LENGTHS].dtype, call->in[STEPS].dtype});
}

MX_OP(cache_append) = {
    .name = "_contrib_cache_append",
    .family = "attention",
    .doc = "Writes (batch, time, units) steps into a longer cache, in place, after the number that each sample has "
           "there. Gives the new lengths, which attention takes with masking = \"length\". Floats are converted to the "
           "cache's dtype.",
    .autocast = MX_AUTOCAST_WIDEST,
    .extension = true,
    .inputs = {"data", "lengths", "cache"},
    .mutates = MX_AT(CACHE),
    .raw_inputs = MX_AT(LENGTHS),
    .index_outputs = MX_AT(0),
    .infer_shape = append_shape,
    .infer_dtype = append_dtype,
    .dtypes = MX_ALL_DTYPES,
    .cpu = append_cpu,
    .gpu = append_gpu,
};
