/* NumPy's draws from a list of outcomes: which ones come up, and how often each does. */
#include <math.h>
#include <stdlib.h>

#include "ndarray/base/number.h"
#include "ops/core/axes.h"
#include "ops/random/draw.h"
#include "ops/random/variate.h"

typedef struct choice_attrs {
    int64_t a;
    mx_ints size;
    bool replace, weighted;
} choice_attrs;

static const mx_attr choice_schema[] = {
    {MX_FIELD(choice_attrs, a, INT), .preset = "None",
     .doc = "The number of outcomes. None makes it the length of the first input."},
    {MX_FIELD(choice_attrs, size, INTS), .preset = "None", .doc = "The shape; by default a single draw."},
    {MX_IGNORED(ctx)},
    {MX_FIELD(choice_attrs, replace, BOOL), .preset = "True", .doc = "An outcome may come up again."},
    {MX_FIELD(choice_attrs, weighted, BOOL), .preset = "False", .doc = "The last input holds the chances."},
    {0},
};

static int choice_inputs(const void *attrs) {
    const choice_attrs *a = attrs;
    return (a->a == MX_NONE) + a->weighted;
}

static mx_status choice_shape(const mx_shapes *s) {
    const choice_attrs *a = s->attrs;
    mx_shape size;
    MX_TRY(mx_shape_make(a->size.at, a->size.count, &size));
    MX_TRY(mx_expect_output(s, 0, size));
    if (a->a == MX_NONE) MX_TRY(mx_expect_rank_from(s, 0, 1));
    if (a->a == MX_NONE && !mx_shape_is_known(&s->in[0])) return MX_OK;
    const int64_t outcomes = a->a == MX_NONE ? s->in[0].dims[0] : a->a, draws = mx_shape_size(&size);
    const int64_t least = a->replace ? draws > 0 : draws;
    if (outcomes < least)
        return mx_fail(MX_ERR_ARGUMENT, "expected %" PRId64 " or more outcomes to draw from%s, got %" PRId64, least,
                       a->replace ? "" : " without replacement", outcomes);
    return a->weighted ? mx_expect_input(s, s->num_in - 1, MX_SHAPE(outcomes)) : MX_OK;
}

static mx_status infer_int64(const mx_types *t) { return mx_expect_output_dtype(t, 0, MX_INT64); }

typedef struct outcome {
    double key;
    int64_t index;
} outcome;

static int64_t num_outcomes(const mx_call *call) {
    const choice_attrs *a = call->attrs;
    return a->a == MX_NONE ? call->in[0].shape.dims[0] : a->a;
}

/* A slot in a hash table of the places whose outcome a shuffle has changed. An empty one has a place of -1. */
typedef struct moved {
    int64_t place, index;
} moved;

/* A draw fills at most one slot. With as many slots as places, each place has its own. */
static int64_t num_slots(const mx_call *call) {
    const int64_t count = num_outcomes(call), draws = mx_tensor_size(&call->out[0]);
    return draws < count / 2 ? 2 * draws : count;
}

static size_t choice_workspace(const mx_call *call) {
    const choice_attrs *a = call->attrs;
    mx_carver carver = {0};
    if (a->weighted)
        mx_carve(&carver, num_outcomes(call), sizeof(outcome));
    else if (!a->replace)
        mx_carve(&carver, num_slots(call), sizeof(moved));
    return carver.used;
}

/* They may have been rounded to 16 bits. */
#define CHANCES_SLACK 4e-3

static mx_status sum_chances(const double *chances, int64_t count, double *total) {
    *total = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!(chances[i] >= 0))
            return mx_fail(MX_ERR_ARGUMENT, "expected chances of 0 or more, got %s", MX_NUMBER_TEXT(chances[i]));
        *total += chances[i];
    }
    return MX_OK;
}

static mx_source source_for(const mx_call *call, int64_t element) {
    return (mx_source){.draw = call->draw, .element = (uint64_t)element};
}

