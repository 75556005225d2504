#include "ndarray/image/image.h"

#include <inttypes.h>
#include <string.h>

#include "ndarray/image/simd.h"

mx_status mx_image_check_size(int64_t width, int64_t height) {
    if (mx_min(width, height) > 0 && mx_max(width, height) <= MX_LONGEST_SIDE && width * height <= MX_MOST_PIXELS)
        return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT,
                   "expected an image of 1 to %d pixels, at most %d a side, got %" PRId64 " x %" PRId64, MX_MOST_PIXELS,
                   MX_LONGEST_SIDE, width, height);
}

mx_status mx_image_create(int64_t width, int64_t height, int channels, mx_image *out) {
    MX_TRY(mx_image_check_size(width, height));
    void *memory = mx_alloc((size_t)(width * height * channels));
    if (!memory) return MX_ERR_MEMORY;
    *out = mx_image_over(memory, (int)width, (int)height, channels);
    out->memory = memory;
    return MX_OK;
}

void mx_image_free(mx_image *image) {
    mx_free(image->memory);
    *image = (mx_image){0};
}

void mx_image_crop(mx_image *image, mx_rectangle box) {
    image->pixels += box.top * image->row_stride + box.left * image->column_stride;
    image->width = box.width;
    image->height = box.height;
}

void mx_image_flip_left_right(mx_image *image) {
    image->pixels += (image->width - 1) * image->column_stride;
    image->column_stride = -image->column_stride;
}

void mx_image_flip_top_bottom(mx_image *image) {
    image->pixels += (image->height - 1) * image->row_stride;
    image->row_stride = -image->row_stride;
}

void mx_image_transpose(mx_image *image) {
    const mx_image old = *image;
    *image = (mx_image){old.pixels, old.height, old.width, old.channels, old.row_stride, old.column_stride, old.memory};
}

MX_IMAGE_INLINE void copy_pixels(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from, ptrdiff_t from_stride,
                                 int count, size_t channels) {
    for (int x = 0; x < count; x++) memcpy(to + x * to_stride, from + x * from_stride, channels);
}

void mx_image_copy(const mx_image *to, const mx_image *from) {
    const int channels = from->channels, width = from->width;
    for (int y = 0; y < from->height; y++) {
        uint8_t *target = mx_image_row(to, y);
        const uint8_t *source = mx_image_row(from, y);
        if (to->column_stride == channels && from->column_stride == channels)
            memcpy(target, source, (size_t)width * channels);
        else if (channels == 3)
            copy_pixels(target, to->column_stride, source, from->column_stride, width, 3);
        else
            copy_pixels(target, to->column_stride, source, from->column_stride, width, channels);
    }
}

mx_status mx_image_compact(mx_image *image) {
    mx_image compact;
    MX_TRY(mx_image_create(image->width, image->height, image->channels, &compact));
    mx_image_copy(&compact, image);
    mx_image_free(image);
    *image = compact;
    return MX_OK;
}

MX_IMAGE_INLINE void to_planes(float *restrict to, const uint8_t *restrict from, int64_t count, int channels,
                               const float *mean, const float *deviation) {
    for (int c = 0; c < channels; c++) {
        const float shift = mean[c], divisor = deviation[c];
        for (int64_t i = 0; i < count; i++) to[c * count + i] = ((float)from[i * channels + c] / 255 - shift) / divisor;
    }
}

MX_IMAGE_INLINE void to_tensor(float *to, const mx_image *from, const float *mean, const float *deviation) {
    const int64_t count = (int64_t)from->width * from->height;
    switch (from->channels) { /* Only a constant stride vectorises. */
    case 1: to_planes(to, from->pixels, count, 1, mean, deviation); break;
    case 3: to_planes(to, from->pixels, count, 3, mean, deviation); break;
    default: to_planes(to, from->pixels, count, from->channels, mean, deviation); break;
    }
}

MX_IMAGE_AVX2 static void to_tensor_avx2(float *to, const mx_image *from, const float *mean, const float *deviation) {
    to_tensor(to, from, mean, deviation);
}

void mx_image_to_tensor(float *to, const mx_image *from, const float *mean, const float *deviation) {
    if (mx_simd_level() >= MX_SIMD_AVX2)
        to_tensor_avx2(to, from, mean, deviation);
    else
        to_tensor(to, from, mean, deviation);
}
