/* Every convolution method and product kernel, in float32, against the plain one in float64 on random shapes. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "ops/cpu/block.h"
#include "ops/cpu/conv.h"

static _Thread_local uint64_t state = 1;

static int64_t between(int64_t low, int64_t high) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(state >> 33) % (high - low + 1);
}

/* The same numbers in both precisions, each in an allocation of its exact size. */
typedef struct twin {
    float *single;
    double *exact;
    int64_t count;
} twin;

static twin draw(int64_t count) {
    const twin t = {malloc(mx_max(count, 1) * sizeof(float)), malloc(mx_max(count, 1) * sizeof(double)), count};
    for (int64_t i = 0; i < count; i++) t.exact[i] = t.single[i] = (float)between(-1000, 1000) / 999;
    return t;
}

static void spoil(const twin *t) {
    for (int64_t i = 0; i < t->count; i++) t->exact[i] = t->single[i] = NAN;
}

static void drop(twin *twins, int count) {
    for (int i = 0; i < count; i++) {
        free(twins[i].single);
        free(twins[i].exact);
    }
}

static void check_alike(const twin *t, double tolerance, const char *what, int round) {
    double largest = 1;
    for (int64_t i = 0; i < t->count; i++) largest = fmax(largest, fabs(t->exact[i]));
    for (int64_t i = 0; i < t->count; i++)
        CHECK_THAT(fabs(t->single[i] - t->exact[i]) <= tolerance * largest,
                   "%s, round %d: element %" PRId64 " is %g, not %g", what, round, i, t->single[i], t->exact[i]);
}

static void draw_epilogue(const twin *bias, const twin *residual, mx_epilogue *single, mx_epilogue *exact) {
    const bool biased = between(0, 1), adds = between(0, 1), relu = between(0, 1);
    *single = (mx_epilogue){biased ? bias->single : NULL, adds ? residual->single : NULL, .relu = relu};
    *exact = (mx_epilogue){biased ? bias->exact : NULL, adds ? residual->exact : NULL, .relu = relu};
}

static mx_conv_axis axis_of(int64_t in, int64_t kernel, int64_t stride, int64_t dilate, int64_t pad) {
    const int64_t span = (kernel - 1) * dilate + 1;
    in = mx_max(in, span - 2 * pad);
    return (mx_conv_axis){in, (in + 2 * pad - span) / stride + 1, kernel, stride, dilate, pad};
}

static mx_conv conv_of(int64_t batch, int64_t groups, int64_t in_channels, int64_t out_channels) {
    const mx_conv_axis absent = axis_of(1, 1, 1, 1, 0);
    return (mx_conv){
        (mx_conv_pass)between(0, 2),     MX_FLOAT32, batch, groups, groups * in_channels, groups * out_channels,
        .axes = {absent, absent, absent}};
}

static void run_method(const mx_conv_method *method, const mx_conv *conv) {
    const size_t bytes = method->workspace ? method->workspace(conv) : 0;
    char *workspace = mx_alloc_aligned(bytes + MX_ALIGNMENT);
    memset(workspace, 0xFF, bytes);
    CHECK_OK(method->run(conv, workspace));
    mx_free(workspace);
}

static void check_method(const mx_conv_method *method, mx_conv conv, int round) {
    conv.is_packed = conv.pass == MX_CONV_FORWARD && method->pack && between(0, 1);
    const int64_t x = mx_conv_in_pixels(&conv) * conv.in_channels, y = mx_conv_out_pixels(&conv) * conv.out_channels;
    twin t[] = {draw(y),
                draw(x),
                draw(mx_conv_weight_size(&conv)),
                draw(mx_max(conv.in_channels, conv.out_channels)),
                draw(mx_max(x, y)),
                draw(conv.is_packed ? method->packed_size(&conv) : 0)};
    const twin *result = &t[conv.pass];
    spoil(result);
    mx_conv exact = conv;
    if (conv.pass != MX_CONV_WEIGHT_GRAD) draw_epilogue(&t[3], &t[4], &conv.epilogue, &exact.epilogue);
    conv.y = t[0].single, conv.x = t[1].single, conv.w = t[2].single;
    exact.y = t[0].exact, exact.x = t[1].exact, exact.w = t[2].exact, exact.dtype = MX_FLOAT64;
    if (conv.is_packed) {
        method->pack(&conv, t[5].single);
        conv.w = t[5].single;
    }
    run_method(method, &conv);
    run_method(&mx_conv_im2col, &exact);
    check_alike(result, 1e-5, method->name, round);
    drop(t, MX_COUNT(t));
}

/* `make` gives shapes that the method can do, even if another would be chosen as faster. */
static void check_rounds(const mx_conv_method *method, mx_conv (*make)(void), int rounds) {
    for (int round = 0; round < rounds; round++) {
        CHECK_OK(mx_set_num_threads((int)between(1, 3)));
        const mx_conv conv = make();
        check_method(mx_blocks_suit(MX_FLOAT32) ? method : mx_conv_method_for(&conv), conv, round);
    }
}

static mx_conv_axis any_axis(int64_t longest) {
    const int64_t kernel = between(1, 4), dilate = between(0, 2) ? 1 : between(1, 3);
    return axis_of(between(1, longest), kernel, between(1, 3), dilate, between(0, (kernel - 1) * dilate));
}

