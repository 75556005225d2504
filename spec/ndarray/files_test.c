/* What Lua cannot reach: files in memory, layouts and failing allocations. The formats are in the specs beside this. */
#include "check.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "mx/io.h"
#include "ndarray/base/random.h"
#include "ndarray/core/array.h"

enum { ELEMENTS = 2 * 3 * 4 * 5, ROOM = 1024 };

/* "images", stored channels-last and counting from 0, and the absent "nothing". */
static mx_array_list *sample(void) {
    int32_t values[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) values[i] = i;
    mx_ndarray *images;
    CHECK_OK(mx_array_new(&MX_SHAPE(2, 3, 4, 5), MX_FLOAT32, MX_HOST, &images));
    images->storage->layout = MX_CHANNELS_LAST;
    CHECK_OK(mx_ndarray_write(images, values, MX_INT32, ELEMENTS));

    mx_array_list *list;
    CHECK_OK(mx_array_list_create(&list));
    CHECK_OK(mx_array_list_append(list, "images", images));
    CHECK_OK(mx_array_list_append(list, "nothing", NULL));
    mx_ndarray_release(images);
    return list;
}

static size_t read_back(const char *path, unsigned char bytes[ROOM]) {
    FILE *file = fopen(path, "rb");
    CHECK(file);
    const size_t size = fread(bytes, 1, ROOM, file);
    fclose(file);
    return size;
}

static size_t save_sample(unsigned char bytes[ROOM]) {
    mx_array_list *list = sample();
    CHECK_OK(mx_params_save("sample.params", list));
    mx_array_list_free(list);
    return read_back("sample.params", bytes);
}

TEST(loads_from_memory_what_it_saved_from_any_layout) {
    unsigned char bytes[ROOM];
    mx_array_list *list;
    CHECK_OK(mx_params_load_memory(bytes, save_sample(bytes), &list));
    CHECK_EQUAL(mx_array_list_count(list), 2);
    CHECK(strcmp(mx_array_list_name(list, 1), "nothing") == 0 && !mx_array_list_array(list, 1));
    CHECK(!mx_array_list_name(list, 2) && !mx_array_list_array(list, 2) && !mx_array_list_find(list, "image"));
    const float *values = mx_array_data(mx_array_list_find(list, "images"));
    for (int i = 0; i < ELEMENTS; i++) CHECK_NEAR(values[i], i, 0);
    CHECK_FAILS(mx_array_list_append(list, NULL, NULL), MX_ERR_ARGUMENT, "have names");
    mx_array_list_free(list);
}

TEST(refuses_memory_cut_at_every_length) {
    unsigned char bytes[ROOM];
    mx_array_list *list = NULL;
    for (size_t size = save_sample(bytes); --size > 0;) {
        void *exact = malloc(size); /* So that ASan sees a read past the end. */
        CHECK(exact);
        CHECK_FAILS(mx_params_load_memory(memcpy(exact, bytes, size), size, &list), MX_ERR_FORMAT, "cut short");
        free(exact);
    }
    CHECK_FAILS(mx_params_load_memory(NULL, 0, &list), MX_ERR_FORMAT, "empty");
    CHECK(!list);
}

static void load_damaged(const unsigned char whole[ROOM], size_t size, uint64_t trials) {
    unsigned char damaged[ROOM];
    mx_memory_set_limit(2 * size); /* Some integers are widened. */
    for (uint64_t trial = 0; trial < trials; trial++) {
        const philox4x32_ctr_t bits = mx_random_block((mx_draw){.seed = 1}, trial);
        memcpy(damaged, whole, size);
        for (int i = 0; i < 3; i++) damaged[bits.v[i] % size] = (unsigned char)(bits.v[3] >> 8 * i);
        mx_array_list *list = NULL;
        const mx_status status = mx_arrays_load_memory(damaged, size, &list);
        CHECK_THAT(status == MX_OK || status == MX_ERR_FORMAT || status == MX_ERR_UNSUPPORTED, "%s", mx_last_error());
        mx_array_list_free(list);
    }
    mx_memory_set_limit(0);
    CHECK_EQUAL(mx_memory_live(), 0);
}

TEST(never_allocates_more_than_a_damaged_file_holds) {
    unsigned char whole[ROOM];
    load_damaged(whole, save_sample(whole), 20000);
}

static mx_status save_and_load(void *list) {
    mx_array_list *loaded;
    mx_ndarray *labels;
    MX_TRY(mx_params_save("sample.params", list));
    MX_TRY(mx_params_load("sample.params", &loaded));
    mx_array_list_free(loaded);
    MX_TRY(mx_idx_load("labels.gz", &labels));
    mx_ndarray_release(labels);
    return MX_OK;
}

