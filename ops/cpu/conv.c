/* Choosing a method, and what all of them share. */
#include "ops/cpu/conv.h"

#include <string.h>

#include "ops/cpu/block.h"

/* Fastest first. The last suits everything. */
static const mx_conv_method *const methods[] = {
    &mx_conv_pointwise, &mx_conv_winograd, &mx_conv_sliding, &mx_conv_depthwise, &mx_conv_direct, &mx_conv_im2col,
};

static bool is_empty(const mx_conv *conv) {
    return !mx_conv_in_pixels(conv) || !mx_conv_out_pixels(conv) || !conv->in_channels || !conv->out_channels;
}

void mx_conv_finish(const mx_conv *conv) {
    const mx_epilogue *epilogue = &conv->epilogue;
    if (conv->pass == MX_CONV_FORWARD)
        mx_epilogue_apply(epilogue, conv->dtype, conv->y, mx_conv_out_pixels(conv), conv->out_channels,
                          conv->out_channels);
    if (conv->pass == MX_CONV_DATA_GRAD)
        mx_epilogue_apply(epilogue, conv->dtype, conv->x, mx_conv_in_pixels(conv), conv->in_channels,
                          conv->in_channels);
}

static mx_status run_empty(const mx_conv *conv, char *workspace) {
    const size_t size = mx_dtype_size(conv->dtype);
    switch (conv->pass) {
    case MX_CONV_FORWARD: memset(conv->y, 0, mx_conv_out_pixels(conv) * conv->out_channels * size); break;
    case MX_CONV_DATA_GRAD: memset(conv->x, 0, mx_conv_in_pixels(conv) * conv->in_channels * size); break;
    case MX_CONV_WEIGHT_GRAD: memset(conv->w, 0, mx_conv_weight_size(conv) * size); break;
    }
    mx_conv_finish(conv);
    return MX_OK;
}

const mx_conv_method *mx_conv_method_for(const mx_conv *conv) {
    static const mx_conv_method empty = {.name = "empty", .run = run_empty};
    if (is_empty(conv)) return &empty;
    int i = 0;
    while (i < MX_COUNT(methods) - 1 && !methods[i]->suits(conv)) i++;
    return methods[i];
}

bool mx_conv_takes_dtype(const mx_conv *conv) {
    return conv->dtype != MX_BFLOAT16 || (mx_blocks_suit(conv->dtype) && mx_conv_method_for(conv) != &mx_conv_im2col);
}

int mx_conv_threads(const mx_conv *conv) {
    const double products = (double)mx_conv_out_pixels(conv) * (double)mx_conv_weight_size(conv);
    return products >= 16.0 * MX_WORK_PER_THREAD ? mx_num_threads() : 1;
}

int64_t mx_conv_packed_bytes(const mx_conv *conv) {
    const mx_conv_method *method = mx_conv_method_for(conv);
    return method->pack ? method->packed_bytes(conv) : mx_conv_weight_size(conv) * (int64_t)mx_dtype_size(conv->dtype);
}

void mx_conv_pack(const mx_conv *conv, void *packed) {
    const mx_conv_method *method = mx_conv_method_for(conv);
    if (method->pack)
        method->pack(conv, packed);
    else
        memcpy(packed, conv->w, mx_conv_weight_size(conv) * mx_dtype_size(conv->dtype));
}

size_t mx_conv_workspace(const mx_conv *conv) {
    const mx_conv_method *method = mx_conv_method_for(conv);
    return method->workspace ? method->workspace(conv) : 0;
}

mx_status mx_conv_run(const mx_conv *conv, char *workspace) { return mx_conv_method_for(conv)->run(conv, workspace); }
