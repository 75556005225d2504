/* First values for a graph's parameters: mx.init's initializers, for hosts without Lua. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "autograd/api/signature.h"
#include "autograd/custom/custom.h"
#include "autograd/graph/map.h"
#include "mx/invoke.h"
#include "ndarray/base/number.h"
#include "ndarray/core/array.h"

typedef struct settings {
    double size; /* The value, the scale or the magnitude. */
    int is_gaussian;
    enum { FAN_AVERAGE, FAN_IN, FAN_OUT } factor_type;
} settings;

typedef mx_status filler(mx_ndarray *zeros, const settings *s);

static mx_status draw(mx_ndarray *array, bool is_gaussian, double scale) {
    if (!isfinite(scale) || scale < 0) return mx_fail(MX_ERR_ARGUMENT, "expected a finite scale of 0 or more");
    const mx_number_name low = mx_number_format(-scale), high = mx_number_format(scale);
    const char *const normal[] = {"scale", high.text, NULL}, *const uniform[] = {"low", low.text, "high", high.text,
                                                                                 NULL};
    return mx_invoke(is_gaussian ? "_random_normal" : "_random_uniform", NULL, 0, is_gaussian ? normal : uniform,
                     &array, 1);
}

static mx_status draw_by_fan(mx_ndarray *array, const settings *s, bool is_gaussian, double magnitude) {
    const mx_shape *shape = &array->shape;
    if (shape->rank < 2) return mx_fail(MX_ERR_SHAPE, "expected a weight of 2 or more axes, got %d", shape->rank);
    const double window = (double)mx_shape_span(shape, 2, shape->rank);
    const double in = window * (double)shape->dims[1], out = window * (double)shape->dims[0];
    const double fan = s->factor_type == FAN_IN ? in : s->factor_type == FAN_OUT ? out : (in + out) / 2;
    return fan > 0 ? draw(array, is_gaussian, sqrt(magnitude / fan)) : MX_OK;
}

static mx_status fill_zero(mx_ndarray *array, const settings *s) { return MX_OK; }
static mx_status fill_one(mx_ndarray *array, const settings *s) { return mx_array_fill(array, 1); }
static mx_status fill_constant(mx_ndarray *array, const settings *s) { return mx_array_fill(array, s->size); }
static mx_status fill_uniform(mx_ndarray *array, const settings *s) { return draw(array, false, s->size); }
static mx_status fill_normal(mx_ndarray *array, const settings *s) { return draw(array, true, s->size); }
static mx_status fill_xavier(mx_ndarray *array, const settings *s) {
    return draw_by_fan(array, s, s->is_gaussian, s->size);
}
static mx_status fill_msra(mx_ndarray *array, const settings *s) {
    return draw_by_fan(array, s, true, 2 / (1 + s->size * s->size));
}

static void set(mx_ndarray *array, int64_t index, double value) {
    mx_convert((char *)mx_array_data(array) + index * mx_dtype_size(array->dtype), array->dtype, &value, MX_FLOAT64, 1);
}

/* The second quarter of an LSTM's bias is its forget gate's. */
static mx_status fill_lstm_bias(mx_ndarray *array, const settings *s) {
    const int64_t size = mx_shape_size(&array->shape);
    for (int64_t i = size / 4; i < size / 2; i++) set(array, i, s->size);
    return MX_OK;
}

/* The weights with which a transposed convolution interpolates. */
static mx_status fill_bilinear(mx_ndarray *array, const settings *s) {
    const mx_shape *shape = &array->shape;
    if (shape->rank != 4) return mx_fail(MX_ERR_SHAPE, "expected a weight of 4 axes, got %d", shape->rank);
    const int64_t height = shape->dims[2], width = shape->dims[3], reach = (width + 1) / 2;
    const double centre = (double)(2 * reach - 1 - reach % 2) / (double)(2 * reach);
    for (int64_t i = 0; i < mx_shape_size(shape); i++) {
        const int64_t x = i % width, y = i / width % height;
        set(array, i, (1 - fabs((double)x / (double)reach - centre)) * (1 - fabs((double)y / (double)reach - centre)));
    }
    return MX_OK;
}

