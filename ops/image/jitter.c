/* The operators that change colours. Each makes a list of changes, which it keeps as a hidden output for the gradient.
 */
#include <math.h>

#include "ops/image/color.h"
#include "ops/image/image.h"

enum { IMAGE, CHANGES };
enum { MOST_CHANGES = 4, NUMBERS_PER_CHANGE = sizeof(mx_color_change) / sizeof(double) };

typedef struct range_attrs {
    double min_factor, max_factor;
} range_attrs;

typedef struct jitter_attrs {
    double brightness, contrast, saturation, hue;
} jitter_attrs;

static const mx_attr range_schema[] = {
    {MX_FIELD(range_attrs, min_factor, REAL), .doc = "The factor is drawn uniformly from this."},
    {MX_FIELD(range_attrs, max_factor, REAL), .doc = "Up to this."},
    {0},
};

static const mx_attr jitter_schema[] = {
    {MX_FIELD(jitter_attrs, brightness, REAL), .doc = "If positive, how far from 1 the factor for brightness may be."},
    {MX_FIELD(jitter_attrs, contrast, REAL), .doc = "The same for contrast."},
    {MX_FIELD(jitter_attrs, saturation, REAL), .doc = "The same for saturation."},
    {MX_FIELD(jitter_attrs, hue, REAL), .doc = "If positive, how far the hue may turn, as a fraction of the circle."},
    {0},
};

static const mx_attr lighting_schema[] = {
    {.name = "alpha", .kind = MX_ATTR_REALS, .doc = "The amount of each of the three components."},
    {0},
};

static const mx_attr random_lighting_schema[] = {
    {.name = "alpha_std",
     .kind = MX_ATTR_REAL,
     .preset = "0.05",
     .bound = MX_NON_NEGATIVE,
     .doc = "The standard deviation of each component's amount."},
    {0},
};

static mx_status color_shape(const mx_shapes *s) {
    if (s->op->schema == lighting_schema && ((const mx_reals *)s->attrs)->count != 3)
        return mx_fail(MX_ERR_ARGUMENT, "expected 3 items in 'alpha', got %" PRId64,
                       ((const mx_reals *)s->attrs)->count);
    MX_TRY(mx_infer_same_shape_as_first(s));
    if (mx_shape_has_rank(s->in) &&
        (s->in->rank != 3 || (s->in->dims[2] != MX_UNKNOWN && s->in->dims[2] != 1 && s->in->dims[2] != 3)))
        return mx_fail(MX_ERR_SHAPE, "expected an image of shape (height, width, 1 or 3), got %s",
                       MX_SHAPE_TEXT(s->in));
    return (s->num_out > CHANGES ? mx_expect_output : mx_expect_input)(s, CHANGES,
                                                                       MX_SHAPE(MOST_CHANGES, NUMBERS_PER_CHANGE));
}

static mx_status color_dtype(const mx_types *t) {
    MX_TRY((t->num_out > CHANGES ? mx_expect_output_dtype : mx_expect_input_dtype)(t, CHANGES, MX_FLOAT64));
    return mx_infer_same_dtype(t);
}

static double uniform(const mx_call *call, int position, double low, double high) {
    const philox4x32_ctr_t bits = mx_random_block(call->draw, (uint64_t)position);
    return low + (high - low) * mx_random_unit_double(bits.v[0], bits.v[1]);
}

/* Amounts are float32, so that bytes round as they do in MXNet. */
static mx_color_change change_by(mx_color_kind kind, double amount) { return (mx_color_change){kind, {(float)amount}}; }

static void apply_changes(const mx_color_change *changes, int count, const mx_tensor *to, const mx_tensor *from) {
    for (int i = 0; i < count; i++) mx_color_apply(&changes[i], to, i ? to : from);
}

static mx_status finish(const mx_call *call, const mx_color_change *changes, int count) {
    mx_color_change *kept = call->out[CHANGES].data;
    for (int i = 0; i < MOST_CHANGES; i++) kept[i] = i < count ? changes[i] : change_by(MX_COLOR_NONE, 0);
    if (mx_tensor_size(call->in)) apply_changes(changes, count, call->out, call->in);
    return MX_OK;
}

static mx_status range_cpu(const mx_call *call) {
    const range_attrs *a = call->attrs;
    const double factor = uniform(call, 0, a->min_factor, a->max_factor);
    const mx_color_change change = change_by(*(const mx_color_kind *)call->op->variant, factor);
    return finish(call, &change, 1);
}

static mx_status jitter_cpu(const mx_call *call) {
    const jitter_attrs *a = call->attrs;
    const double reaches[MOST_CHANGES] = {a->brightness, a->contrast, a->saturation, a->hue};
    mx_color_change changes[MOST_CHANGES] = {0};
    for (int i = 0; i < MOST_CHANGES; i++) { /* Each takes a random place among those before it. */
        const mx_color_kind kind = (mx_color_kind)(MX_COLOR_BRIGHTNESS + i);
        const int place = (int)uniform(call, MOST_CHANGES + i, 0, i + 1);
        changes[i] = changes[place];
        changes[place] = change_by(reaches[i] > 0 ? kind : MX_COLOR_NONE,
                                   (kind != MX_COLOR_HUE) + uniform(call, i, -reaches[i], reaches[i]));
    }
    return finish(call, changes, MOST_CHANGES);
}

/* The principal components of ImageNet's pixels, on a scale of 255, as AlexNet used them. */
static mx_status light(const mx_call *call, const double *alpha) {
    static const double sizes[3] = {55.46, 4.794, 1.148};
    static const double components[3][3] = {
        {-0.5675, -0.5808, -0.5836}, {0.7192, -0.0045, -0.6948}, {0.4009, -0.8140, 0.4203}};
    mx_color_change change = change_by(MX_COLOR_OFFSET, 0);
    for (int k = 0; k < 3; k++)
        for (int c = 0; c < 3; c++) change.amounts[c] += alpha[k] * sizes[k] * components[k][c];
    return finish(call, &change, 1);
}

