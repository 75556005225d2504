/* c_predict_api.h, on a model whose outputs MXNet recorded. */
#include <mxnet/c_predict_api.h>
#include <pthread.h>
#include <stdio.h>

#include "check.h"
#include "mx.h"

enum { BATCH = 4, SAMPLE = 2 * 4 * 4, THREADS = 4, MOST_BYTES = 1 << 14 };

#define SUCCEEDS(call) CHECK_THAT((call) == 0, "%s failed: %s", #call, MXGetLastError())
#define MODEL json.bytes, params.bytes, params.size, 1, 0
#define INPUT(batch) \
    1, (const char *[]){"data"}, (uint32_t[]){0, 4}, (uint32_t[]) { batch, 2, 4, 4 }

static struct file {
    char bytes[MOST_BYTES];
    int size;
} json, params, recorded;

static const float *data, *expected;
static uint32_t classes;

static void read_file(const char *path, struct file *file) {
    FILE *stream = fopen(path, "rb");
    CHECK(stream);
    file->size = (int)fread(file->bytes, 1, MOST_BYTES - 1, stream);
    file->bytes[file->size] = '\0';
    fclose(stream);
}

static NDListHandle load(void) {
    read_file(FIXTURES "/graphs/saved-symbol.json", &json);
    read_file(FIXTURES "/graphs/saved-0001.params", &params);
    read_file(FIXTURES "/graphs/saved-outputs.params", &recorded);
    NDListHandle list;
    uint32_t length, rank;
    const uint32_t *dims;
    const char *name;
    SUCCEEDS(MXNDListCreate(recorded.bytes, recorded.size, &list, &length));
    SUCCEEDS(MXNDListGet(list, 0, &name, &data, &dims, &rank));
    SUCCEEDS(MXNDListGet(list, 1, &name, &expected, &dims, &rank));
    CHECK(length == 2 && strcmp(name, "output") == 0 && rank == 2 && dims[0] == BATCH);
    CHECK_FAILS(MXNDListGet(list, 2, &name, &data, &dims, &rank), -1, "below 2");
    classes = dims[1];
    return list;
}

static void *predict(void *predictor) {
    uint32_t *dims, rank;
    float output[64];
    SUCCEEDS(MXPredGetOutputShape(predictor, 0, &dims, &rank));
    const uint32_t batch = dims[0];
    CHECK(rank == 2 && dims[1] == classes);
    SUCCEEDS(MXPredSetInput(predictor, "data", data, batch * SAMPLE));
    SUCCEEDS(MXPredForward(predictor));
    SUCCEEDS(MXPredGetOutput(predictor, 0, output, batch * classes));
    for (uint32_t i = 0; i < batch * classes; i++) CHECK_NEAR(output[i], expected[i], 1e-5);
    SUCCEEDS(MXPredFree(predictor));
    return NULL;
}

TEST(predicts_as_mxnet_does_before_and_after_reshaping) {
    NDListHandle list = load();
    PredictorHandle whole, single;
    SUCCEEDS(MXPredCreate(MODEL, INPUT(BATCH), &whole));
    SUCCEEDS(MXPredReshape(INPUT(1), whole, &single));
    CHECK_FAILS(MXPredSetInput(whole, "date", data, 1), -1, "no input 'date'");
    CHECK_FAILS(MXPredSetInput(whole, "data", data, 1), -1, "the buffer has 1");
    CHECK_FAILS(MXPredGetOutputType(whole, 1, &(int){0}), -1, "below 1");
    CHECK_FAILS(MXPredCreate("{}", params.bytes, params.size, 1, 0, INPUT(1), &whole), -1, "cannot load");
    CHECK_FAILS(MXPredCreate(json.bytes, params.bytes, 100, 1, 0, INPUT(1), &whole), -1, "cut short");
    predict(whole);
    predict(single);
    MXNDListFree(list);
    CHECK_EQUAL(mx_memory_live(), 0);
}

