/* PNG, through libpng. Its simplified interface would apply gamma and blend alpha, which other frameworks do not. Its
 * progressive reader takes whatever bytes there are, so a file may end anywhere after its last pixel. */
#include <ctype.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/watch.h"
#include "ndarray/image/codec.h"
#include "ndarray/io/reader.h"

enum { IDAT = 0x49444154 /* The type of the chunks that hold pixels. */ };

/* What libpng's callbacks report. An error jumps back to the function here that called libpng, and no further. */
typedef struct outcome {
    mx_status status;
    bool is_out_of_memory;
} outcome;

static void require(png_structp png, mx_status status) {
    ((outcome *)png_get_error_ptr(png))->status = status;
    if (status != MX_OK) png_longjmp(png, 1);
}

static void on_error(png_structp png, const char *reason) {
    const outcome *o = png_get_error_ptr(png);
    require(png, o->is_out_of_memory ? MX_ERR_MEMORY : mx_fail(MX_ERR_FORMAT, "the PNG data is damaged: %s", reason));
}

static void on_warning(png_structp png, const char *reason) {}

static void *allocate(png_structp png, png_alloc_size_t bytes) {
    void *memory = mx_alloc(bytes);
    if (!memory) ((outcome *)png_get_mem_ptr(png))->is_out_of_memory = true;
    return memory;
}

static void release(png_structp png, void *memory) { mx_free(memory); }

typedef struct reading {
    mx_decoding how;
    size_t file_size;
    mx_image *image;
    int last_pass;
    bool has_all_pixels, has_ended;
} reading;

static mx_status refuse_as_cut_short(void) { return mx_fail(MX_ERR_FORMAT, "the PNG data is cut short"); }

static void on_header(png_structp png, png_infop info) {
    reading *r = png_get_progressive_ptr(png);
    const png_uint_32 width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    require(png, mx_image_check_size(width, height));
    if (png_get_rowbytes(png, info) * height / MX_DEFLATE_BEST_RATIO > r->file_size)
        require(png, refuse_as_cut_short());

    (r->how.colors == MX_COLORS_AS_INDICES ? png_set_packing : png_set_expand)(png);
    if (r->how.colors == MX_COLORS_RGB) png_set_gray_to_rgb(png);
    png_set_swap(png); /* To little-endian. */
    r->last_pass = png_set_interlace_handling(png) - 1;
    png_read_update_info(png, info);
    const int sample_size = png_get_bit_depth(png, info) / 8;
    require(png, mx_image_create(width, height, png_get_channels(png, info), sample_size, r->image));
}

static void on_row(png_structp png, png_bytep row, png_uint_32 y, int pass) {
    reading *r = png_get_progressive_ptr(png);
    require(png, mx_check_interrupt());
    if (y >= (png_uint_32)r->image->height) return;
    png_progressive_combine_row(png, mx_image_row(r->image, (int)y), row);
    r->has_all_pixels |= pass == r->last_pass && (int)y == r->image->height - 1;
}

static void on_end(png_structp png, png_infop info) { ((reading *)png_get_progressive_ptr(png))->has_ended = true; }

/* What changes after setjmp lives in the caller, where a jump leaves it intact. */
static void try_reading(png_structp png, png_infop info, const uint8_t *bytes, reading *r) {
    if (setjmp(png_jmpbuf(png))) return;
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    if (r->how.is_oriented) {
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "tEXt\0zTXt\0iTXt", 3);
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, (png_const_bytep) "eXIf", 1); /* As it is. */
    }
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_progressive_read_fn(png, r, on_header, on_row, on_end);
    png_process_data(png, info, (png_bytep)bytes, r->file_size);
}

static char *find_text(png_structp png, png_infop info, const char *key) {
    png_textp texts;
    for (int i = png_get_text(png, info, &texts, NULL); i-- > 0;)
        if (strcmp(texts[i].key, key) == 0) return texts[i].text;
    return NULL;
}

/* In place. ImageMagick stores metadata as text: three lines of heading, and then lines of hexadecimal digits. */
static mx_metadata_block decode_raw_profile(char *text) {
    size_t size = 0;
    const char *at = text;
    for (int line = 0; at && line < 3; line++) at = strchr(at + (line > 0), '\n');
    for (; at && *(at += strspn(at, " \r\n")) && isxdigit((uint8_t)at[0]) && isxdigit((uint8_t)at[1]); at += 2)
        text[size++] = (char)strtol((char[]){at[0], at[1], '\0'}, NULL, 16);
    return (mx_metadata_block){text, size};
}

static mx_status orient(png_structp png, png_infop info, mx_image *image) {
    png_unknown_chunkp chunks;
    const mx_metadata_block exif = png_get_unknown_chunks(png, info, &chunks)
                                       ? (mx_metadata_block){chunks->data, chunks->size}
                                       : decode_raw_profile(find_text(png, info, "Raw profile type exif"));
    const char *xmp = find_text(png, info, "XML:com.adobe.xmp");
    return mx_image_orient(image, exif, (mx_metadata_block){xmp, xmp ? strlen(xmp) : 0});
}

static mx_status read_file(png_structp png, png_infop info, const uint8_t *bytes, reading *r) {
    const outcome *o = png_get_error_ptr(png);
    try_reading(png, info, bytes, r);
    if (o->is_out_of_memory) return MX_ERR_MEMORY; /* libpng may have gone on without a chunk. */
    const bool is_past_pixels = r->has_all_pixels && png_get_io_chunk_type(png) != IDAT;
    if (o->status != MX_OK && !is_past_pixels) return o->status;
    if (r->has_all_pixels) return orient(png, info, r->image);
    return r->has_ended ? mx_fail(MX_ERR_FORMAT, "the PNG data is damaged: it lacks pixels") : refuse_as_cut_short();
}

mx_status mx_png_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *image) {
    outcome o = {0};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &o, on_error, on_warning, &o, allocate, release);
    png_infop info = png_create_info_struct(png);
    reading r = {.how = how, .file_size = size, .image = image};
    const mx_status status = info ? read_file(png, info, bytes, &r) : MX_ERR_MEMORY;
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

static void append_bytes(png_structp png, png_bytep bytes, size_t count) {
    require(png, mx_buffer_append(png_get_io_ptr(png), bytes, count));
}

static void flush_nothing(png_structp png) {}

static void try_writing(png_structp png, png_infop info, const mx_image *image, mx_buffer *file) {
    static const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
    if (setjmp(png_jmpbuf(png))) return;
    png_set_write_fn(png, file, append_bytes, flush_nothing);
    png_set_IHDR(png, info, image->width, image->height, 8 * image->sample_size, types[image->channels - 1],
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    png_set_swap(png);
    for (int y = 0; y < image->height; y++) png_write_row(png, mx_image_row(image, y));
    png_write_end(png, NULL);
}

mx_status mx_png_encode(const mx_image *image, mx_buffer *file) {
    if (image->channels > 4) return mx_fail(MX_ERR_SHAPE, "expected 1 to 4 channels for PNG, got %d", image->channels);
    outcome o = {0};
    png_structp png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, &o, on_error, on_warning, &o, allocate, release);
    png_infop info = png_create_info_struct(png);
    if (info) try_writing(png, info, image, file);
    png_destroy_write_struct(&png, &info);
    return o.is_out_of_memory ? MX_ERR_MEMORY : o.status;
}
