/* Images of 8 or 16 bits a channel. Everything here runs on the calling thread, which may be any. */
#pragma once

#include "ndarray/io/buffer.h"

enum { MX_MOST_PIXELS = 1 << 28, MX_LONGEST_SIDE = 1 << 16 };

/* Strides count bytes and may be negative, so crops, flips and quarter turns copy nothing. */
typedef struct mx_image {
    uint8_t *pixels; /* The top left one. */
    int width, height, channels;
    int sample_size; /* In bytes: a channel of a pixel is a uint8_t or a uint16_t. */
    ptrdiff_t column_stride, row_stride;
    void *memory; /* What the image owns, or NULL if it borrows its pixels. */
} mx_image;

typedef struct mx_rectangle {
    int left, top, width, height;
} mx_rectangle;

/* Fails for an image without pixels, or past the limits above. */
mx_status mx_image_check_size(int64_t width, int64_t height);

/* Borrows the bytes of an array of (height, width, channels). */
static inline mx_image mx_image_over(void *pixels, int width, int height, int channels) {
    return (mx_image){pixels, width, height, channels, 1, channels, (ptrdiff_t)width * channels, NULL};
}

/* Checks the size. */
mx_status mx_image_create(int64_t width, int64_t height, int channels, int sample_size, mx_image *out);
void mx_image_free(mx_image *image); /* Leaves it zeroed. */

static inline bool mx_image_is_16_bit(const mx_image *image) { return image->sample_size == sizeof(uint16_t); }

static inline uint8_t *mx_image_row(const mx_image *image, int y) { return image->pixels + y * image->row_stride; }

static inline void *mx_image_pixel(const mx_image *image, int x, int y) {
    return mx_image_row(image, y) + x * image->column_stride;
}

void mx_image_crop(mx_image *image, mx_rectangle box); /* The box lies within the image. */
void mx_image_flip_left_right(mx_image *image);
void mx_image_flip_top_bottom(mx_image *image);
void mx_image_transpose(mx_image *image);

/* Between images of one size and kind. */
void mx_image_copy(const mx_image *to, const mx_image *from);

/* Writes the samples of a 16-bit image in row-major order. */
void mx_image_to_int32(int32_t *to, const mx_image *from);

/* Moves the image into memory of its own that is just large enough, in row-major order. */
mx_status mx_image_compact(mx_image *image);

/* Writes (channels, height, width) floats from a row-major image: (pixel / white - mean) / deviation, by channel,
 * where white is 255 or 65535. */
void mx_image_to_tensor(float *to, const mx_image *from, const float *mean, const float *deviation);
