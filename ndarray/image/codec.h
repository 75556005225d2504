/* JPEG and PNG files. */
#pragma once

#include "ndarray/image/image.h"

typedef enum mx_colors { MX_COLORS_AS_STORED = -1, MX_COLORS_GREY, MX_COLORS_RGB } mx_colors; /* MXNet's `flag`. */

typedef struct mx_decoding {
    mx_colors colors; /* Only as stored is alpha kept. */
    bool is_oriented; /* Whether to turn the image as its EXIF data says. */
} mx_decoding;

/* The format is told by the content. A file that is damaged, cut short or too large gives MX_ERR_FORMAT. */
mx_status mx_image_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *out);
mx_status mx_image_load(const char *path, mx_decoding how, mx_image *out);

/* Both take a row-major image and an empty `file`. JPEG holds 1 or 3 channels, and PNG 1 to 4. */
mx_status mx_jpeg_encode(const mx_image *image, int quality, mx_buffer *file);
mx_status mx_png_encode(const mx_image *image, mx_buffer *file);

/* For mx_image_decode. They may give RGB where grey was asked for, and on failure may leave an image to free. */
mx_status mx_jpeg_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *image);
mx_status mx_png_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *image);

/* Turns an image upright. `exif` starts at its TIFF header; if it is damaged, nothing happens. */
void mx_image_orient(mx_image *image, const uint8_t *exif, size_t size);
