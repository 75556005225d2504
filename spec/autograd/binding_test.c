/* What mx_exec_bind does about the variables that a host leaves out. */
#include "check.h"
#include "mx.h"
#include "ndarray/core/array.h"

#define ATTRS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Takes over `input`, and makes a variable of any `second` that is named. */
static mx_symbol *apply(const char *op, const char *name, mx_symbol *input, const char *second,
                        const char *const *attrs) {
    mx_symbol *inputs[2] = {input}, *out;
    if (!input) CHECK_OK(mx_symbol_variable("data", &inputs[0]));
    if (second) CHECK_OK(mx_symbol_variable(second, &inputs[1]));
    CHECK_OK(mx_symbol_apply(op, name, inputs, second ? 2 : 1, attrs, &out));
    mx_symbol_free(inputs[0]);
    mx_symbol_free(inputs[1]);
    return out;
}

static void add_filled(mx_array_list *list, const char *name, mx_shape shape, double value) {
    mx_ndarray *array;
    CHECK_OK(mx_array_new(&shape, MX_FLOAT32, MX_HOST, &array));
    CHECK_OK(mx_array_fill(array, value));
    CHECK_OK(mx_array_list_append(list, name, array));
    mx_ndarray_release(array);
}

static mx_array_list *list_with_ones(mx_shape data) {
    mx_array_list *list;
    CHECK_OK(mx_array_list_create(&list));
    add_filled(list, "data", data, 1);
    return list;
}

static double run(mx_exec *exec) {
    double value;
    CHECK_OK(mx_exec_forward(exec, false));
    CHECK_OK(mx_ndarray_read(mx_array_list_array(mx_exec_outputs(exec), 0), &value, MX_FLOAT64, 1));
    return value;
}

/* Frees both. */
static double bind_and_run(mx_symbol *net, mx_array_list *params) {
    mx_exec *exec;
    CHECK_OK(mx_exec_bind(net, MX_HOST, NULL, params, 0, &exec));
    const double value = run(exec);
    mx_exec_free(exec);
    mx_array_list_free(params);
    mx_symbol_free(net);
    return value;
}

TEST(lists_the_parameters_and_statistics_that_are_missing) {
    mx_symbol *net = apply("FullyConnected", "fc", NULL, "W", ATTRS("num_hidden", "1"));
    net = apply("SoftmaxOutput", "out", apply("BatchNorm", "bn", net, NULL, NULL), NULL, NULL);
    mx_array_list *given = list_with_ones(MX_SHAPE(1, 2));
    mx_exec *exec;
    CHECK_FAILS(mx_exec_bind(net, MX_HOST, NULL, given, 0, &exec), MX_ERR_ARGUMENT, "lack");
    CHECK_THAT(strcmp(mx_last_error(), "bind: the given arrays lack 'W', 'fc_bias', 'bn_gamma', 'bn_beta', "
                                       "'bn_moving_mean', 'bn_moving_var'") == 0,
               "%s", mx_last_error());
    CHECK_OK(mx_exec_bind(net, MX_HOST, given, NULL, 0, &exec)); /* With no parameters at all, the host writes them. */
    CHECK_NEAR(run(exec), 1, 0);
    mx_exec_free(exec);
    mx_array_list_free(given);
    mx_symbol_free(net);
}

TEST(needs_no_label_whatever_its_name_and_route) {
    mx_symbol *inputs[2] = {apply("relu", "scores", NULL, NULL, NULL)}, *target, *net;
    CHECK_OK(mx_symbol_variable("y", &target));
    inputs[1] = apply("negative", "negated", target, NULL, NULL);
    CHECK_OK(mx_symbol_apply("LinearRegressionOutput", "out", inputs, 2, NULL, &net));
    mx_symbol_free(inputs[0]);
    mx_symbol_free(inputs[1]);
    CHECK_NEAR(bind_and_run(net, list_with_ones(MX_SHAPE(1, 1))), 1, 0);
}

/* With the state at zero, the input's weight and the two biases add up to 3. */
TEST(starts_a_recurrent_layer_from_zeros) {
    mx_symbol *net = apply("RNN", "rnn", NULL, NULL, ATTRS("mode", "rnn_relu", "state_size", "1", "num_layers", "1"));
    mx_array_list *given = list_with_ones(MX_SHAPE(1, 1, 1));
    add_filled(given, "arg:rnn_parameters", MX_SHAPE(4), 1);
    CHECK_NEAR(bind_and_run(net, given), 3, 0);
    net = apply("elemwise_add", "unrolled", NULL, "lstm_begin_state_0", NULL);
    CHECK_NEAR(bind_and_run(net, list_with_ones(MX_SHAPE(1))), 1, 0);
}

TEST(runs_only_once_any_other_variable_has_been_written) {
    mx_symbol *net = apply("elemwise_mul", "scaled", NULL, "scale", NULL);
    mx_array_list *given = list_with_ones(MX_SHAPE(1));
    for (int by_pointer = 0; by_pointer < 2; by_pointer++) {
        mx_exec *exec;
        CHECK_OK(mx_exec_bind(net, MX_HOST, NULL, given, 0, &exec));
        CHECK_FAILS(mx_exec_forward(exec, false), MX_ERR_STATE, "gave values to 'scale'");
        mx_ndarray *scale = mx_array_list_find(mx_exec_variables(exec), "scale");
        void *data;
        CHECK_OK(by_pointer ? mx_ndarray_data(scale, &data) : mx_ndarray_write(scale, (float[]){5}, MX_FLOAT32, 1));
        if (by_pointer) *(float *)data = 5;
        CHECK_NEAR(run(exec), 5, 0);
        mx_exec_free(exec);
    }
    mx_array_list_free(given);
    mx_symbol_free(net);
}

typedef struct model {
    mx_symbol *net;
    mx_array_list *given;
} model;

static mx_status run_in_another_context(void *context) {
    const model *m = context;
    mx_exec *exec = NULL;
    mx_status status = mx_exec_bind(m->net, (mx_context){MX_CPU, 1}, NULL, m->given, 0, &exec);
    if (status == MX_OK)
        status = mx_ndarray_write(mx_array_list_find(mx_exec_variables(exec), "scale"), (float[]){5}, MX_FLOAT32, 1);
    if (status == MX_OK) status = mx_exec_forward(exec, false);
    mx_exec_free(exec);
    return status;
}

TEST(survives_failed_allocations_with_copies_and_awaited_inputs) {
    model m = {apply("elemwise_mul", "scaled", NULL, "scale", NULL), list_with_ones(MX_SHAPE(1))};
    check_allocation_failures(run_in_another_context, &m);
    mx_array_list_free(m.given);
    mx_symbol_free(m.net);
}
