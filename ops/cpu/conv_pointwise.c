/* A kernel of one tap that visits every pixel is a matrix product as it stands. */
#include "ops/cpu/conv.h"
#include "ops/cpu/gemm.h"

enum { WEIGHTS_PER_THREAD = 1 << 14, MANY_PIXELS = 1024 };

/* A product's threads divide its result. A small weight gradient goes to the direct method, whose threads divide the
 * pixels. */
static bool pointwise_suits(const mx_conv *conv) {
    for (const mx_conv_axis *axis = conv->axes; axis < conv->axes + MX_CONV_AXES; axis++)
        if (axis->kernel != 1 || axis->stride != 1 || axis->pad != 0) return false;
    const bool is_long_sum = conv->pass == MX_CONV_WEIGHT_GRAD && mx_conv_out_pixels(conv) >= MANY_PIXELS &&
                             mx_conv_weight_size(conv) <= (int64_t)WEIGHTS_PER_THREAD * mx_conv_threads(conv);
    return conv->groups == 1 && !(is_long_sum && mx_conv_direct.suits(conv));
}

static mx_gemm_args product_of(const mx_conv *conv) {
    const int64_t pixels = mx_conv_out_pixels(conv), in = conv->in_channels, out = conv->out_channels;
    const mx_gemm_operand x = {.data = conv->x}, w = {.data = conv->w}, y = {.data = conv->y};
    const mx_gemm_operand w_t = {.data = conv->w, .transposed = true}, y_t = {.data = conv->y, .transposed = true};
    mx_gemm_args g = {.m = pixels, .n = out, .k = in, .a = x, .b = w_t, .c = conv->y, .b_is_packed = conv->is_packed};
    if (conv->pass == MX_CONV_DATA_GRAD)
        g = (mx_gemm_args){.m = pixels, .n = in, .k = out, .a = y, .b = w, .c = conv->x};
    if (conv->pass == MX_CONV_WEIGHT_GRAD)
        g = (mx_gemm_args){.m = out, .n = in, .k = pixels, .a = y_t, .b = x, .c = conv->w};
    g.dtype = g.a.dtype = g.b.dtype = conv->dtype;
    g.alpha = 1;
    g.epilogue = conv->epilogue;
    return g;
}

static mx_status pointwise_run(const mx_conv *conv, char *workspace) {
    const mx_gemm_args g = product_of(conv);
    return mx_gemm(&g);
}

static int64_t pointwise_packed_bytes(const mx_conv *conv) {
    const mx_gemm_args g = product_of(conv);
    return mx_gemm_packed_size(&g) * (int64_t)mx_dtype_size(conv->dtype);
}

static void pointwise_pack(const mx_conv *conv, void *packed) {
    const mx_gemm_args g = product_of(conv);
    mx_gemm_pack(&g, packed);
}

const mx_conv_method mx_conv_pointwise = {.name = "pointwise",
                                          .suits = pointwise_suits,
                                          .run = pointwise_run,
                                          .packed_bytes = pointwise_packed_bytes,
                                          .pack = pointwise_pack};
