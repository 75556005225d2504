/* Our own kernels on the device, against the host. */
#include "stage.h"

#include "ndarray/base/random.h"
#include "ndarray/core/scalar.h"

static void *device_bytes(const void *source, size_t bytes) {
    void *data = mx_array_data(device_array((int64_t)bytes, MX_UINT8));
    if (source) CHECK_OK(mx_device_copy(data, GPU, source, MX_HOST, bytes));
    return data;
}

static void *host_bytes(const void *data, size_t bytes) {
    void *copy = host_memory(bytes);
    CHECK_OK(mx_device_copy(copy, MX_HOST, data, GPU, bytes));
    return copy;
}

static bool same_float(float a, float b) { return isnan(a) ? isnan(b) : mx_float_bits(a) == mx_float_bits(b); }

TEST(device_converts_halves_like_the_host) {
    /* Every float whose last 12 bits are 0, 1 or all ones: all ties of both formats, and their neighbours. */
    enum { COUNT = 3 << 20, HALVES = 1 << 16 };
    float *values = host_memory(COUNT * sizeof *values);
    for (uint32_t i = 0; i < COUNT; i++) values[i] = mx_bits_float((i / 3 << 12) + i % 3 - 1);
    void *out = device_bytes(NULL, COUNT * sizeof(uint32_t));
    launch(kernels()->narrow, 512, 256,
           (kernel_arguments){.in = device_bytes(values, COUNT * sizeof *values), .out = out, .count = COUNT});
    const uint16_t *halves = host_bytes(out, COUNT * sizeof(uint32_t));
    for (int i = 0; i < COUNT; i++)
        CHECK_THAT(same_float(mx_from_float16(halves[2 * i]), mx_from_float16(mx_to_float16(values[i]))) &&
                       same_float(mx_from_bfloat16(halves[2 * i + 1]), mx_from_bfloat16(mx_to_bfloat16(values[i]))),
                   "%a is narrowed differently", values[i]);

    launch(kernels()->widen, 64, 256, (kernel_arguments){.out = out, .count = HALVES});
    const float *wide = host_bytes(out, sizeof(float) * 2 * HALVES);
    for (int i = 0; i < HALVES; i++)
        CHECK_THAT(same_float(wide[2 * i], mx_from_float16((uint16_t)i)) &&
                       same_float(wide[2 * i + 1], mx_from_bfloat16((uint16_t)i)),
                   "%#x is widened differently", i);
    end_stage();
}

TEST(device_runs_packs_reductions_and_shared_memory) {
    enum { ROWS = 64, COLUMNS = 1000, COUNT = ROWS * COLUMNS };
    double *values = random_values(COUNT, MX_BFLOAT16), *expected = host_memory(COUNT * sizeof(double));
    kernel_arguments a = {.in = upload(values, COUNT, MX_BFLOAT16),
                          .out = device_bytes(NULL, COUNT * sizeof(float)),
                          .count = COUNT,
                          .size = COLUMNS};
    launch(kernels()->double_packs, 7, 128, a);
    for (int i = 0; i < COUNT; i++) expected[i] = values[i] *= 2;
    expect_close("16-byte accesses", relative_error(download(a.out, COUNT, MX_BFLOAT16), expected, COUNT), 0);

    a.in = upload(values, COUNT, MX_FLOAT32);
    double totals[ROWS] = {0};
    for (int i = 0; i < COUNT; i++) totals[i / COLUMNS] += exp(values[i]);
    for (int i = 0; i < COUNT; i++) expected[i] = exp(values[i]) / totals[i / COLUMNS];
    for (uint32_t threads = 32; threads <= 1024; threads = threads * 2 + 32) {
        CHECK_OK(gpu()->fill(0, a.out, &(float){NAN}, sizeof(float), COUNT));
        launch(kernels()->softmax_rows, ROWS, threads, a);
        expect_close("block softmax", relative_error(download(a.out, COUNT, MX_FLOAT32), expected, COUNT), 1e-6);
    }

    const mx_gpu_geometry all_shared = {{1}, {256}, (uint32_t)properties()->shared_bytes_per_block};
    a.count = (int64_t)(all_shared.shared_bytes / sizeof(float));
    CHECK(a.count <= COUNT);
    CHECK_OK(gpu()->launch(kernels()->reverse, &all_shared, &a, sizeof a));
    for (int64_t i = 0; i < a.count; i++) expected[i] = values[a.count - 1 - i];
    expect_close("all of shared memory", relative_error(download(a.out, a.count, MX_FLOAT32), expected, a.count), 0);
    end_stage();
}