TEST(survives_every_allocation_failing) {
    static const unsigned char labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 5, 6};
    gzFile file = gzopen("labels.gz", "wb");
    CHECK(file && gzwrite(file, labels, sizeof labels) > 0 && gzclose(file) == Z_OK);
    mx_array_list *list = sample();
    check_allocation_failures(save_and_load, list);
    mx_array_list_free(list);
    glob_t temporaries;
    CHECK_EQUAL(glob(".*.tmp", 0, NULL, &temporaries), GLOB_NOMATCH);
}

static const char *const other_formats[] = {"sample.safetensors", "sample.npy", "sample.npz"};

/* The sample's images alone, with metadata where the format can hold it. */
static mx_status save_images(const char *path, const mx_array_list *sampled) {
    mx_array_list *list;
    MX_TRY(mx_array_list_create(&list));
    mx_status status = mx_array_list_append(list, "images", mx_array_list_array(sampled, 0));
    if (status == MX_OK && path == other_formats[0]) status = mx_array_list_add_metadata(list, "epoch", "3");
    if (status == MX_OK) status = mx_arrays_save(path, list);
    mx_array_list_free(list);
    return status;
}

static mx_status save_and_load_other_formats(void *sampled) {
    for (int format = 0; format < MX_COUNT(other_formats); format++) {
        mx_array_list *list;
        MX_TRY(save_images(other_formats[format], sampled));
        MX_TRY(mx_arrays_load(other_formats[format], &list));
        const float *values = mx_array_data(mx_array_list_array(list, 0));
        for (int i = 0; i < ELEMENTS; i++) CHECK_NEAR(values[i], i, 0);
        const char *key = mx_array_list_metadata_key(list, 0);
        CHECK(format == 0 ? strcmp(mx_array_list_metadata(list, key), "3") == 0 : !key);
        mx_array_list_free(list);
    }
    return MX_OK;
}

TEST(survives_every_allocation_failing_in_the_other_formats) {
    mx_array_list *list = sample();
    check_allocation_failures(save_and_load_other_formats, list);
    mx_array_list_free(list);
}

static mx_status copy_gguf(void *unused) {
    mx_array_list *list;
    MX_TRY(mx_arrays_load(FIXTURES "/files/model.gguf", &list));
    CHECK(strcmp(mx_array_list_metadata(list, "general.architecture"), "test") == 0);
    CHECK(!mx_array_list_metadata(list, "one.int32"));
    const mx_status status = mx_arrays_save("copy.gguf", list);
    mx_array_list_free(list);
    return status;
}

static mx_status load_state_dict(void *path) {
    mx_array_list *list;
    MX_TRY(mx_arrays_load(path, &list));
    CHECK(mx_array_list_find(list, "views.permuted") && strcmp(mx_array_list_metadata(list, "run.epoch"), "3") == 0);
    mx_array_list_free(list);
    return MX_OK;
}

TEST(survives_every_allocation_failing_in_gguf_and_pytorch_files) {
    check_allocation_failures(copy_gguf, NULL);
    check_allocation_failures(load_state_dict, FIXTURES "/files/state.pt");
    check_allocation_failures(load_state_dict, FIXTURES "/files/state_legacy.pt");
}

TEST(explains_a_member_that_it_cannot_read_and_saves_no_list_without_it) {
    static const char file[] = "\x69\0\0\0\0\0\0\0"
                               "{\"a\":{\"dtype\":\"F4\",\"shape\":[2],\"data_offsets\":[0,1]},"
                               "\"b\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[1,2]}}xy";
    mx_array_list *list;
    CHECK_OK(mx_arrays_load_memory(file, sizeof file - 1, &list));
    CHECK(!mx_array_list_find(list, "a") && strstr(mx_array_list_problem(list, 0), "F4 is not supported"));
    CHECK(mx_array_list_find(list, "b") && !mx_array_list_problem(list, 1));
    CHECK_FAILS(mx_params_save("unread.params", list), MX_ERR_UNSUPPORTED, "F4");
    CHECK_FAILS(mx_arrays_save("unread.npz", list), MX_ERR_UNSUPPORTED, "F4");
    mx_array_list_free(list);
}

TEST(refuses_the_other_formats_cut_or_damaged) {
    for (int format = 0; format < MX_COUNT(other_formats); format++) {
        unsigned char whole[ROOM];
        mx_array_list *list = sample();
        CHECK_OK(save_images(other_formats[format], list));
        mx_array_list_free(list);
        const size_t size = read_back(other_formats[format], whole);
        CHECK_OK(mx_arrays_load_memory(whole, size, &list));
        mx_array_list_free(list);
        for (size_t cut = 0; cut < size; cut++) CHECK_EQUAL(mx_arrays_load_memory(whole, cut, &list), MX_ERR_FORMAT);
        load_damaged(whole, size, 5000);
    }
}