/* With weights, a key is the sum of the chances up to that outcome, and a draw finds the first above a uniform one. */
static void choose_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const outcome *outcomes = (const outcome *)call->workspace;
    const int64_t count = num_outcomes(call);
    for (int64_t i = begin, *out = call->out[0].data; i < end; i++) {
        if (!((const choice_attrs *)call->attrs)->weighted) {
            out[i] = (int64_t)mx_random_below(call->draw, i, (uint64_t)count);
            continue;
        }
        mx_source source = source_for(call, i);
        const double u = mx_draw_unit(&source);
        out[i] = 0;
        for (int64_t last = count - 1; out[i] < last;) {
            const int64_t middle = (out[i] + last) / 2;
            if (outcomes[middle].key > u)
                last = middle;
            else
                out[i] = middle + 1;
        }
    }
}

static int by_key(const void *left, const void *right) {
    const outcome *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : (a->index > b->index) - (a->index < b->index);
}

/* Each outcome waits an exponential time at the rate of its chance, and they are taken in order of arrival. */
static mx_status choose_distinct_by_weight(const mx_call *call, const double *chances, outcome *outcomes) {
    const int64_t draws = mx_tensor_size(&call->out[0]);
    int64_t possible = 0;
    for (int64_t i = 0; i < num_outcomes(call); i++) {
        mx_source source = source_for(call, i);
        if (chances[i] > 0)
            outcomes[possible++] = (outcome){log(-log(mx_draw_open_unit(&source))) - log(chances[i]), i};
    }
    if (possible < draws)
        return mx_fail(MX_ERR_ARGUMENT, "expected %" PRId64 " or more chances above 0, got %" PRId64, draws, possible);
    qsort(outcomes, (size_t)possible, sizeof *outcomes, by_key);
    for (int64_t i = 0; i < draws; i++) ((int64_t *)call->out[0].data)[i] = outcomes[i].index;
    return MX_OK;
}

/* The slot that holds this place, or else the empty one where it belongs. */
static moved *slot_for(moved *slots, int64_t size, int64_t place) {
    int64_t at = place % size;
    while (slots[at].place >= 0 && slots[at].place != place) at = (at + 1) % size;
    return &slots[at];
}

/* The first steps of Fisher and Yates's shuffle. Only what has moved is stored, so a few draws from many are cheap. */
static void choose_distinct(const mx_call *call) {
    const int64_t count = num_outcomes(call), size = num_slots(call);
    moved *slots = (moved *)call->workspace;
    if (size == 0) return;
    for (int64_t i = 0; i < size; i++) slots[i] = (moved){-1, 0};
    for (int64_t i = 0; i < mx_tensor_size(&call->out[0]); i++) {
        const int64_t place = i + (int64_t)mx_random_below(call->draw, i, (uint64_t)(count - i));
        moved *taken = slot_for(slots, size, place);
        const moved *first = slot_for(slots, size, i);
        ((int64_t *)call->out[0].data)[i] = taken->place < 0 ? place : taken->index;
        *taken = (moved){place, first->place < 0 ? i : first->index};
    }
}

static mx_status choice_cpu(const mx_call *call) {
    const choice_attrs *a = call->attrs;
    outcome *outcomes = (outcome *)call->workspace;
    if (a->weighted) {
        const double *chances = call->in[call->num_in - 1].data;
        double total, so_far = 0;
        MX_TRY(sum_chances(chances, num_outcomes(call), &total));
        if (!(fabs(total - 1) <= CHANCES_SLACK))
            return mx_fail(MX_ERR_ARGUMENT, "expected chances that sum to 1, got a sum of %.7g", total);
        if (!a->replace) return choose_distinct_by_weight(call, chances, outcomes);
        for (int64_t i = 0; i < num_outcomes(call); i++) outcomes[i].key = (so_far += chances[i]) / total;
    }
    if (a->replace)
        mx_parallel_ranges(mx_tensor_size(&call->out[0]), MX_VARIATE_COST, 1, choose_range, call);
    else
        choose_distinct(call);
    return MX_OK;
}

