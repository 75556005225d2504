/* Images of one byte a channel. Everything here runs on the calling thread, which may be any. */
#pragma once

#include "ndarray/io/buffer.h"

enum { MX_MOST_PIXELS = 1 << 28, MX_LONGEST_SIDE = 1 << 16 };

/* Strides count bytes and may be negative, so crops, flips and quarter turns copy nothing. */
typedef struct mx_image {
    uint8_t *pixels; /* The top left one. */
    int width, height, channels;
    ptrdiff_t column_stride, row_stride;
    void *memory; /* What the image owns, or NULL if it borrows its pixels. */
} mx_image;

typedef struct mx_rectangle {
    int left, top, width, height;
} mx_rectangle;

/* Fails for an image without pixels, or past the limits above. */
mx_status mx_image_check_size(int64_t width, int64_t height);

/* Borrows the elements of an array of (height, width, channels). */
static inline mx_image mx_image_over(void *pixels, int width, int height, int channels) {
    return (mx_image){pixels, width, height, channels, channels, (ptrdiff_t)width * channels, NULL};
}

mx_status mx_image_create(int64_t width, int64_t height, int channels, mx_image *out); /* Checks the size. */
void mx_image_free(mx_image *image);                                                   /* Leaves it zeroed. */

static inline uint8_t *mx_image_row(const mx_image *image, int y) { return image->pixels + y * image->row_stride; }

void mx_image_crop(mx_image *image, mx_rectangle box); /* The box lies within the image. */
void mx_image_flip_left_right(mx_image *image);
void mx_image_flip_top_bottom(mx_image *image);
void mx_image_transpose(mx_image *image);

/* Between images of one size. */
void mx_image_copy(const mx_image *to, const mx_image *from);

/* Moves the image into memory of its own that is just large enough, in row-major order. */
mx_status mx_image_compact(mx_image *image);

/* Writes (channels, height, width) floats from a row-major image: (pixel / 255 - mean) / deviation, by channel. */
void mx_image_to_tensor(float *to, const mx_image *from, const float *mean, const float *deviation);
