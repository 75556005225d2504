/* mx.h, as a host without Lua uses it. */
#include <dlpack/dlpack.h>

#include "check.h"
#include "mx.h"
#include "ndarray/core/array.h"

#define ATTRS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void check_values(const mx_ndarray *array, const float *expected, int count) {
    float values[8];
    CHECK_OK(mx_ndarray_read(array, values, MX_FLOAT32, count));
    for (int i = 0; i < count; i++) CHECK_NEAR(values[i], expected[i], 1e-6);
}

static mx_status wrap(float *values, int64_t rows, int64_t columns, mx_ndarray **out) {
    return mx_ndarray_wrap(values, (int64_t[]){rows, columns}, 2, MX_FLOAT32, MX_HOST, NULL, NULL, out);
}

static mx_status differentiate(void *unused) {
    mx_ndarray *x = NULL, *grad = NULL, *square = NULL, *kept = NULL;
    float values[] = {3, -4};
    mx_status status = wrap(values, 1, 2, &x);
    if (status == MX_OK) status = mx_autograd_attach_grad(x, &grad);
    mx_autograd_set_recording(true);
    if (status == MX_OK) status = mx_invoke("_power_scalar", &x, 1, ATTRS("scalar", "2"), &square, 1);
    if (status == MX_OK) status = mx_invoke("Dropout", &square, 1, NULL, &kept, 1); /* It has a hidden output. */
    CHECK(mx_autograd_set_recording(false));
    if (status == MX_OK) status = mx_autograd_backward(kept, NULL, false);
    if (status == MX_OK) check_values(grad, (float[]){6, -8}, 2);
    mx_ndarray *const all[] = {x, grad, square, kept};
    for (int i = 0; i < MX_COUNT(all); i++) mx_ndarray_release(all[i]);
    return status;
}

TEST(invokes_and_differentiates) {
    CHECK_OK(differentiate(NULL));
    check_allocation_failures(differentiate, NULL);
}

TEST(names_what_is_wrong_with_a_call) {
    mx_ndarray *out = NULL;
    CHECK_FAILS(mx_invoke("rleu", NULL, 0, NULL, &out, 1), MX_ERR_ARGUMENT, "rleu");
    CHECK_FAILS(mx_invoke("relu", &out, 1, NULL, &out, 1), MX_ERR_ARGUMENT, "input 0, got NULL");
    CHECK_FAILS(mx_invoke("relu", NULL, -1, NULL, &out, 1), MX_ERR_ARGUMENT, "relu");
    CHECK_FAILS(mx_invoke("_zeros", NULL, 0, ATTRS("shap", "2"), &out, 1), MX_ERR_ARGUMENT, "did you mean 'shape'");
    CHECK_FAILS(mx_invoke("_zeros", NULL, 0, ATTRS("shape"), &out, 1), MX_ERR_ARGUMENT, "has no value");
    CHECK_FAILS(mx_invoke("_zeros", NULL, 0, ATTRS("shape", "2"), &out, 2), MX_ERR_ARGUMENT, "room for 1 outputs");
    CHECK_FAILS(wrap(NULL, 1, 1, &out), MX_ERR_ARGUMENT, "aligned");
}

typedef struct model {
    mx_symbol *data, *layer, *net, *inner;
    mx_ndarray *x, *w, *b;
    mx_array_list *inputs, *params;
    mx_exec *exec;
} model;

/* The output is w x = 11 for a label of 0, so the gradient of w is 11 x. */
static mx_status train(model *m) {
    static float x[] = {1, 2}, w[] = {3, 4}, b[] = {0};
    MX_TRY(mx_symbol_variable("data", &m->data));
    MX_TRY(mx_symbol_apply("FullyConnected", "fc", &m->data, 1, ATTRS("num_hidden", "1"), &m->layer));
    MX_TRY(mx_symbol_apply("LinearRegressionOutput", "loss", &m->layer, 1, NULL, &m->net));
    MX_TRY(mx_symbol_select(m->net, ATTRS("fc", "loss_output"), 2, &m->inner));
    MX_TRY(wrap(x, 1, 2, &m->x));
    MX_TRY(wrap(w, 1, 2, &m->w));
    MX_TRY(mx_ndarray_wrap(b, (int64_t[]){1}, 1, MX_FLOAT32, MX_HOST, NULL, NULL, &m->b));
    MX_TRY(mx_array_list_create(&m->inputs));
    MX_TRY(mx_array_list_create(&m->params));
    MX_TRY(mx_array_list_append(m->inputs, "data", m->x));
    MX_TRY(mx_array_list_append(m->params, "arg:fc_weight", m->w));
    MX_TRY(mx_array_list_append(m->params, "arg:fc_bias", m->b));
    MX_TRY(mx_exec_bind(m->net, MX_HOST, m->inputs, m->params, MX_EXEC_PARAM_GRADS, &m->exec));
    MX_TRY(mx_exec_forward(m->exec, true));
    MX_TRY(mx_exec_backward(m->exec, NULL, 0));
    check_values(mx_array_list_find(mx_exec_outputs(m->exec), "loss_output"), (float[]){11}, 1);
    check_values(mx_array_list_find(mx_exec_grads(m->exec), "fc_weight"), (float[]){11, 22}, 2);
    CHECK(!mx_array_list_find(mx_exec_grads(m->exec), "data"));
    CHECK(mx_array_list_find(mx_exec_variables(m->exec), "fc_weight") == m->w);
    return MX_OK;
}

