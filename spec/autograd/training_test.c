/* A whole job without Lua: listing, inferring, initialising, training, reshaping and saving. */
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "mx.h"
#include "ndarray/core/array.h"

#define ATTRS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct job {
    mx_symbol *layer, *norm, *net, *loaded;
    mx_signature *signature, *other_signature;
    mx_array_list *inputs, *other_inputs, *params, *loaded_params;
    mx_exec *exec, *other;
    mx_trainer *trainer;
} job;

static mx_status finish(job *j, mx_status status) {
    mx_symbol *const symbols[] = {j->layer, j->norm, j->net, j->loaded};
    for (int i = 0; i < MX_COUNT(symbols); i++) mx_symbol_free(symbols[i]);
    mx_array_list *const lists[] = {j->inputs, j->other_inputs, j->params, j->loaded_params};
    for (int i = 0; i < MX_COUNT(lists); i++) mx_array_list_free(lists[i]);
    mx_signature_free(j->signature);
    mx_signature_free(j->other_signature);
    mx_exec_free(j->exec);
    mx_exec_free(j->other);
    mx_trainer_free(j->trainer);
    return status;
}

static mx_status signature_for(const job *j, int64_t rows, int64_t columns, mx_signature **out) {
    return mx_symbol_signature(
        j->net, &(mx_value_info){.name = "fc_data", .rank = 2, .dims = (int64_t[]){rows, columns}}, 1, out);
}

static mx_status make_regression(job *j) {
    MX_TRY(mx_symbol_apply("FullyConnected", "fc", NULL, 0, ATTRS("num_hidden", "1"), &j->layer));
    MX_TRY(mx_symbol_apply("LinearRegressionOutput", "loss", &j->layer, 1, NULL, &j->net));
    MX_TRY(signature_for(j, 2, 2, &j->signature));
    MX_TRY(mx_signature_make_inputs(j->signature, MX_HOST, &j->inputs));
    MX_TRY(mx_ndarray_write(mx_array_list_find(j->inputs, "fc_data"), (float[]){1, 2, 3, 4}, MX_FLOAT32, 4));
    MX_TRY(mx_ndarray_write(mx_array_list_find(j->inputs, "loss_label"), (float[]){1, 3}, MX_FLOAT32, 2));
    MX_TRY(mx_array_list_create(&j->params));
    MX_TRY(mx_signature_init_params(j->signature, "constant value=1", j->params));
    return mx_exec_bind(j->net, MX_HOST, j->inputs, j->params, MX_EXEC_PARAM_GRADS | MX_EXEC_INPUT_GRADS, &j->exec);
}

static mx_status run_backward(const job *j) {
    MX_TRY(mx_exec_forward(j->exec, true));
    return mx_exec_backward(j->exec, NULL, 0);
}

static double element(const mx_array_list *list, const char *name, int index) {
    mx_ndarray *array = mx_array_list_find(list, name);
    return ((const float *)mx_array_data(array))[index];
}

/* With weights of 1 the errors are 2 and 4. So the mean gradient is (7, 10) for the weights, and 3 for the bias. */
static mx_status train_and_save(job *j, const char *path) {
    MX_TRY(make_regression(j));
    MX_TRY(mx_trainer_create("SGD", ATTRS("learning_rate", "5"), &j->trainer));
    MX_TRY(mx_trainer_set(j->trainer, "learning_rate", 0.1));
    MX_TRY(run_backward(j));
    MX_TRY(mx_trainer_step(j->trainer, j->exec, 2));
    CHECK_NEAR(element(j->params, "fc_weight", 0), 0.3, 1e-6);
    CHECK_NEAR(element(j->params, "fc_bias", 0), -0.3, 1e-6);
    CHECK_NEAR(element(j->inputs, "fc_data", 0), 1, 0);
    CHECK_NEAR(element(j->inputs, "loss_label", 0), 1, 0);

    MX_TRY(signature_for(j, 5, 2, &j->other_signature));
    MX_TRY(mx_signature_make_inputs(j->other_signature, MX_HOST, &j->other_inputs));
    MX_TRY(mx_exec_reshape(j->exec, j->other_inputs, &j->other));
    MX_TRY(mx_exec_forward(j->other, false));
    CHECK_NEAR(element(mx_exec_outputs(j->other), "loss_output", 4), -0.3, 1e-6);

    MX_TRY(mx_model_save(path, j->layer, mx_exec_params(j->other)));
    MX_TRY(mx_model_load(path, &j->loaded, &j->loaded_params));
    CHECK_EQUAL(mx_array_list_count(j->loaded_params), 2);
    CHECK_NEAR(element(j->loaded_params, "fc_weight", 1), 0, 1e-6);
    return MX_OK;
}

static mx_status attempt(void *path) {
    job j = {0};
    return finish(&j, train_and_save(&j, path));
}

TEST(trains_reshapes_and_saves) {
    char path[] = "/tmp/mxlua_training_XXXXXX.mxlua";
    close(mkstemps(path, (int)strlen(".mxlua")));
    CHECK_OK(attempt(path));
    check_allocation_failures(attempt, path);
    unlink(path);
}