static mx_status lighting_cpu(const mx_call *call) { return light(call, ((const mx_reals *)call->attrs)->at); }

static mx_status random_lighting_cpu(const mx_call *call) {
    double alpha[3];
    for (int k = 0; k < 3; k++) /* Box and Muller's method. */
        alpha[k] = *(const double *)call->attrs * sqrt(-2 * log(uniform(call, k, 1, 0))) *
                   cos(uniform(call, 3 + k, 0, 2 * M_PI));
    return light(call, alpha);
}

/* The gradient takes (dy, changes), and the image too if a change may be a hue. */
enum { INPUT = CHANGES + 1 };

static mx_status backward_shape(const mx_shapes *s) {
    MX_TRY(color_shape(s));
    return s->num_in > INPUT ? mx_expect_input(s, INPUT, s->in[IMAGE]) : MX_OK;
}

static size_t backward_workspace(const mx_call *call) { return call->num_in > INPUT ? mx_tensor_bytes(call->in) : 0; }

static mx_status backward_cpu(const mx_call *call) {
    const mx_color_change *changes = call->in[CHANGES].data;
    mx_tensor input = call->in[call->num_in > INPUT ? INPUT : IMAGE];
    for (int i = 1; i < MOST_CHANGES && call->num_in > INPUT; i++) {
        if (changes[i].kind != MX_COLOR_HUE) continue;
        input.data = call->workspace;
        apply_changes(changes, i, &input, &call->in[INPUT]);
    }
    mx_tensor_assign(call->out, call->in);
    for (int i = MOST_CHANGES - 1; i >= 0; i--) mx_color_apply_back(&changes[i], call->out, &input);
    return MX_OK;
}

#define GRADIENT                                                                                             \
    .family = "image", .flags = MX_OP_INTERNAL, .raw_inputs = MX_AT(CHANGES), .infer_shape = backward_shape, \
    .infer_dtype = color_dtype, .workspace = backward_workspace, .cpu = backward_cpu

MX_OP(backward_image_color) = {
    .name = "_backward_image_color",
    .doc = "The gradient of changes to brightness, contrast and saturation.",
    .inputs = {"ograd", "changes"},
    GRADIENT,
};

MX_OP(backward_image_hue) = {
    .name = "_backward_image_hue",
    .doc = "The gradient of changes to colours, of which one may turn the hue.",
    .inputs = {"ograd", "changes", "data"},
    GRADIENT,
};

static void linear_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_image_color, NULL, g->dy[IMAGE], g->out[CHANGES]);
}

static void hue_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, backward_image_hue, NULL, g->dy[IMAGE], g->out[CHANGES], g->in[0]);
}

static void offset_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = g->dy[IMAGE]; }

#define COLORS(id)                                                                                       \
    MX_IMAGE_OP(id), .outputs = {"output", "changes"}, .num_visible = mx_just_one, .in_place = MX_AT(0), \
                     .raw_outputs = MX_AT(CHANGES), .dtypes = MX_REALS | MX_DTYPE_BIT(MX_UINT8),         \
                     .infer_shape = color_shape, .infer_dtype = color_dtype

#define BY_FACTOR(id, kind)                                                                    \
    COLORS(id), .flags = MX_OP_RANDOM, MX_SCHEMA(range_attrs, range_schema), .cpu = range_cpu, \
                .variant = (&(const mx_color_kind){kind})

MX_OP(image_random_brightness) = {
    BY_FACTOR(random_brightness, MX_COLOR_BRIGHTNESS),
    .doc = "Scales an image of shape (height, width, 1 or 3) by a random factor. Bytes saturate.",
    .grad = linear_grad,
};

MX_OP(image_random_contrast) = {
    BY_FACTOR(random_contrast, MX_COLOR_CONTRAST),
    .doc = "Scales an image's distance from its mean grey by a random factor.",
    .grad = linear_grad,
};

MX_OP(image_random_saturation) = {
    BY_FACTOR(random_saturation, MX_COLOR_SATURATION),
    .doc = "Scales each pixel's distance from its grey by a random factor. MXNet takes that grey from blue alone.",
    .grad = linear_grad,
};

MX_OP(image_random_hue) = {
    BY_FACTOR(random_hue, MX_COLOR_HUE),
    .doc = "Turns an image's hue by a random fraction of the circle.",
    .grad = hue_grad,
};

MX_OP(image_random_color_jitter) = {
    COLORS(random_color_jitter),
    .doc = "Changes an image's brightness, contrast, saturation and hue, by random amounts and in a random order.",
    .flags = MX_OP_RANDOM,
    MX_SCHEMA(jitter_attrs, jitter_schema),
    .cpu = jitter_cpu,
    .grad = hue_grad,
};

MX_OP(image_adjust_lighting) = {
    COLORS(adjust_lighting),
    .doc = "Adds multiples of the principal components of ImageNet's colours to an image on a scale of 255.",
    MX_SCHEMA(mx_reals, lighting_schema),
    .cpu = lighting_cpu,
    .grad = offset_grad,
};

MX_OP(image_random_lighting) = {
    COLORS(random_lighting),
    .doc = "Adjusts an image's lighting by amounts that are drawn from a normal distribution.",
    .flags = MX_OP_RANDOM,
    MX_SCHEMA(double, random_lighting_schema),
    .cpu = random_lighting_cpu,
    .grad = offset_grad,
};
