/* Whole steps, recorded once and replayed. */
#include <pthread.h>

#include "stage.h"

#include "ndarray/base/random.h"

enum { SIDE = 8, PIXELS = SIDE * SIDE, WIDTH = 32, IMAGE = PIXELS * WIDTH, WEIGHTS = WIDTH * WIDTH, SEED = 7 };

/* Descends on half the squared norm of a 1x1 convolution of random images: x = draw, y = x * w, w -= rate y' x. */
typedef struct step {
    mx_gpu_task convolution, gradient;
    mx_gpu_call convolve, multiply;
    kernel_arguments draw, descend;
    double *weights; /* The host's. */
} step;

static step make_step(void) {
    step s = {.convolution = convolution_task(MX_GPU_CONVOLUTION, MX_FLOAT32, 1, WIDTH, WIDTH, SIDE, 1, 1),
              .gradient = gemm_task(MX_FLOAT32, WIDTH, WIDTH, PIXELS, true, false),
              .weights = random_values(WEIGHTS, MX_FLOAT32)};
    void *x = mx_array_data(device_array(IMAGE, MX_FLOAT32)), *y = mx_array_data(device_array(IMAGE, MX_FLOAT32));
    void *w = upload(s.weights, WEIGHTS, MX_FLOAT32), *gradient = mx_array_data(device_array(WEIGHTS, MX_FLOAT32));
    s.convolve = (mx_gpu_call){.operands = {x, w, y}};
    s.multiply = (mx_gpu_call){.operands = {y, x, gradient}, .alpha = 1, .beta = 1};
    s.draw = (kernel_arguments){.out = x, .count = IMAGE, .seed = SEED, .number = upload(&(double){0}, 1, MX_INT64)};
    s.descend =
        (kernel_arguments){.in = gradient, .out = w, .count = WEIGHTS, .rate = upload(&(double){0}, 1, MX_FLOAT32)};
    CHECK_OK(prepare_call(&s.convolution, &s.convolve));
    CHECK_OK(prepare_call(&s.gradient, &s.multiply));
    return s;
}

static void queue_step(const step *s) {
    launch(kernels()->draw, 8, 256, s->draw);
    launch(kernels()->advance, 1, 1, s->draw);
    CHECK_OK(gpu()->run(0, &s->convolution, &s->convolve));
    CHECK_OK(gpu()->fill(0, s->multiply.operands[MX_GPU_C], &(float){0}, sizeof(float), WEIGHTS));
    CHECK_OK(gpu()->run(0, &s->gradient, &s->multiply));
    launch(kernels()->descend, 4, 256, s->descend);
}

static void step_on_host(step *s, uint64_t number, float rate) {
    double x[IMAGE], y[IMAGE], gradient[WEIGHTS];
    for (uint64_t i = 0; i < IMAGE; i++) x[i] = mx_random_unit_float(mx_random_block((mx_draw){SEED, number}, i).v[0]);
    reference_run(&s->convolution, (double *[]){x, s->weights, y}, 1, 0);
    reference_run(&s->gradient, (double *[]){y, x, gradient}, 1, 0);
    for (int i = 0; i < WEIGHTS; i++) s->weights[i] -= rate * gradient[i];
}

static mx_gpu_graph *capture_step(const step *s) {
    mx_gpu_graph *graph;
    queue_step(s); /* Draw 0, at a rate of 0. */
    CHECK_OK(gpu()->begin_capture(0));
    queue_step(s);
    CHECK_OK(gpu()->end_capture(0, &graph));
    return graph;
}

static void replay_and_compare(step *s, mx_gpu_graph *graph) {
    for (uint64_t number = 1; number <= 20; number++) {
        const float rate = 2e-3F / (float)number;
        CHECK_OK(mx_device_copy((void *)s->descend.rate, GPU, &rate, MX_HOST, sizeof rate));
        CHECK_OK(gpu()->replay(graph));
        step_on_host(s, number, rate);
    }
    gpu()->free_graph(graph);
    const double *weights = download(s->descend.out, WEIGHTS, MX_FLOAT32);
    expect_close("weights after 20 replays", relative_error(weights, s->weights, WEIGHTS), 1e-5);
    end_stage();
}

TEST(device_replays_a_training_step) {
    step s = make_step();
    replay_and_compare(&s, capture_step(&s));
}

TEST(device_replays_after_its_plans_have_left_the_cache) {
    step s = make_step();
    mx_gpu_graph *graph = capture_step(&s);
    for (int64_t m = 1; m <= 1100; m++) {
        const mx_gpu_task other = gemm_task(MX_FLOAT32, m, 8, 8, false, false);
        CHECK_OK(gpu()->prepare(0, &other, &(size_t){0}));
    }
    CHECK_OK(gpu()->begin_capture(0));
    CHECK_FAILS(gpu()->run(0, &s.convolution, &s.convolve), MX_ERR_STATE, "has not run before");
    CHECK_OK(gpu()->end_capture(0, NULL));
    replay_and_compare(&s, graph);
}

static void *fill_with_ones(void *array) {
    CHECK_OK(mx_array_fill(array, 1));
    return NULL;
}

TEST(device_keeps_a_capture_intact) {
    step s = make_step();
    mx_gpu_graph *earlier = capture_step(&s), *graph;
    mx_ndarray *bystander = device_array(4, MX_FLOAT32);
    void *block;
    float value = 0;
    CHECK_OK(gpu()->allocate(0, 1 << 20, &block));
    CHECK_FAILS(gpu()->end_capture(0, &graph), MX_ERR_STATE, "no work");

    CHECK_OK(gpu()->begin_capture(0));
    pthread_t other;
    CHECK(pthread_create(&other, NULL, fill_with_ones, bystander) == 0);
    CHECK_FAILS(gpu()->begin_capture(0), MX_ERR_STATE, "being captured");
    CHECK_FAILS(mx_wait_all(), MX_ERR_STATE, "being captured");
    CHECK_FAILS(gpu()->replay(earlier), MX_ERR_STATE, "being captured");
    CHECK_FAILS(gpu()->allocate(0, 1, &(void *){NULL}), MX_ERR_STATE, "being captured");
    CHECK_FAILS(mx_device_copy(&value, MX_HOST, block, GPU, sizeof value), MX_ERR_STATE, "being captured");
    CHECK_FAILS(mx_device_copy(block, GPU, &value, MX_HOST, sizeof value), MX_ERR_STATE, "being captured");
    gpu()->deallocate(0, block);
    gpu()->free_graph(earlier);
    queue_step(&s);
    CHECK_OK(gpu()->end_capture(0, &graph));

    pthread_join(other, NULL);
    CHECK_NEAR(download(mx_array_data(bystander), 4, MX_FLOAT32)[3], 1, 0);
    replay_and_compare(&s, graph);
}
