/* .mxlua files, as a host without Lua uses them. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "mx.h"
#include "ndarray/core/mapping.h"
#include "ndarray/io/reader.h"
#include "ndarray/io/writer.h"

#define TRANSFORMER FIXTURES "/files/transformer.mxlua"

enum { BATCH = 2, TIME = 5, TOKENS = 11, NUM_LOGITS = BATCH * TIME * TOKENS };

typedef struct model {
    mx_symbol *symbol;
    mx_array_list *params;
} model;

static void free_model(model *m) {
    mx_symbol_free(m->symbol);
    mx_array_list_free(m->params);
}

/* On longer rows than the model was exported with. */
static void check_logits(const model *m) {
    int64_t ids[BATCH * TIME] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    mx_ndarray *input;
    mx_array_list *inputs, *recorded;
    mx_exec *exec;
    CHECK_OK(mx_ndarray_wrap(ids, (int64_t[]){BATCH, TIME}, 2, MX_INT64, MX_HOST, NULL, NULL, &input));
    CHECK_OK(mx_array_list_create(&inputs));
    CHECK_OK(mx_array_list_append(inputs, "data", input));
    CHECK_OK(mx_exec_bind(m->symbol, MX_HOST, inputs, m->params, 0, &exec));
    CHECK_OK(mx_exec_forward(exec, false));

    float logits[NUM_LOGITS], expected[NUM_LOGITS];
    CHECK_OK(mx_arrays_load(FIXTURES "/files/transformer_logits.npy", &recorded));
    CHECK_OK(mx_ndarray_read(mx_array_list_array(recorded, 0), expected, MX_FLOAT32, NUM_LOGITS));
    CHECK_OK(mx_ndarray_read(mx_array_list_array(mx_exec_outputs(exec), 0), logits, MX_FLOAT32, NUM_LOGITS));
    for (int i = 0; i < NUM_LOGITS; i++) CHECK_NEAR(logits[i], expected[i], 1e-4);
    mx_array_list_free(recorded);
    mx_exec_free(exec);
    mx_array_list_free(inputs);
    mx_ndarray_release(input);
}

static mx_buffer read_transformer(void) {
    mx_buffer bytes = {0};
    CHECK_OK(mx_parse_file(TRANSFORMER, MX_AS_IT_IS, mx_read_rest, &bytes));
    return bytes;
}

/* A copy is ours to lease and to spoil. `path` is a template for mkstemp. */
static model load_copy(char *path) {
    mx_buffer bytes = read_transformer();
    CHECK(close(mkstemp(path)) == 0);
    CHECK_OK(mx_write_bytes(path, bytes.data, bytes.size));
    mx_buffer_free(&bytes);
    model m;
    CHECK_OK(mx_model_load(path, &m.symbol, &m.params));
    return m;
}

TEST(runs_a_transformer_with_fused_attention) {
    model m;
    CHECK_OK(mx_model_load(TRANSFORMER, &m.symbol, &m.params));
    check_logits(&m);
    free_model(&m);
}

TEST(runs_it_from_memory_that_has_since_been_freed) {
    mx_buffer bytes = read_transformer();
    model m;
    CHECK(memmem(bytes.data, bytes.size, "_contrib_self_attention", strlen("_contrib_self_attention")));
    CHECK_FAILS(mx_model_load_memory(bytes.data, bytes.size - 1, &m.symbol, &m.params), MX_ERR_FORMAT, "cut short");
    CHECK_FAILS(mx_model_load_memory("{}", 2, &m.symbol, &m.params), MX_ERR_FORMAT, "an .mxlua model, got JSON");
    CHECK_OK(mx_model_load_memory(bytes.data, bytes.size, &m.symbol, &m.params));
    memset(bytes.data, 0, bytes.size);
    mx_buffer_free(&bytes);
    check_logits(&m);
    free_model(&m);
}

static mx_status list_inputs(void *path) {
    model m = {0};
    mx_array_list *inputs = NULL;
    mx_status status = mx_model_load(path, &m.symbol, &m.params);
    if (status == MX_OK) status = mx_model_inputs(m.symbol, MX_HOST, &inputs);
    if (status == MX_OK) {
        const mx_ndarray *ids = mx_array_list_find(inputs, "data");
        CHECK_EQUAL(mx_array_list_count(inputs), 1);
        CHECK(ids->dtype == MX_INT64 && mx_shape_equal(&ids->shape, &MX_SHAPE(2, 3)));
    }
    mx_array_list_free(inputs);
    free_model(&m);
    return status;
}

TEST(lists_its_inputs) {
    CHECK_OK(list_inputs(TRANSFORMER));
    check_allocation_failures(list_inputs, TRANSFORMER);
}

TEST(outlives_the_truncation_of_its_file) {
    char path[] = "/tmp/model-XXXXXX";
    model m = load_copy(path);
    CHECK(truncate(path, 0) == 0);
    check_logits(&m);
    free_model(&m);
    unlink(path);
}

TEST(outlives_it_in_a_forked_child) {
    char path[] = "/tmp/model-XXXXXX";
    model m = load_copy(path);
    const mx_ndarray *weight = mx_array_list_find(m.params, "attention.qkv.weight");
    const float *last = (const float *)mx_array_data(weight) + mx_ndarray_size(weight) - 1, before = *last;
    const pid_t child = fork();
    if (child == 0) _exit(truncate(path, 0) != 0 || *(const volatile float *)last != before);
    int outcome;
    CHECK(waitpid(child, &outcome, 0) == child && outcome == 0);
    check_logits(&m);
    free_model(&m);
    unlink(path);
}

TEST(copies_from_a_file_that_is_open_for_writing) {
    char path[] = "/tmp/model-XXXXXX";
    model m = load_copy(path);
    free_model(&m);
    const int writer = open(path, O_WRONLY);
    CHECK_OK(mx_model_load(path, &m.symbol, &m.params));
    CHECK(!mx_storage_is_mapped(mx_array_list_find(m.params, "attention.qkv.weight")->storage));
    CHECK(ftruncate(writer, 0) == 0 && close(writer) == 0);
    check_logits(&m);
    free_model(&m);
    unlink(path);
}
