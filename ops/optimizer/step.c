/* Updates of any number of parameters in one call, for mx.optimizer.
 *
 * They have no attributes. Every setting comes in an array, so that a traced or captured step follows a schedule.
 * The inputs are that array, and then the weight, gradient and states of each parameter in turn; weights and states
 * change in place. The output is 1, or 0 if rescale_grad asked for the step to be skipped. */
#include "ndarray/base/tasks.h"
#include "ops/optimizer/rule.h"

/* Each parameter starts at a multiple of this in the range that threads divide, so that they split whole vectors. */
enum { BLOCK = 64 };

static int group_size(const mx_op *op) { return 2 + ((const mx_rule *)op->variant)->num_states; }

static mx_status check_count(const mx_op *op, int num_in) {
    if (num_in > 1 && (num_in - 1) % group_size(op) == 0) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected the settings and then %d arrays for each parameter, got %d inputs",
                   group_size(op), num_in);
}

static mx_status step_shape(const mx_shapes *s) {
    MX_TRY(check_count(s->op, s->num_in));
    const int group = group_size(s->op);
    const size_t bytes = sizeof(mx_step_settings) + (size_t)(s->num_in - 1) / group * sizeof(mx_own_settings);
    MX_TRY(mx_expect_input(s, 0, MX_SHAPE((int64_t)(bytes / sizeof(double)))));
    for (int weight = 1; weight < s->num_in; weight += group) MX_TRY(mx_infer_group_shape(s, weight, group));
    return mx_expect_output(s, 0, MX_SHAPE(1));
}

/* Parameters may differ in dtype. The states of a 16-bit one are float32, in which small squares survive. */
static mx_status step_dtype(const mx_types *t) {
    MX_TRY(check_count(t->op, t->num_in));
    MX_TRY(mx_expect_input_dtype(t, 0, MX_FLOAT64));
    for (int weight = 1; weight < t->num_in; weight += group_size(t->op))
        MX_TRY(mx_infer_mixed_group(t, weight, group_size(t->op), -1));
    return mx_expect_output_dtype(t, 0, MX_FLOAT32);
}

static int64_t padded_size(const mx_tensor *weight) { return mx_ceil_div(mx_tensor_size(weight), BLOCK) * BLOCK; }

static void step_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const mx_rule *rule = call->op->variant;
    const mx_step_settings *all = call->in[0].data;
    const mx_tensor *weight = call->in + 1;
    for (int64_t start = 0, p = 0; start < end; start += padded_size(weight), weight += group_size(call->op), p++) {
        const int64_t from = mx_max(begin - start, 0), to = mx_min(end - start, mx_tensor_size(weight));
        if (from < to)
            mx_rule_apply(
                rule,
                &(mx_update){mx_hyper_for(all, p, rule == &mx_rule_adam, rule == &mx_rule_adamw), weight, weight->data},
                from, to);
    }
}

static mx_status step_cpu(const mx_call *call) {
    const bool skips = mx_rescale_skips(((const mx_step_settings *)call->in[0].data)->rescale_grad);
    int64_t total = 0;
    for (int i = 1; i < call->num_in; i += group_size(call->op)) total += padded_size(&call->in[i]);
    if (!skips) mx_parallel_tasks(total, MX_UPDATE_COST, BLOCK, step_range, call);
    *(float *)call->out[0].data = skips ? 0 : 1;
    return MX_OK;
}

bool mx_updates_many(const mx_op *op) { return op->cpu == step_cpu; }

#define RULE(id, states, ...)                                                             \
    static bool id##_mutates(const void *attrs, int position) {                           \
        return position > 0 && (position - 1) % (2 + (states)) != 1;                      \
    }                                                                                     \
    MX_OP(step_##id) = {                                                                  \
        .name = "_step_" #id,                                                             \
        .family = "optimizer",                                                            \
        .doc = "The " #id " update of many parameters at once. Private to mx.optimizer.", \
        .extension = true,                                                                \
        .num_inputs = mx_any_count,                                                       \
        .mutates_input = id##_mutates,                                                    \
        .infer_shape = step_shape,                                                        \
        .infer_dtype = step_dtype,                                                        \
        .cpu = step_cpu,                                                                  \
        .gpu = mx_update_many_gpu,                                                        \
        .gpu_dtypes = MX_FLOATS,                                                          \
        .variant = &mx_rule_##id,                                                         \
    };
#include "ops/optimizer/rules.def"
#undef RULE