TEST(lists_what_is_known_and_infers_the_rest) {
    job j = {0};
    CHECK_OK(mx_symbol_apply("FullyConnected", "fc", NULL, 0, ATTRS("num_hidden", "300"), &j.layer));
    CHECK_OK(mx_symbol_apply("BatchNorm", "bn", &j.layer, 1, NULL, &j.norm));
    CHECK_OK(mx_symbol_apply("SoftmaxOutput", "loss", &j.norm, 1, NULL, &j.net));
    CHECK_OK(mx_symbol_signature(j.net, NULL, 0, &j.other_signature));
    const mx_value_kind kinds[] = {MX_VALUE_INPUT,     MX_VALUE_PARAMETER, MX_VALUE_PARAMETER,
                                   MX_VALUE_PARAMETER, MX_VALUE_PARAMETER, MX_VALUE_STATISTIC,
                                   MX_VALUE_STATISTIC, MX_VALUE_LABEL,     MX_VALUE_OUTPUT};
    for (int i = 0; i < MX_COUNT(kinds); i++) CHECK_EQUAL(mx_signature_at(j.other_signature, i)->kind, kinds[i]);
    CHECK(!mx_signature_at(j.other_signature, MX_COUNT(kinds)) && !mx_signature_find(j.other_signature, "nothing"));
    CHECK_EQUAL(mx_signature_find(j.other_signature, "fc_data")->rank, -1);
    CHECK_FAILS(mx_signature_make_inputs(j.other_signature, MX_HOST, &j.inputs), MX_ERR_SHAPE,
                "'fc_data' does not follow");
    CHECK_FAILS(mx_symbol_signature(j.net, &(mx_value_info){.name = "fc_dta"}, 1, &j.signature), MX_ERR_ARGUMENT,
                "'fc_data'");
    CHECK_FAILS(mx_symbol_signature(j.net, &(mx_value_info){.name = "fc_data", .rank = 2}, 1, &j.signature),
                MX_ERR_SHAPE, "lengths");

    CHECK_OK(signature_for(&j, 4, 100, &j.signature));
    const mx_value_info *output = mx_signature_find(j.signature, "loss_output");
    CHECK(output->rank == 2 && output->dims[0] == 4 && output->dims[1] == 300 && output->dtype == MX_FLOAT32);
    CHECK_OK(mx_array_list_create(&j.params));
    CHECK_FAILS(mx_signature_init_params(j.signature, "xavier magnitude=-1", j.params), MX_ERR_ARGUMENT, "finite");
    CHECK_FAILS(mx_signature_init_params(j.signature, "xavir", j.params), MX_ERR_ARGUMENT, "'xavier'");
    CHECK_FAILS(mx_signature_init_params(j.signature, "normal sigm=1", j.params), MX_ERR_ARGUMENT, "'sigma'");
    CHECK_OK(mx_signature_init_params(j.signature, "[\"xavier\", {\"rnd_type\": \"gaussian\", \"magnitude\": 2}]",
                                      j.params));
    CHECK_OK(mx_signature_init_params(j.signature, "zero", j.params)); /* It lacks nothing. */
    CHECK_EQUAL(mx_array_list_count(j.params), 6);
    CHECK(element(j.params, "bn_gamma", 7) == 1 && element(j.params, "bn_moving_var", 7) == 1);
    CHECK(element(j.params, "fc_bias", 7) == 0 && element(j.params, "bn_moving_mean", 7) == 0);
    double squares = 0;
    for (int i = 0; i < 30000; i++) squares += pow(element(j.params, "fc_weight", i), 2);
    CHECK_NEAR(squares / 30000, 2 / 200.0, 5e-4);
    finish(&j, MX_OK);
}

TEST(refuses_a_step_that_would_spoil_the_weights) {
    job j = {0};
    CHECK_OK(make_regression(&j));
    CHECK_FAILS(mx_trainer_create("adma", NULL, &j.trainer), MX_ERR_ARGUMENT, "'adam'");
    CHECK_FAILS(mx_trainer_create("adam", ATTRS("momentum", "1"), &j.trainer), MX_ERR_ARGUMENT, "momentum");
    CHECK_FAILS(mx_trainer_create("adam", ATTRS("beta2", "1"), &j.trainer), MX_ERR_ARGUMENT, "below 1 as 'beta2'");
    CHECK_OK(mx_trainer_create("adam", NULL, &j.trainer));
    CHECK_FAILS(mx_trainer_set(j.trainer, "learning_rate", NAN), MX_ERR_ARGUMENT, "learning_rate");
    CHECK_FAILS(mx_trainer_step(j.trainer, j.exec, 2), MX_ERR_STATE, "backward has to run");
    CHECK_OK(run_backward(&j));
    CHECK_FAILS(mx_trainer_step(j.trainer, j.exec, 0), MX_ERR_ARGUMENT, "batch size");
    CHECK_OK(mx_trainer_step(j.trainer, j.exec, 2));
    CHECK_FAILS(mx_trainer_step(j.trainer, j.exec, 2), MX_ERR_STATE, "backward has to run");
    CHECK_OK(mx_array_fill(mx_array_list_find(j.inputs, "loss_label"), NAN));
    CHECK_OK(run_backward(&j));
    CHECK_FAILS(mx_trainer_step(j.trainer, j.exec, 2), MX_ERR_STATE, "NaN or infinite");
    CHECK_NEAR(element(j.params, "fc_weight", 0), 1 - 0.001, 1e-6); /* Adam's first step is as long as its rate. */
    CHECK_FAILS(mx_model_save("unsaved.mxlua", j.net, j.inputs), MX_ERR_ARGUMENT, "lack 'fc_weight'");
    finish(&j, MX_OK);
}