static void free_model(const model *m) {
    mx_symbol *const symbols[] = {m->data, m->layer, m->net, m->inner};
    for (int i = 0; i < MX_COUNT(symbols); i++) mx_symbol_free(symbols[i]);
    mx_ndarray_release(m->x);
    mx_ndarray_release(m->w);
    mx_ndarray_release(m->b);
    mx_array_list_free(m->inputs);
    mx_array_list_free(m->params);
    mx_exec_free(m->exec);
}

static mx_status train_and_free(void *unused) {
    model m = {0};
    const mx_status status = train(&m);
    free_model(&m);
    return status;
}

TEST(builds_binds_and_trains_a_symbol) {
    model m = {0};
    CHECK_OK(train(&m));
    mx_symbol *loaded;
    mx_exec *exec;
    CHECK_OK(mx_symbol_save("net.json", m.inner));
    CHECK_OK(mx_symbol_load("net.json", &loaded));
    CHECK_OK(mx_exec_bind(loaded, (mx_context){MX_CPU, 1}, m.inputs, m.params, 0, &exec));
    CHECK_OK(mx_exec_forward(exec, false));
    check_values(mx_array_list_find(mx_exec_outputs(exec), "fc_output"), (float[]){11}, 1);
    mx_exec_free(exec);
    mx_symbol_free(loaded);

    CHECK_FAILS(mx_exec_bind(m.net, MX_HOST, m.inputs, m.inputs, 0, &exec), MX_ERR_ARGUMENT, "lack 'fc_weight'");
    CHECK_FAILS(mx_exec_bind(m.data, MX_HOST, m.params, NULL, 0, &exec), MX_ERR_ARGUMENT, "no input 'arg:fc_weight'");
    CHECK_FAILS(mx_exec_bind(m.net, MX_HOST, NULL, NULL, 0, &exec), MX_ERR_SHAPE, "data");
    CHECK_FAILS(mx_symbol_select(m.net, ATTRS("los"), 1, &loaded), MX_ERR_ARGUMENT, "did you mean 'loss'");
    free_model(&m);
    check_allocation_failures(train_and_free, NULL);
}

static void count_deletion(DLManagedTensor *tensor) { ++*(int *)tensor->manager_ctx; }

TEST(takes_compact_dlpack_tensors) {
    float values[] = {0, 1, 2, 3, 4};
    int deletions = 0;
    int64_t strides[] = {1, 2};
    DLManagedTensor tensor = {{values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){2, 2}, strides, sizeof(float)},
                              &deletions,
                              count_deletion};
    mx_ndarray *array;
    CHECK_FAILS(mx_ndarray_from_dlpack(&tensor, &array), MX_ERR_UNSUPPORTED, "contiguous");
    tensor.dl_tensor.strides = NULL;
    tensor.dl_tensor.dtype.code = kDLComplex;
    CHECK_FAILS(mx_ndarray_from_dlpack(&tensor, &array), MX_ERR_DTYPE, "no dtype");
    tensor.dl_tensor.dtype.code = kDLFloat;
    CHECK_OK(mx_ndarray_from_dlpack(&tensor, &array));
    check_values(array, values + 1, 4);
    CHECK_EQUAL(deletions, 0);
    mx_ndarray_release(array);
    CHECK_EQUAL(deletions, 1);
}

TEST(gives_row_major_dlpack_tensors_of_every_dtype) {
    for (int code = 0; code < MX_DTYPE_CODES; code++) {
        if (!mx_dtype_is_valid(code)) continue;
        const float values[] = {1, 1, 0, 0};
        mx_ndarray *array, *back;
        DLManagedTensor *tensor;
        CHECK_OK(mx_ndarray_create((int64_t[]){1, 2, 2, 1}, 4, (mx_dtype)code, MX_HOST, &array));
        array->storage->layout = MX_CHANNELS_LAST;
        CHECK_OK(mx_ndarray_write(array, values, MX_FLOAT32, 4));
        CHECK_OK(mx_ndarray_to_dlpack(array, &tensor));
        mx_ndarray_release(array);
        CHECK(tensor->dl_tensor.strides[1] == 2 && tensor->dl_tensor.dtype.bits == 8 * mx_dtype_size((mx_dtype)code));
        CHECK_OK(mx_ndarray_from_dlpack(tensor, &back));
        CHECK_EQUAL(mx_ndarray_dtype(back), code);
        check_values(back, values, 4);
        mx_ndarray_release(back);
    }
    CHECK_EQUAL(mx_memory_live(), 0);
}
