/* A host that uses OpenMP itself. */
#include "check.h"
#include "mx.h"
#include "ndarray/core/array.h"

enum { BATCH = 4, CHANNELS = 64, GROUPS = 4, SIDE = 24, WEIGHTS = CHANNELS * CHANNELS / GROUPS * 3 * 3 };

/* On ones, the gradient of each weight is the number of output pixels. */
static void check_grouped_convolution(void) {
    static const char *const attrs[] = {"kernel", "(3, 3)", "num_filter", "64", "num_group", "4", "no_bias", "1", NULL};
    const mx_shape shapes[] = {MX_SHAPE(BATCH, CHANNELS, SIDE, SIDE), MX_SHAPE(CHANNELS, CHANNELS / GROUPS, 3, 3)};
    mx_ndarray *inputs[2], *grad, *y = NULL;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(mx_array_new(&shapes[i], MX_FLOAT32, MX_HOST, &inputs[i]));
        CHECK_OK(mx_array_fill(inputs[i], 1));
    }
    CHECK_OK(mx_autograd_attach_grad(inputs[1], &grad));
    mx_autograd_set_recording(true);
    CHECK_OK(mx_invoke("Convolution", inputs, 2, attrs, &y, 1));
    mx_autograd_set_recording(false);
    CHECK_OK(mx_autograd_backward(y, NULL, false));
    float slopes[WEIGHTS];
    CHECK_OK(mx_ndarray_read(grad, slopes, MX_FLOAT32, WEIGHTS));
    for (int i = 0; i < WEIGHTS; i++) CHECK_NEAR(slopes[i], BATCH * (SIDE - 2) * (SIDE - 2), 0.01);
    mx_ndarray *const all[] = {inputs[0], inputs[1], grad, y};
    for (int i = 0; i < MX_COUNT(all); i++) mx_ndarray_release(all[i]);
}

TEST(differentiates_inside_the_hosts_parallel_region) {
    CHECK_OK(mx_set_num_threads(2));
#pragma omp parallel num_threads(3)
    check_grouped_convolution();
}
