/* What decoding shares between formats. */
#include <string.h>

#include "ndarray/image/codec.h"
#include "ndarray/io/reader.h"

static bool has_alpha(const mx_image *image) { return image->channels % 2 == 0; }

/* A PNG file may hold its whole picture in what 8-bit colours leave out: ids in the low bytes, or strokes in alpha. */
static mx_status check_not_blacked_out(const mx_image *image) {
    const int colors = image->channels - has_alpha(image), low_bits = mx_image_is_16_bit(image) ? 8 : 0;
    int first[4] = {0};
    bool is_blank = true;
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++)
            for (int c = 0; c < image->channels; c++) {
                const void *pixel = mx_image_pixel(image, x, y);
                const int sample = low_bits ? ((const uint16_t *)pixel)[c] : ((const uint8_t *)pixel)[c];
                if (c < colors && sample >> low_bits) return MX_OK;
                if (x == 0 && y == 0) first[c] = sample;
                is_blank = is_blank && sample == first[c];
            }
    if (is_blank) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "it would come out all black, as %s; read it with flag = -1",
                   low_bits ? "its 16-bit colours are all below 256" : "its picture is in its alpha channel");
}

/* In place. Each pixel keeps its address, so the strides hold. */
static void keep_high_bytes(mx_image *image) {
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++) {
            uint8_t *bytes = mx_image_pixel(image, x, y);
            const uint16_t *samples = mx_image_pixel(image, x, y);
            for (int c = 0; c < image->channels; c++) bytes[c] = (uint8_t)(samples[c] >> 8);
        }
    image->sample_size = 1;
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

static mx_status reduce(mx_image *image, mx_colors wanted) {
    if (wanted == MX_COLORS_AS_INDICES && image->channels > 1)
        return mx_fail(MX_ERR_FORMAT, "expected a palette or grey image for its indices, got %d channels",
                       image->channels);
    if (wanted == MX_COLORS_AS_INDICES || wanted == MX_COLORS_AS_STORED) return MX_OK;
    if (has_alpha(image) || mx_image_is_16_bit(image)) MX_TRY(check_not_blacked_out(image));
    if (has_alpha(image)) image->channels--;
    if (mx_image_is_16_bit(image)) keep_high_bytes(image);
    if (wanted == MX_COLORS_GREY && image->channels > 1) make_grey(image);
    return MX_OK;
}

static bool is_jpeg(const uint8_t *head, size_t size) { return size >= 2 && memcmp(head, "\xff\xd8", 2) == 0; }

static mx_status check_kind(const uint8_t *head, size_t size) {
    if (is_jpeg(head, size) || (size >= 4 && memcmp(head, "\x89PNG", 4) == 0)) return MX_OK;
    return mx_refuse_kind("a JPEG or PNG image", head, size);
}

mx_status mx_image_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *out) {
    MX_TRY(check_kind(bytes, size));
    mx_image image = {0};
    mx_status status = (is_jpeg(bytes, size) ? mx_jpeg_decode : mx_png_decode)(bytes, size, how, &image);
    if (status == MX_OK) status = reduce(&image, how.colors);
    if (status != MX_OK) {
        mx_image_free(&image);
        return status == MX_ERR_ARGUMENT ? MX_ERR_FORMAT : status;
    }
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
