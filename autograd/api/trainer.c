/* A trainer makes the same call of ops/optimizer/step.c as mx.optimizer does, over an executor's parameters. */
#include "mx/trainer.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "autograd/custom/custom.h"
#include "autograd/executor/executor.h"
#include "autograd/graph/map.h"
#include "mx/invoke.h"
#include "ndarray/base/number.h"
#include "ops/core/invoke.h"
#include "ops/optimizer/rule.h"

#define SETTING(label, field, value) \
    { .name = #label, .offset = offsetof(mx_step_settings, field), .kind = MX_ATTR_REAL, .preset = (value) }
#define DECAY(label, field, value)                                                                            \
    {                                                                                                         \
        .name = #label, .offset = offsetof(mx_step_settings, field), .kind = MX_ATTR_REAL, .preset = (value), \
        .doc = "from 0 to below 1"                                                                            \
    }
#define COMMON(rate)                                                                                  \
    SETTING(learning_rate, lr, rate), SETTING(wd, wd, "0"), SETTING(rescale_grad, rescale_grad, "1"), \
        SETTING(clip_gradient, clip_gradient, "-1")
#define MOMENTS(beta1_) DECAY(beta1, decay1, beta1_), DECAY(beta2, decay2, "0.999"), SETTING(epsilon, epsilon, "1e-8")

/* The defaults are mx.optimizer's, and a spec holds the two together. */
static const struct optimizer {
    const char *name, *step;
    mx_attr schema[8];
} optimizers[] = {
    {"sgd", "_step_sgd_mom", {COMMON("0.01"), SETTING(momentum, decay1, "0")}},
    {"nag", "_step_nag_mom", {COMMON("0.01"), SETTING(momentum, decay1, "0")}},
    {"adam", "_step_adam", {COMMON("0.001"), MOMENTS("0.9")}},
    {"adamw", "_step_adamw", {COMMON("0.001"), MOMENTS("0.9")}},
    {"rmsprop", "_step_rmsprop", {COMMON("0.001"), DECAY(gamma1, decay1, "0.9"), SETTING(epsilon, epsilon, "1e-8")}},
    {"adagrad", "_step_adagrad", {COMMON("0.01"), SETTING(eps, epsilon, "1e-7")}},
    {"adadelta", "_step_adadelta", {COMMON("1"), DECAY(rho, decay1, "0.9"), SETTING(epsilon, epsilon, "1e-5")}},
    {"adamax", "_step_adamax", {COMMON("0.002"), MOMENTS("0.9")}},
    {"ftrl", "_step_ftrl", {COMMON("0.1"), SETTING(lamda1, decay1, "0.01"), SETTING(beta, decay2, "1")}},
    {"ftml", "_step_ftml", {COMMON("0.01"), MOMENTS("0.6")}},
    {"signum", "_step_signum", {COMMON("0.01"), SETTING(momentum, decay1, "0.9"), SETTING(wd_lh, decay2, "0")}},
};

typedef struct state {
    char *name;
    mx_ndarray *arrays[MX_MAX_STATES];
    double count; /* Of its updates. */
} state;

struct mx_trainer {
    mx_op described; /* Only for its schema. */
    const mx_op *step;
    mx_step_settings settings;
    mx_map positions; /* In `states`, by name. */
    state *states;
    size_t num_states, room;
};

static mx_status check_setting(const mx_attr *attr, double value) {
    const bool may_be_negative = attr->offset == offsetof(mx_step_settings, clip_gradient);
    const bool is_decay = attr->doc != NULL;
    if (isfinite(value) && (value >= 0 || may_be_negative) && (value < 1 || !is_decay)) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected a number %s as '%s', got %s", is_decay ? attr->doc : "of 0 or more",
                   attr->name, MX_NUMBER_TEXT(value));
}

static double *setting_at(mx_step_settings *settings, const mx_attr *attr) {
    return (double *)((char *)settings + attr->offset);
}

