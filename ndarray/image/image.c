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

mx_status mx_image_create(int64_t width, int64_t height, int channels, int sample_size, mx_image *out) {
    MX_TRY(mx_image_check_size(width, height));
    const int pixel_size = channels * sample_size;
    void *memory = mx_alloc((size_t)(width * height * pixel_size));
    if (!memory) return MX_ERR_MEMORY;
    *out = (mx_image){memory, (int)width, (int)height, channels, sample_size, pixel_size, width * pixel_size, memory};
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
    image->width = old.height;
    image->height = old.width;
    image->column_stride = old.row_stride;
    image->row_stride = old.column_stride;
}

MX_IMAGE_INLINE void copy_pixels(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from, ptrdiff_t from_stride,
                                 int count, size_t pixel_size) {
    for (int x = 0; x < count; x++) memcpy(to + x * to_stride, from + x * from_stride, pixel_size);
}

void mx_image_copy(const mx_image *to, const mx_image *from) {
    const int pixel_size = from->channels * from->sample_size, width = from->width;
    for (int y = 0; y < from->height; y++) {
        uint8_t *target = mx_image_row(to, y);
        const uint8_t *source = mx_image_row(from, y);
        if (to->column_stride == pixel_size && from->column_stride == pixel_size)
            memcpy(target, source, (size_t)width * pixel_size);
        else if (pixel_size == 3)
            copy_pixels(target, to->column_stride, source, from->column_stride, width, 3);
        else
            copy_pixels(target, to->column_stride, source, from->column_stride, width, pixel_size);
    }
}

void mx_image_to_int32(int32_t *to, const mx_image *from) {
    for (int y = 0; y < from->height; y++)
        for (int x = 0; x < from->width; x++)
            for (int c = 0; c < from->channels; c++) *to++ = ((const uint16_t *)mx_image_pixel(from, x, y))[c];
}

mx_status mx_image_compact(mx_image *image) {
    mx_image compact;
    MX_TRY(mx_image_create(image->width, image->height, image->channels, image->sample_size, &compact));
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

static void to_tensor_16_bit(float *to, const mx_image *from, const float *mean, const float *deviation) {
    const int64_t count = (int64_t)from->width * from->height;
    const uint16_t *samples = mx_image_pixel(from, 0, 0);
    for (int c = 0; c < from->channels; c++)
        for (int64_t i = 0; i < count; i++)
            to[c * count + i] = ((float)samples[i * from->channels + c] / UINT16_MAX - mean[c]) / deviation[c];
}

void mx_image_to_tensor(float *to, const mx_image *from, const float *mean, const float *deviation) {
    if (mx_image_is_16_bit(from))
        to_tensor_16_bit(to, from, mean, deviation);
    else if (mx_simd_level() >= MX_SIMD_AVX2)
        to_tensor_avx2(to, from, mean, deviation);
    else
        to_tensor(to, from, mean, deviation);
}
