#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

#include "ndarray/base/cpu.h"
#include "ndarray/core/array.h"

/* Small enough for every dtype, and with a period that no dimension below shares. */
static double value_at(int64_t index) { return (double)(index % 113); }

static mx_ndarray *counting(mx_shape shape) {
    mx_ndarray *array;
    CHECK_OK(mx_array_new(&shape, MX_FLOAT64, MX_HOST, &array));
    double *values = mx_array_data(array);
    for (int64_t i = 0; i < mx_shape_size(&shape); i++) values[i] = value_at(i);
    return array;
}

static double stored_at(const mx_ndarray *array, int64_t position) {
    double value;
    mx_convert(&value, MX_FLOAT64, (char *)mx_array_data(array) + position * mx_dtype_size(array->dtype), array->dtype,
               1);
    return value;
}

static mx_ndarray *channels_last_copy(const mx_ndarray *plain, mx_dtype dtype) {
    mx_ndarray *copy;
    CHECK_OK(mx_array_new(&plain->shape, dtype, MX_HOST, &copy));
    copy->storage->layout = MX_CHANNELS_LAST;
    CHECK_OK(mx_array_assign(copy, plain));
    return copy;
}

static void check_layouts(mx_shape shape, mx_dtype dtype) {
    const int64_t size = mx_shape_size(&shape), channels = shape.dims[1], pixels = shape.dims[2] * shape.dims[3];
    mx_ndarray *plain = counting(shape), *turned = channels_last_copy(plain, dtype);
    for (int64_t i = 0; i < size; i++) {
        const int64_t image = i / (channels * pixels), channel = i / pixels % channels, pixel = i % pixels;
        CHECK_NEAR(stored_at(turned, (image * pixels + pixel) * channels + channel), value_at(i), 0);
    }

    const mx_tensor sum = mx_array_tensor(plain), term = mx_array_tensor(turned);
    mx_tensor_accumulate(&sum, &term);
    CHECK_OK(mx_array_make_plain(turned));
    for (int64_t i = 0; i < size; i++) {
        CHECK_NEAR(stored_at(plain, i), 2 * value_at(i), 0);
        CHECK_NEAR(stored_at(turned, i), value_at(i), 0);
    }
    mx_ndarray_release(plain);
    mx_ndarray_release(turned);
}

TEST(changes_layout_at_every_element_size) {
    const mx_shape shapes[] = {MX_SHAPE(2, 3, 4, 5), MX_SHAPE(2, 1, 3, 3), MX_SHAPE(0, 3, 2, 2),
                               MX_SHAPE(3, 67, 17, 11)};
    const mx_dtype dtypes[] = {MX_UINT8, MX_FLOAT16, MX_FLOAT32, MX_FLOAT64};
    CHECK_OK(mx_set_num_threads(3));
    for (int s = 0; s < MX_COUNT(shapes); s++)
        for (int d = 0; d < MX_COUNT(dtypes); d++) check_layouts(shapes[s], dtypes[d]);
}

TEST(a_view_sees_channels_last_storage_in_row_major_order) {
    mx_ndarray *plain = counting(MX_SHAPE(2, 3, 2, 2)), *turned = channels_last_copy(plain, MX_FLOAT32), *second;
    CHECK_OK(mx_array_view(turned, 12, &MX_SHAPE(12), &second));
    mx_ndarray_release(turned); /* The view keeps the storage. */
    for (int i = 0; i < 12; i++) CHECK_NEAR(stored_at(second, i), 12 + i, 0);
    CHECK_FAILS(mx_array_view(second, 1, &MX_SHAPE(12), &turned), MX_ERR_SHAPE, "does not fit");
    mx_ndarray_release(plain);
    mx_ndarray_release(second);
    CHECK_EQUAL(mx_memory_live(), 0);
}

TEST(copies_between_views_that_overlap) {
    enum { SIZE = 100000 };
    mx_ndarray *whole = counting(MX_SHAPE(SIZE + 1)), *head, *tail;
    CHECK_OK(mx_array_view(whole, 0, &MX_SHAPE(SIZE), &head));
    CHECK_OK(mx_array_view(whole, 1, &MX_SHAPE(SIZE), &tail));
    const uint64_t version = whole->storage->version;
    CHECK_OK(mx_array_assign(tail, head));
    CHECK(whole->storage->version > version);
    for (int i = 0; i < SIZE; i++) CHECK_NEAR(stored_at(whole, i + 1), value_at(i), 0);
    mx_ndarray_release(whole);
    mx_ndarray_release(head);
    mx_ndarray_release(tail);
}

TEST(refuses_bad_shapes_dtypes_and_buffers) {
    const int64_t dims[] = {(int64_t)1 << 40, (int64_t)1 << 40, 0, -2, 1, 1, 1, 1, 1};
    mx_ndarray *array = NULL;
    CHECK_FAILS(mx_ndarray_create(dims, 3, MX_FLOAT32, MX_HOST, &array), MX_ERR_SHAPE, "too large");
    CHECK_FAILS(mx_ndarray_create(dims + 3, 1, MX_FLOAT32, MX_HOST, &array), MX_ERR_SHAPE, "-2");
    CHECK_FAILS(mx_ndarray_create(dims, 9, MX_FLOAT32, MX_HOST, &array), MX_ERR_SHAPE, "at most 8");
    CHECK_FAILS(mx_ndarray_create(NULL, 0, (mx_dtype)9, MX_HOST, &array), MX_ERR_DTYPE, "code 9");
    CHECK(!array);
    CHECK_OK(mx_ndarray_create(NULL, 0, MX_FLOAT32, MX_HOST, &array));
    CHECK_FAILS(mx_ndarray_write(array, dims, MX_INT64, 2), MX_ERR_SHAPE, "the buffer has 2");
    mx_ndarray_release(array);
}

static mx_status make_and_view(void *context) {
    mx_ndarray *tiny = NULL, *images = NULL, *flat = NULL;
    mx_status status = mx_array_zeros(&MX_SHAPE(2), MX_INT8, MX_HOST, &tiny);
    if (status == MX_OK) status = mx_array_zeros(&MX_SHAPE(2, 3, 8, 8), MX_FLOAT32, MX_HOST, &images);
    if (status == MX_OK) {
        images->storage->layout = MX_CHANNELS_LAST;
        status = mx_array_view(images, 0, &MX_SHAPE(384), &flat);
    }
    mx_ndarray_release(tiny);
    mx_ndarray_release(images);
    mx_ndarray_release(flat);
    return status;
}

TEST(survives_every_allocation_failing) { check_allocation_failures(make_and_view, NULL); }

TEST(works_in_a_child_forked_after_threaded_work) {
    enum { SIZE = 64 * MX_WORK_PER_THREAD, PATIENCE_SECONDS = 20 };
    CHECK_OK(mx_set_num_threads(4));
    mx_ndarray *array;
    CHECK_OK(mx_array_zeros(&MX_SHAPE(SIZE), MX_FLOAT32, MX_HOST, &array));
    const pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        CHECK_EQUAL(mx_num_threads(), 4);
        CHECK_OK(mx_array_fill(array, 7));
        CHECK_NEAR(stored_at(array, SIZE - 1), 7, 0);
        _exit(0);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
    CHECK_EQUAL(mx_num_threads(), 4);
    mx_ndarray_release(array);
}