static mx_conv any_flat(void) {
    mx_conv conv = conv_of(between(1, 4), 1, between(0, 3) ? between(1, 20) : 32, between(1, between(0, 2) ? 20 : 150));
    const bool is_row = !between(0, 4);
    if (!is_row) conv.axes[1] = any_axis(22);
    conv.axes[2] = any_axis(is_row ? 700 : 22);
    return conv;
}

static mx_conv wide(void) {
    mx_conv conv = conv_of(between(1, 3), 1, between(120, 130), between(125, 135));
    for (int i = 1; i < MX_CONV_AXES; i++) conv.axes[i] = axis_of(between(3, 14), 3, 2, 1, 1);
    return conv;
}

static mx_conv sparse_strides(void) {
    mx_conv conv = conv_of(1, 1, between(1, 4), between(1, 4));
    for (int i = 1; i < MX_CONV_AXES; i++)
        conv.axes[i] = axis_of(between(1, 40), between(5, 16), between(4, 16), 1, between(0, 4));
    return conv;
}

static mx_conv three_by_three(void) {
    const bool is_deep = between(0, 1);
    mx_conv conv = conv_of(between(1, 5), 1, 16 * between(1, is_deep ? 7 : 2), 16 * between(1, is_deep ? 9 : 2));
    for (int i = 1; i < MX_CONV_AXES; i++) conv.axes[i] = axis_of(between(1, is_deep ? 9 : 37), 3, 1, 1, between(0, 2));
    return conv;
}

static mx_conv any_at_all(void) {
    const bool is_depthwise = !between(0, 2);
    mx_conv conv = is_depthwise ? conv_of(between(1, 3), between(2, 40), 1, 1)
                                : conv_of(between(1, 3), between(1, 3), between(1, 17), between(1, 17));
    conv.weights_last = between(0, 1);
    for (int64_t i = between(0, 2); i < MX_CONV_AXES; i++) conv.axes[i] = any_axis(9);
    return conv;
}

static mx_conv one_by_one(void) {
    mx_conv conv = conv_of(between(1, 3), 1, between(1, 70), between(1, 70));
    conv.axes[2] = axis_of(between(1, 200), 1, 1, 1, 0);
    return conv;
}

TEST(pointwise_matches_float64) { check_rounds(&mx_conv_pointwise, one_by_one, 40); }

TEST(direct_matches_float64) {
    check_rounds(&mx_conv_direct, any_flat, 300);
    check_rounds(&mx_conv_direct, wide, 12);
    check_rounds(&mx_conv_direct, sparse_strides, 30);
}

static mx_conv one_filter_a_channel(void) {
    mx_conv conv = conv_of(between(1, 3), 16 * between(1, 9), 1, 1);
    conv.pass = MX_CONV_FORWARD;
    for (int64_t i = between(1, 2); i < MX_CONV_AXES; i++) conv.axes[i] = any_axis(14);
    return conv;
}

TEST(depthwise_matches_float64) { check_rounds(&mx_conv_depthwise, one_filter_a_channel, 40); }

TEST(winograd_matches_float64) { check_rounds(&mx_conv_winograd, three_by_three, 80); }

static mx_conv square(int64_t batch, int64_t channels, int64_t side, int64_t kernel, int64_t stride) {
    mx_conv conv = conv_of(batch, 1, channels, 64);
    conv.axes[1] = conv.axes[2] = axis_of(side, kernel, stride, 1, kernel / 2);
    return conv;
}

TEST(usual_layers_get_their_fast_method) {
    const mx_conv layers[] = {square(64, 64, 32, 3, 1), square(64, 3, 32, 3, 1), square(64, 64, 32, 3, 2),
                              square(1, 512, 7, 3, 1), square(1, 256, 14, 1, 1)};
    const mx_conv_method *fast[] = {&mx_conv_winograd, &mx_conv_direct, &mx_conv_direct, &mx_conv_direct,
                                    &mx_conv_pointwise};
    for (int i = 0; i < MX_COUNT(layers); i++)
        CHECK_EQUAL(mx_conv_method_for(&layers[i]) == fast[i],
                    mx_blocks_suit(MX_FLOAT32) || fast[i] == &mx_conv_pointwise);
}

TEST(im2col_matches_float64) { check_rounds(&mx_conv_im2col, any_at_all, 40); }

static void *convolve_some(void *rounds) {
    for (int round = 0; round < *(int *)rounds; round++) {
        const mx_conv conv = any_at_all();
        check_method(mx_conv_method_for(&conv), conv, round);
    }
    return NULL;
}

TEST(threads_convolve_at_once) {
    pthread_t others[2];
    int rounds = 100;
    for (int i = 0; i < MX_COUNT(others); i++) CHECK(pthread_create(&others[i], NULL, convolve_some, &rounds) == 0);
    convolve_some(&(int){300});
    for (int i = 0; i < MX_COUNT(others); i++) CHECK(pthread_join(others[i], NULL) == 0);
}

TEST(a_forked_child_convolves) {
    CHECK_OK(mx_set_num_threads(2));
    mx_conv grouped = conv_of(4, 2, 16, 16);
    grouped.axes[1] = grouped.axes[2] = axis_of(12, 3, 1, 1, 1);
    check_method(mx_conv_method_for(&grouped), grouped, 0);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        check_method(mx_conv_method_for(&grouped), grouped, 1);
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
}