TEST(predicts_on_several_threads_over_one_set_of_weights) {
    NDListHandle list = load();
    PredictorHandle predictors[THREADS];
    pthread_t threads[THREADS];
    SUCCEEDS(MXPredCreateMultiThread(MODEL, INPUT(BATCH), THREADS, predictors));
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, predict, predictors[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MXNDListFree(list);
}

TEST(predicts_with_a_graph_and_an_archive_from_mxnet_2) {
    read_file(FIXTURES "/numpy_graphs/2.0/cnn-symbol.json", &json);
    read_file(FIXTURES "/numpy_graphs/2.0/cnn-0000.params", &params);
    read_file(FIXTURES "/numpy_graphs/2.0/cnn.npz", &recorded);
    NDListHandle list;
    uint32_t length, rank;
    const uint32_t *dims;
    SUCCEEDS(MXNDListCreate(recorded.bytes, recorded.size, &list, &length));
    for (uint32_t i = 0; i < length; i++) {
        const char *name;
        const float *values;
        SUCCEEDS(MXNDListGet(list, i, &name, &values, &dims, &rank));
        if (strcmp(name, "data") == 0) data = values;
        if (strcmp(name, "output0") == 0) expected = values;
    }
    PredictorHandle predictor;
    float output[2 * 3];
    SUCCEEDS(
        MXPredCreate(MODEL, 1, (const char *[]){"data"}, (uint32_t[]){0, 4}, (uint32_t[]){2, 3, 8, 8}, &predictor));
    SUCCEEDS(MXPredSetInput(predictor, "data", data, 2 * 3 * 8 * 8));
    SUCCEEDS(MXPredForward(predictor));
    SUCCEEDS(MXPredGetOutput(predictor, 0, output, MX_COUNT(output)));
    for (int i = 0; i < MX_COUNT(output); i++) CHECK_NEAR(output[i], expected[i], 1e-5);
    MXPredFree(predictor);
    MXNDListFree(list);
}

#define VARIABLE(name) "{\"op\": \"null\", \"name\": \"" name "\", \"inputs\": []},"

static const char sum_of_two[] = "{\"nodes\": [" VARIABLE("a")
    VARIABLE("b") "{\"op\": \"broadcast_add\", \"name\": \"sum\", \"inputs\": [[0, 0], [1, 0]]}], \"heads\": [[2, 0]]}";

#define VECTORS(a, b) \
    2, (const char *[]){"a", "b"}, (uint32_t[]){0, 1, 2}, (uint32_t[]) { a, b }
#define VECTOR(name, length) \
    1, (const char *[]){name}, (uint32_t[]){0, 1}, (uint32_t[]) { length }

static void check_prediction(PredictorHandle predictor, const float *wanted, uint32_t count) {
    float output[4];
    SUCCEEDS(MXPredForward(predictor));
    SUCCEEDS(MXPredGetOutput(predictor, 0, output, count));
    for (uint32_t i = 0; i < count; i++) CHECK_NEAR(output[i], wanted[i], 1e-6);
}

TEST(keeps_the_inputs_that_were_set_before_reshaping) {
    PredictorHandle old, same, smaller, larger;
    SUCCEEDS(MXPredCreate(sum_of_two, NULL, 0, 1, 0, VECTORS(3, 1), &old));
    SUCCEEDS(MXPredSetInput(old, "a", (float[]){1, 2, 3}, 3));
    SUCCEEDS(MXPredSetInput(old, "b", (float[]){10}, 1));
    SUCCEEDS(MXPredReshape(VECTORS(3, 1), old, &same));
    SUCCEEDS(MXPredReshape(VECTOR("a", 2), old, &smaller));
    SUCCEEDS(MXPredReshape(VECTORS(4, 1), old, &larger));
    SUCCEEDS(MXPredSetInput(old, "b", (float[]){20}, 1));
    check_prediction(old, (float[]){21, 22, 23}, 3);
    check_prediction(same, (float[]){11, 12, 13}, 3);
    check_prediction(smaller, (float[]){11, 12}, 2);
    check_prediction(larger, (float[]){11, 12, 13, 10}, 4);
    const PredictorHandle all[] = {old, same, smaller, larger};
    for (int i = 0; i < MX_COUNT(all); i++) MXPredFree(all[i]);
    CHECK_EQUAL(mx_memory_live(), 0);
}

TEST(waits_for_an_input_that_was_not_declared_and_then_keeps_it) {
    static const char product[] = "{\"nodes\": [" VARIABLE("a") VARIABLE(
        "b") "{\"op\": \"elemwise_mul\", \"name\": \"c\", \"inputs\": [[0, 0], [1, 0]]}], \"heads\": [[2, 0]]}";
    PredictorHandle old, reshaped;
    SUCCEEDS(MXPredCreate(product, NULL, 0, 1, 0, VECTOR("a", 2), &old));
    SUCCEEDS(MXPredSetInput(old, "a", (float[]){1, 2}, 2));
    CHECK_FAILS(MXPredForward(old), -1, "gave values to 'b'");
    SUCCEEDS(MXPredSetInput(old, "b", (float[]){3, 4}, 2));
    SUCCEEDS(MXPredReshape(VECTOR("a", 2), old, &reshaped));
    check_prediction(reshaped, (float[]){3, 8}, 2);
    MXPredFree(old);
    MXPredFree(reshaped);
}

TEST(reshapes_a_declared_label_with_its_batch) {
    static const char regression[] =
        "{\"nodes\": [" VARIABLE("a") VARIABLE("out_label") "{\"op\": \"LinearRegressionOutput\", \"name\": \"out\", "
                                                            "\"inputs\": [[0, 0], [1, 0]]}], \"heads\": [[2, 0]]}";
    PredictorHandle old, reshaped;
    SUCCEEDS(MXPredCreate(regression, NULL, 0, 1, 0, 2, (const char *[]){"a", "out_label"}, (uint32_t[]){0, 1, 2},
                          (uint32_t[]){3, 3}, &old));
    SUCCEEDS(MXPredSetInput(old, "a", (float[]){1, 2, 3}, 3));
    SUCCEEDS(MXPredReshape(VECTOR("a", 2), old, &reshaped));
    check_prediction(reshaped, (float[]){1, 2}, 2);
    MXPredFree(old);
    MXPredFree(reshaped);
}

TEST(refuses_a_file_that_lacks_any_one_parameter) {
    NDListHandle list = load();
    mx_array_list *whole;
    CHECK_OK(mx_params_load_memory(params.bytes, (size_t)params.size, &whole));
    for (size_t absent = 0; absent < mx_array_list_count(whole); absent++) {
        mx_array_list *rest;
        CHECK_OK(mx_array_list_create(&rest));
        for (size_t i = 0; i < mx_array_list_count(whole); i++)
            if (i != absent)
                CHECK_OK(mx_array_list_append(rest, mx_array_list_name(whole, i), mx_array_list_array(whole, i)));
        CHECK_OK(mx_params_save("rest.params", rest));
        mx_array_list_free(rest);
        read_file("rest.params", &params);
        PredictorHandle predictor;
        const char *name = mx_array_list_name(whole, absent) + strlen("arg:");
        CHECK_FAILS(MXPredCreate(MODEL, INPUT(BATCH), &predictor), -1, name);
    }
    mx_array_list_free(whole);
    MXNDListFree(list);
}

TEST(gives_inner_outputs_and_other_dtypes) {
    static const char twice_negated[] =
        "{\"nodes\": [{\"op\": \"null\", \"name\": \"data\", \"inputs\": []},"
        "{\"op\": \"negative\", \"name\": \"a\", \"inputs\": [[0, 0]]},"
        "{\"op\": \"negative\", \"name\": \"b\", \"inputs\": [[1, 0]]}], \"heads\": [[2, 0]]}";
    PredictorHandle predictor;
    float values[SAMPLE] = {3};
    int steps_left = -1, dtype = -1;
    SUCCEEDS(MXPredCreatePartialOut(twice_negated, NULL, 0, 1, 0, INPUT(1), 1, (const char *[]){"a"}, &predictor));
    SUCCEEDS(MXPredSetInput(predictor, "data", values, SAMPLE));
    SUCCEEDS(MXPredPartialForward(predictor, 0, &steps_left));
    SUCCEEDS(MXPredGetOutput(predictor, 0, values, SAMPLE));
    CHECK(values[0] == -3 && steps_left == 0);
    MXPredFree(predictor);

    SUCCEEDS(MXPredCreateEx(twice_negated, NULL, 0, 1, 0, INPUT(1), 1, (const char *[]){"data"}, (int[]){MX_FLOAT16},
                            &predictor));
    SUCCEEDS(MXPredGetOutputType(predictor, 0, &dtype));
    CHECK_EQUAL(dtype, MX_FLOAT16);
    MXPredFree(predictor);
}
