/* What decoding shares between formats. */
#include <string.h>

#include "ndarray/image/codec.h"
#include "ndarray/io/reader.h"

enum { TIFF_HEADER_BYTES = 8, TIFF_ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112 };

static uint32_t tiff_number(const uint8_t *exif, size_t offset, int bytes) {
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++) number = number << 8 | exif[offset + (exif[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

static uint32_t find_orientation(const uint8_t *exif, size_t size) {
    const size_t directory = size < TIFF_HEADER_BYTES ? size : tiff_number(exif, 4, 4);
    if (directory + 2 > size) return 0;
    size_t entry = directory + 2;
    for (uint32_t left = tiff_number(exif, directory, 2); left > 0 && entry + TIFF_ENTRY_BYTES <= size; left--) {
        if (tiff_number(exif, entry, 2) == ORIENTATION_TAG) return tiff_number(exif, entry + 8, 2);
        entry += TIFF_ENTRY_BYTES;
    }
    return 0;
}

void mx_image_orient(mx_image *image, const uint8_t *exif, size_t size) {
    const uint32_t orientation = find_orientation(exif, size), corner = (orientation - 1) % 4;
    if (orientation < 1 || orientation > 8) return;
    if (orientation > 4) mx_image_transpose(image);
    if (corner == 1 || corner == 2) mx_image_flip_left_right(image);
    if (corner == 2 || corner == 3) mx_image_flip_top_bottom(image);
}

/* In place, with the weights of ITU-R BT.601. */
static void make_grey(mx_image *image) {
    for (int y = 0; y < image->height; y++) {
        uint8_t *row = mx_image_row(image, y);
        for (int x = 0; x < image->width; x++) {
            uint8_t *rgb = row + x * image->column_stride;
            rgb[0] = (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16);
        }
    }
    image->channels = 1;
}

static bool is_jpeg(const uint8_t *head, size_t size) { return size >= 2 && memcmp(head, "\xff\xd8", 2) == 0; }

static mx_status check_kind(const uint8_t *head, size_t size) {
    if (is_jpeg(head, size) || (size >= 4 && memcmp(head, "\x89PNG", 4) == 0)) return MX_OK;
    return mx_refuse_kind("a JPEG or PNG image", head, size);
}

mx_status mx_image_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *out) {
    MX_TRY(check_kind(bytes, size));
    mx_image image = {0};
    const mx_status status = (is_jpeg(bytes, size) ? mx_jpeg_decode : mx_png_decode)(bytes, size, how, &image);
    if (status != MX_OK) {
        mx_image_free(&image);
        return status == MX_ERR_ARGUMENT ? MX_ERR_FORMAT : status;
    }
    if (how.colors == MX_COLORS_GREY && image.channels > 1) make_grey(&image);
    *out = image;
    return MX_OK;
}

static mx_status read_whole(mx_reader *reader, void *result) {
    MX_TRY(check_kind(reader->head, reader->head_size));
    return mx_read_rest(reader, result);
}

mx_status mx_image_load(const char *path, mx_decoding how, mx_image *out) {
    mx_buffer file = {0};
    mx_status status = mx_parse_file(path, MX_AS_IT_IS, read_whole, &file);
    if (status == MX_OK) {
        status = mx_image_decode(file.data, file.size, how, out);
        if (status != MX_OK) mx_error_prepend("cannot load '%s': ", path);
    }
    mx_buffer_free(&file);
    return status;
}