#define PICKS                                                                                                  \
    .family = "random", .flags = MX_OP_RANDOM, .infer_dtype = infer_int64, .dtypes = MX_DTYPE_BIT(MX_FLOAT64), \
    .index_outputs = MX_AT(0), .grad = mx_zero_grad

MX_OP(np_choice) = {
    .name = "_npi_choice",
    .doc = "Positions drawn from a list of outcomes, evenly or with given chances.",
    MX_SCHEMA(choice_attrs, choice_schema),
    .inputs = {"input1", "input2"},
    .num_inputs = choice_inputs,
    .infer_shape = choice_shape,
    .workspace = choice_workspace,
    .cpu = choice_cpu,
    PICKS,
};

typedef struct multinomial_attrs {
    int64_t n;
    mx_reals pvals;
    mx_ints size;
} multinomial_attrs;

static const mx_attr multinomial_schema[] = {
    {MX_FIELD(multinomial_attrs, n, INT), .bound = MX_NON_NEGATIVE, .doc = "The number of trials."},
    {MX_FIELD(multinomial_attrs, pvals, REALS), .preset = "None",
     .doc = "The chances, of which the last is what the others leave. None makes them an input."},
    {MX_FIELD(multinomial_attrs, size, INTS), .preset = "None", .doc = "The shape of the experiments; by default one."},
    {0},
};

static int multinomial_inputs(const void *attrs) { return ((const multinomial_attrs *)attrs)->pvals.count == 0; }

static mx_status multinomial_shape(const mx_shapes *s) {
    const multinomial_attrs *a = s->attrs;
    mx_shape shape;
    if (s->num_in) MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(1)));
    MX_TRY(mx_shape_make(a->size.at, a->size.count, &shape));
    MX_TRY(mx_shape_insert(&shape, shape.rank, s->num_in ? s->in[0].dims[0] : a->pvals.count));
    return mx_expect_output(s, 0, shape);
}

static const double *chances_of(const mx_call *call) {
    return call->num_in ? call->in[0].data : ((const multinomial_attrs *)call->attrs)->pvals.at;
}

/* Each count is binomial, among the trials and the chance that the outcomes before it have left. */
static void count_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const double *chances = chances_of(call);
    const int64_t last = mx_shape_split(&call->out[0].shape, -1).length - 1;
    for (int64_t row = begin; row < end; row++) {
        mx_source source = source_for(call, row);
        int64_t *counts = (int64_t *)call->out[0].data + row * (last + 1);
        counts[last] = ((const multinomial_attrs *)call->attrs)->n;
        double left = 1;
        for (int64_t i = 0; i < last; i++) {
            counts[i] =
                (int64_t)mx_draw_binomial(&source, (double)counts[last], chances[i] < left ? chances[i] / left : 1);
            counts[last] -= counts[i];
            left -= chances[i];
        }
    }
}

static mx_status multinomial_cpu(const mx_call *call) {
    const mx_axis_split split = mx_shape_split(&call->out[0].shape, -1);
    double total;
    MX_TRY(sum_chances(chances_of(call), split.length, &total));
    if (!(total - chances_of(call)[split.length - 1] <= 1 + CHANCES_SLACK))
        return mx_fail(MX_ERR_ARGUMENT, "expected chances that sum to 1, got a sum of %.7g", total);
    mx_parallel_ranges(split.outer, split.length * MX_VARIATE_COST, 1, count_range, call);
    return MX_OK;
}

MX_OP(np_multinomial) = {
    .name = "_npi_multinomial",
    .doc = "How often each outcome comes up in n trials.",
    MX_SCHEMA(multinomial_attrs, multinomial_schema),
    .inputs = {"a"},
    .num_inputs = multinomial_inputs,
    .infer_shape = multinomial_shape,
    .cpu = multinomial_cpu,
    PICKS,
};