TEST(device_draws_the_hosts_random_bits) {
    enum { COUNT = 10000 };
    const mx_draw draw = {0x0123456789abcdef, 0xfedcba9876543210};
    const int64_t first = ((int64_t)1 << 32) - COUNT / 2;
    const kernel_arguments a = {.out = device_bytes(NULL, COUNT * sizeof(philox4x32_ctr_t)),
                                .count = COUNT,
                                .size = first,
                                .seed = draw.seed,
                                .number = device_bytes(&draw.number, sizeof draw.number)};
    launch(kernels()->random_blocks, 5, 256, a);
    const philox4x32_ctr_t *blocks = host_bytes(a.out, COUNT * sizeof *blocks);
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j < 4; j++) CHECK_EQUAL(blocks[i].v[j], mx_random_block(draw, (uint64_t)(first + i)).v[j]);
    end_stage();
}

TEST(device_reports_a_bad_index_and_carries_on) {
    enum { COUNT = 100000 };
    double *indices = host_memory(COUNT * sizeof *indices);
    kernel_arguments a = {.in = upload((double[]){5, 6, 7}, 3, MX_FLOAT32),
                          .out = device_bytes(NULL, COUNT * sizeof(float)),
                          .count = COUNT,
                          .size = 3,
                          .fault = properties()->fault,
                          .site = "take"};
    indices[777] = 3;
    a.indices = upload(indices, COUNT, MX_INT32);
    launch(kernels()->gather, 100, 256, a);
    CHECK_FAILS(mx_wait_all(), MX_ERR_ARGUMENT, "take: index 3 is out of range for size 3");
    CHECK_OK(mx_wait_all());

    for (int i = 0; i < COUNT; i++) indices[i] = -2;
    a.indices = upload(indices, COUNT, MX_INT32);
    launch(kernels()->gather, 100, 256, a);
    CHECK_FAILS(mx_device_copy(indices, MX_HOST, a.out, GPU, 4), MX_ERR_ARGUMENT, "index -2 is out of range");

    a.count = 2;
    a.indices = upload((double[]){2, 0}, 2, MX_INT32);
    launch(kernels()->gather, 1, 32, a);
    expect_close("a valid gather", relative_error(download(a.out, 2, MX_FLOAT32), (double[]){7, 5}, 2), 0);
    end_stage();
}

TEST(device_refuses_bad_launches_and_carries_on) {
    mx_gpu_kernel *kernel = kernels()->advance;
    const kernel_arguments a = {.number = upload((double[]){41}, 1, MX_INT64)};
    const mx_gpu_geometry one = {{1}, {1}, 0}, crowded = {{1}, {2048}, 0}, greedy = {{1}, {1}, 1 << 24};
    CHECK_FAILS(gpu()->launch(kernel, &crowded, &a, sizeof a), MX_ERR_DEVICE, "kernel 'advance'");
    CHECK_FAILS(gpu()->launch(kernel, &greedy, &a, sizeof a), MX_ERR_DEVICE, "shared memory");
    CHECK_FAILS(gpu()->compile(0, "", &(const char *){"absent"}, 1, &(mx_gpu_kernel *){NULL}), MX_ERR_DEVICE, "absent");
    CHECK_FAILS(gpu()->launch(kernel, &one, &a, sizeof a - 8), MX_ERR_ARGUMENT, "takes 80 bytes of arguments");
    launch(kernel, 1, 1, a);
    CHECK_NEAR(*download(a.number, 1, MX_INT64), 42, 0);
    end_stage();
}