#define SIZE(label, value) \
    { .name = #label, .offset = offsetof(settings, size), .kind = MX_ATTR_REAL, .preset = (value) }
#define FACTOR_TYPE \
    { MX_FIELD(settings, factor_type, CHOICE), .preset = "avg", MX_CHOICES("avg", "in", "out") }
#define RND_TYPE                                                                                                    \
    {                                                                                                               \
        .name = "rnd_type", .offset = offsetof(settings, is_gaussian), .kind = MX_ATTR_CHOICE, .preset = "uniform", \
        MX_CHOICES("uniform", "gaussian")                                                                           \
    }

static const struct initializer {
    const char *name;
    filler *fill;
    mx_attr schema[4];
} initializers[] = {
    {"zero", fill_zero, {{0}}},
    {"zeros", fill_zero, {{0}}},
    {"one", fill_one, {{0}}},
    {"ones", fill_one, {{0}}},
    {"constant", fill_constant, {SIZE(value, NULL)}},
    {"uniform", fill_uniform, {SIZE(scale, "0.07")}},
    {"normal", fill_normal, {SIZE(sigma, "0.01")}},
    {"xavier", fill_xavier, {RND_TYPE, FACTOR_TYPE, SIZE(magnitude, "3")}},
    {"msraprelu", fill_msra, {FACTOR_TYPE, SIZE(slope, "0.25")}},
    {"lstmbias", fill_lstm_bias, {SIZE(forget_bias, "1")}},
    {"bilinear", fill_bilinear, {{0}}},
};

/* The text is a name and then settings and values in turn, whatever stands between them. That covers both
 * "normal sigma=0.02" and the ["normal", {"sigma": 0.02}] of MXNet's files. */
static mx_status parse(const char *text, filler **fill, settings *chosen) {
    enum { MOST_WORDS = 8 };
    char copy[MX_MAX_TEXT], *rest = copy;
    const char *words[MOST_WORDS + 2] = {0};
    snprintf(copy, sizeof copy, "%s", text);
    for (int i = 0; i < MOST_WORDS; i++) words[i] = strtok_r(i ? NULL : copy, " =,:\"'[]{}()", &rest);
    mx_suggestion suggestion = {.wrong = words[0] ? words[0] : ""};
    for (const struct initializer *known = initializers; known < initializers + MX_COUNT(initializers); known++) {
        mx_suggestion_offer(&suggestion, known->name);
        if (strcasecmp(known->name, suggestion.wrong) != 0) continue;
        const mx_op described = {.name = known->name, MX_SCHEMA(settings, known->schema)};
        mx_parsed_op parsed = {.op = &described};
        MX_TRY(mx_parse_attrs(words + 1, &parsed));
        memcpy(chosen, &parsed.attrs, sizeof *chosen);
        *fill = known->fill;
        return MX_OK;
    }
    mx_error_set("the C API has no initializer '%s'", suggestion.wrong);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

static const char *initializer_of(const mx_def *variable, const char *preset) {
    static const char *const by_ending[][2] = {
        {"bias", "zero"}, {"beta", "zero"}, {"mean", "zero"}, {"gamma", "one"}, {"var", "one"}};
    if (mx_def_tag(variable, "__init__")) return mx_def_tag(variable, "__init__");
    const char *ending = variable->name + strlen(variable->name);
    while (ending > variable->name && ending[-1] >= 'a' && ending[-1] <= 'z') ending--;
    for (int i = 0; i < MX_COUNT(by_ending); i++)
        if (strcmp(ending, by_ending[i][0]) == 0) return by_ending[i][1];
    return preset;
}

static mx_status make(const mx_signature *signature, int index, const char *preset, mx_array_list *made) {
    const mx_def *variable = mx_signature_def(signature, index);
    if (mx_def_tag(variable, "__constant__"))
        return mx_fail(MX_ERR_ARGUMENT, "'%.200s' is a constant, which only its file has", variable->name);
    filler *fill;
    settings chosen;
    mx_ndarray *array;
    MX_TRY(mx_signature_zeros(signature, index, MX_HOST, &array));
    mx_status status = parse(initializer_of(variable, preset), &fill, &chosen);
    if (status == MX_OK) status = fill(array, &chosen);
    if (status == MX_OK) status = mx_array_list_append(made, variable->name, array);
    if (status != MX_OK) mx_error_prepend("'%.200s': ", variable->name);
    mx_ndarray_release(array);
    return status;
}

static mx_status make_lacking(const mx_signature *signature, const char *preset, mx_array_list *params,
                              mx_map *present) {
    MX_TRY(parse(preset, &(filler *){NULL}, &(settings){0}));
    for (size_t i = 0; i < mx_array_list_count(params); i++) {
        const char *name = mx_array_list_name(params, i);
        if (name && mx_array_list_array(params, i)) MX_TRY(mx_map_set(present, mx_without_prefix(name), 0));
    }
    for (int i = 0; i < signature->count; i++) {
        const mx_value_info *info = &signature->listed[i].info;
        const bool is_parameter = info->kind == MX_VALUE_PARAMETER || info->kind == MX_VALUE_STATISTIC;
        if (is_parameter && mx_map_get(present, info->name) < 0) MX_TRY(make(signature, i, preset, params));
    }
    return MX_OK;
}

mx_status mx_signature_init_params(const mx_signature *signature, const char *initializer, mx_array_list *params) {
    mx_map present = {0};
    const bool was_recording = mx_autograd_set_recording(false);
    const mx_status status = make_lacking(signature, initializer ? initializer : "uniform", params, &present);
    mx_autograd_set_recording(was_recording);
    mx_map_free(&present);
    if (status != MX_OK) mx_error_prepend("init_params: ");
    return status;
}
