/* PNG, through libpng. Its simplified reader would apply gamma and blend alpha, which other frameworks do not. */
#include <png.h>
#include <string.h>

#include "ndarray/core/watch.h"
#include "ndarray/image/codec.h"
#include "ndarray/io/reader.h"
#include "ndarray/io/system.h"

typedef struct input {
    const uint8_t *next;
    size_t left;
    bool is_out_of_memory;
    mx_status status;
} input;

static void require(png_structp png, mx_status status) {
    ((input *)png_get_error_ptr(png))->status = status;
    if (status != MX_OK) png_longjmp(png, 1);
}

static void on_error(png_structp png, const char *reason) {
    const input *in = png_get_error_ptr(png);
    require(png, in->is_out_of_memory ? MX_ERR_MEMORY : mx_fail(MX_ERR_FORMAT, "the PNG data is damaged: %s", reason));
}

static void on_warning(png_structp png, const char *reason) {}

static void *allocate(png_structp png, png_alloc_size_t bytes) {
    void *memory = mx_alloc(bytes);
    if (!memory) ((input *)png_get_mem_ptr(png))->is_out_of_memory = true;
    return memory;
}

static void release(png_structp png, void *memory) { mx_free(memory); }

static void expect_bytes(png_structp png, size_t count) {
    const input *in = png_get_io_ptr(png);
    if (count > in->left) require(png, mx_fail(MX_ERR_FORMAT, "the PNG data is cut short"));
}

static void take_bytes(png_structp png, png_bytep to, size_t count) {
    input *in = png_get_io_ptr(png);
    expect_bytes(png, count);
    memcpy(to, in->next, count);
    in->next += count;
    in->left -= count;
}

static void read_image(png_structp png, png_infop info, mx_decoding how, mx_image *image) {
    /* Texts and profiles may be compressed, and are of no use to us. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    const png_uint_32 width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    require(png, mx_image_check_size(width, height));
    expect_bytes(png, png_get_rowbytes(png, info) * height / MX_DEFLATE_BEST_RATIO);

    png_set_expand(png);
    png_set_strip_16(png);
    if (how.colors != MX_COLORS_AS_STORED) png_set_strip_alpha(png);
    if (how.colors == MX_COLORS_RGB) png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    require(png, mx_image_create(width, height, png_get_channels(png, info), image));
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < image->height; y++) {
            require(png, mx_check_interrupt());
            png_read_row(png, mx_image_row(image, y), NULL);
        }
    png_read_end(png, info);

    png_bytep exif;
    png_uint_32 size;
    if (how.is_oriented && png_get_eXIf_1(png, info, &size, &exif)) mx_image_orient(image, exif, size);
}

/* What changes after setjmp lives in the caller, where a jump leaves it intact. */
static void try_reading(png_structp png, png_infop info, mx_decoding how, mx_image *image) {
    if (!setjmp(png_jmpbuf(png))) read_image(png, info, how, image);
}

mx_status mx_png_decode(const uint8_t *bytes, size_t size, mx_decoding how, mx_image *image) {
    input in = {.next = bytes, .left = size};
    png_structp png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &in, on_error, on_warning, &in, allocate, release);
    png_infop info = png_create_info_struct(png);
    if (info) {
        png_set_read_fn(png, &in, take_bytes);
        try_reading(png, info, how, image);
    }
    png_destroy_read_struct(&png, &info, NULL);
    /* Short of memory, libpng goes on without some chunks, the orientation's among them. */
    return in.is_out_of_memory ? MX_ERR_MEMORY : in.status;
}

mx_status mx_png_encode(const mx_image *image, mx_buffer *file) {
    static const png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
    if (image->channels > MX_COUNT(formats))
        return mx_fail(MX_ERR_SHAPE, "expected 1 to 4 channels for PNG, got %d", image->channels);
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = image->width,
                     .height = image->height,
                     .format = formats[image->channels - 1]};
    MX_TRY(mx_buffer_extend(file, PNG_IMAGE_PNG_SIZE_MAX(png)));
    errno = 0;
    if (png_image_write_to_memory(&png, file->data, &file->size, false, image->pixels, 0, NULL)) return MX_OK;
    return mx_library_failure(MX_ERR_FORMAT, png.message);
}