static mx_status choose(mx_trainer *trainer, const char *name, const char *const *settings) {
    mx_suggestion suggestion = {.wrong = name};
    for (const struct optimizer *known = optimizers; known < optimizers + MX_COUNT(optimizers); known++) {
        mx_suggestion_offer(&suggestion, known->name);
        if (strcasecmp(known->name, name) != 0) continue;
        trainer->described = (mx_op){.name = known->name, MX_SCHEMA(mx_step_settings, known->schema)};
        trainer->step = mx_op_lookup(known->step);
        mx_parsed_op parsed = {.op = &trainer->described};
        MX_TRY(mx_parse_attrs(settings, &parsed));
        memcpy(&trainer->settings, &parsed.attrs, sizeof trainer->settings);
        trainer->settings.clip_weights = -1;
        for (const mx_attr *attr = known->schema; attr->name; attr++)
            MX_TRY(check_setting(attr, *setting_at(&trainer->settings, attr)));
        return MX_OK;
    }
    mx_error_set("the C API has no optimizer '%.80s'", name);
    mx_suggestion_append(&suggestion);
    return MX_ERR_ARGUMENT;
}

mx_status mx_trainer_create(const char *optimizer, const char *const *settings, mx_trainer **out) {
    mx_trainer *trainer = mx_alloc_zeroed(1, sizeof *trainer);
    const mx_status status = trainer ? choose(trainer, optimizer ? optimizer : "", settings) : MX_ERR_MEMORY;
    if (status == MX_OK) {
        *out = trainer;
        return MX_OK;
    }
    mx_trainer_free(trainer);
    mx_error_prepend("trainer: ");
    return status;
}

void mx_trainer_free(mx_trainer *trainer) {
    if (!trainer) return;
    for (state *s = trainer->states; s != NULL && s < trainer->states + trainer->num_states; s++) {
        for (int k = 0; k < MX_MAX_STATES; k++) mx_ndarray_release(s->arrays[k]);
        mx_free(s->name);
    }
    mx_free(trainer->states);
    mx_map_free(&trainer->positions);
    mx_free(trainer);
}

mx_status mx_trainer_set(mx_trainer *trainer, const char *setting, double value) {
    const mx_attr *attr;
    MX_TRY(mx_op_find_attr(&trainer->described, setting, &attr));
    MX_TRY(check_setting(attr, value));
    *setting_at(&trainer->settings, attr) = value;
    return MX_OK;
}

static int arrays_in_state(const mx_trainer *trainer) { return ((const mx_rule *)trainer->step->variant)->num_states; }

/* Finds or makes a parameter's state, which is zeros and never narrower than float32. */
static mx_status state_for(mx_trainer *trainer, const char *name, const mx_ndarray *weight, int *position) {
    if ((*position = mx_map_get(&trainer->positions, name)) < 0) {
        if (!mx_reserve(&trainer->states, &trainer->room, trainer->num_states + 1, sizeof(state))) return MX_ERR_MEMORY;
        *position = (int)trainer->num_states++;
        trainer->states[*position] = (state){.name = mx_strdup(name)};
        if (!trainer->states[*position].name) return MX_ERR_MEMORY;
        MX_TRY(mx_map_set(&trainer->positions, trainer->states[*position].name, *position));
    }
    mx_ndarray **arrays = trainer->states[*position].arrays;
    const mx_dtype dtype = weight->dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32;
    for (int k = 0; k < arrays_in_state(trainer); k++)
        if (!arrays[k]) MX_TRY(mx_array_zeros(&weight->shape, dtype, weight->ctx, &arrays[k]));
    return MX_OK;
}

static double multiplier(const mx_def *variable, const char *tag) {
    return mx_def_tag(variable, tag) ? mx_number_parse(mx_def_tag(variable, tag), &(const char *){NULL}) : 1;
}

/* The operands of one step. */
typedef struct update {
    mx_scratch scratch;
    int count;             /* Of parameters. */
    int *positions;        /* Of their states. */
    mx_ndarray **in;       /* The settings, and then each parameter's weight, gradient and state. */
    mx_ndarray **grads;    /* The gradients alone. */
    mx_step_settings *all; /* Each parameter's own settings follow it. */
} update;

