/* Turning an image upright, as its file's metadata says. */
#pragma once

#include "ndarray/image/image.h"

/* Borrowed bytes. Zeroed, they are absent. */
typedef struct mx_metadata_block {
    const void *bytes;
    size_t size;
} mx_metadata_block;

/* What precedes EXIF data in a JPEG file, and in some PNG files. */
#define MX_EXIF_HEADER "Exif\0"

/* XMP counts only if EXIF has no orientation, as in Pillow. Data that is damaged counts as absent. */
mx_status mx_image_orient(mx_image *image, mx_metadata_block exif, mx_metadata_block xmp);
