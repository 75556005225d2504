#include "ops/elementwise/checked.h"

#include <float.h>
#include <math.h>

#include "ops/core/batching.h"
#include "ops/elementwise/elementwise.h"

extern const char mx_cu_elementwise_checked[];

/* Unlike floor, this needs no call at the baseline. NaN is not whole. */
static bool is_whole(double x) { return fabs(x) < 0x1p52 ? x == (double)(int64_t)x : x == x; }

bool mx_find_out_of_bounds(const mx_tensor *values, mx_bounds bounds, double *found) {
    enum { CHUNK = 512 };
    for (int64_t first = 0, size = mx_tensor_size(values); first < size; first += CHUNK) {
        const int64_t count = mx_min(CHUNK, size - first);
        double chunk[CHUNK];
        mx_convert(chunk, MX_FLOAT64, (const char *)values->data + first * mx_dtype_size(values->dtype), values->dtype,
                   count);
        for (int64_t i = 0; i < count; i++) {
            const double x = chunk[i];
            if (!(x < bounds.least || x > bounds.most || (bounds.is_whole && !is_whole(x)))) continue;
            *found = x;
            return true;
        }
    }
    return false;
}

mx_status mx_gpu_check_bounds(const mx_call *call, const mx_tensor *values, mx_bounds bounds, const char *message) {
    const mx_bounds_arguments a = {
        values->data, mx_tensor_size(values), bounds, {mx_gpu_properties_of(call)->fault, message}};
    return MX_LAUNCH(call, mx_gpu_grid(a.count), a, mx_cu_elementwise_checked, "check_bounds",
                     .types = {values->dtype});
}

typedef struct checked_attrs {
    int expect;
} checked_attrs;

static const mx_attr checked_schema[] = {
    {MX_FIELD(checked_attrs, expect, CHOICE),
     MX_CHOICES("probabilities", "signs", "indices", "lengths", "mask", "counts", "quantiles", "found", "steps",
                "positives", "spans", "true"),
     .doc = "What the values are: labels from 0 to 1, or from -1 to 1; whole indices or lengths; only 0 and 1; whole "
            "and not negative; from 0 to 1; positions, with NaN for none; the steps between sorted edges; above 0; "
            "the counts of whole numbers between two bounds; or all 1."},
    {0},
};

/* A resized or rescaled image, as the label of an autoencoder, can overshoot by its rounding errors. */
#define SLACK 1e-5

static const struct expectation {
    mx_bounds bounds;
    const char *message;
} expectations[] = {
    {{-SLACK, 1 + SLACK, false}, "expected labels from 0 to 1"},
    {{-1, 1, false}, "expected labels from -1 to 1"},
    {{-INFINITY, INFINITY, true}, "expected indices that are whole numbers"},
    {{-INFINITY, INFINITY, true}, "expected lengths that are whole numbers"},
    {{0, 1, true}, "positions go to take: an array in brackets is a mask, of 0 and 1"},
    {{0, INFINITY, true}, "expected integers of 0 or more"},
    {{0, 1, false}, "expected quantiles from 0 to 1"},
    {{0, INFINITY, true}, "expected a number in each slice"},
    {{0, INFINITY, false}, "expected edges that only rise or only fall, by steps of 0 or more"},
    {{DBL_MIN, INFINITY, false}, "expected parameters above 0"},
    {{1, INFINITY, true}, "expected 1 or more integers from low up to high"},
    {{1, 1, true}, "a constraint of the graph does not hold: expected 1 for true"},
};

static const struct expectation *expectation_of(const mx_call *call) {
    return &expectations[((const checked_attrs *)call->attrs)->expect];
}

static mx_status checked_cpu(const mx_call *call) {
    const struct expectation *e = expectation_of(call);
    double found;
    if (mx_find_out_of_bounds(&call->in[0], e->bounds, &found))
        return mx_fail(MX_ERR_ARGUMENT, "%s, got %.9g", e->message, found);
    return mx_copy_kernel(call);
}

static mx_status checked_gpu(const mx_call *call) {
    const struct expectation *e = expectation_of(call);
    MX_TRY(mx_gpu_check_bounds(call, &call->in[0], e->bounds, e->message));
    return mx_copy_kernel(call);
}

static void checked_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = g->dy[0]; }

/* MXNet has no such operator, so its files leave the check out. */
static void leave_out(mx_builder *builder, const mx_decomposition *d, mx_value *out) { out[0] = d->in[0]; }

MX_OP(checked) = {
    .name = "_contrib_checked",
    .family = "elementwise",
    .doc = "A copy, or an error if a value is not as expected.",
    .extension = true,
    MX_SCHEMA(checked_attrs, checked_schema),
    .inputs = {"data"},
    MX_ELEMENTWISE,
    .dtypes = MX_ALL_DTYPES,
    .cpu = checked_cpu,
    .gpu = checked_gpu,
    .batch = mx_batch_rows,
    .decompose = leave_out,
    .grad = checked_grad,
};