static mx_status gather(mx_trainer *trainer, const mx_exec *exec, update *u) {
    const int most = (int)mx_array_list_count(exec->grads), group = 2 + arrays_in_state(trainer);
    u->positions = MX_SCRATCH(&u->scratch, int, most);
    u->in = MX_SCRATCH(&u->scratch, mx_ndarray *, 1 + most * group);
    u->grads = MX_SCRATCH(&u->scratch, mx_ndarray *, most);
    u->all = MX_SCRATCH(&u->scratch, mx_step_settings, 1 + most);
    if (u->scratch.has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < exec->num_given; i++) {
        if (!exec->trained_grads[i]) continue;
        const mx_def *variable = exec->graph->nodes[exec->graph->variables[i]].def;
        mx_ndarray **operands = u->in + 1 + (ptrdiff_t)u->count * group;
        operands[0] = exec->frame->arrays[i];
        operands[1] = u->grads[u->count] = exec->trained_grads[i];
        MX_TRY(state_for(trainer, variable->name, operands[0], &u->positions[u->count]));
        const state *s = &trainer->states[u->positions[u->count]];
        for (int k = 2; k < group; k++) operands[k] = s->arrays[k - 2];
        ((mx_own_settings *)(u->all + 1))[u->count++] =
            (mx_own_settings){multiplier(variable, "__lr_mult__"), multiplier(variable, "__wd_mult__"), s->count + 1};
    }
    return u->count ? MX_OK : mx_fail(MX_ERR_STATE, "no parameter has a gradient; bind with MX_EXEC_PARAM_GRADS");
}

static mx_status check_finite(const update *u) {
    mx_ndarray *verdict = NULL;
    float is_finite = 0;
    const mx_number_name count = mx_number_format(u->count);
    mx_status status = mx_invoke("multi_all_finite", u->grads, u->count,
                                 (const char *[]){"num_arrays", count.text, NULL}, &verdict, 1);
    if (status == MX_OK) status = mx_ndarray_read(verdict, &is_finite, MX_FLOAT32, 1);
    mx_ndarray_release(verdict);
    if (status != MX_OK || is_finite != 0) return status;
    return mx_fail(MX_ERR_STATE, "a gradient is NaN or infinite, so the weights were left as they were");
}

static mx_status apply(mx_trainer *trainer, update *u, double batch_size) {
    const int64_t size = (int64_t)((sizeof *u->all + (size_t)u->count * sizeof(mx_own_settings)) / sizeof(double));
    *u->all = trainer->settings;
    u->all->rescale_grad /= batch_size;
    MX_TRY(mx_ndarray_create(&size, 1, MX_FLOAT64, u->in[1]->ctx, &u->in[0]));
    mx_ndarray *applied = NULL;
    mx_status status = mx_ndarray_write(u->in[0], u->all, MX_FLOAT64, size);
    const int num_in = 1 + u->count * (2 + arrays_in_state(trainer));
    if (status == MX_OK) status = mx_op_invoke_simple(trainer->step, NULL, u->in, num_in, &applied);
    for (int i = 0; status == MX_OK && i < u->count; i++) trainer->states[u->positions[i]].count++;
    mx_ndarray_release(applied);
    mx_ndarray_release(u->in[0]);
    return status;
}

static mx_status step(mx_trainer *trainer, mx_exec *exec, double batch_size, update *u) {
    if (!(batch_size > 0 && isfinite(batch_size)))
        return mx_fail(MX_ERR_ARGUMENT, "expected a batch size above 0, got %s", MX_NUMBER_TEXT(batch_size));
    MX_TRY(gather(trainer, exec, u));
    if (!exec->has_new_grads) return mx_fail(MX_ERR_STATE, "backward has to run before each step");
    MX_TRY(check_finite(u));
    MX_TRY(apply(trainer, u, batch_size));
    exec->has_new_grads = false;
    return MX_OK;
}

mx_status mx_trainer_step(mx_trainer *trainer, mx_exec *exec, double batch_size) {
    update u = {0};
    const mx_status status = step(trainer, exec, batch_size, &u);
    mx_scratch_free(&u.scratch);
    if (status != MX_OK) mx_error_prepend("step: ");
    return status;
}
