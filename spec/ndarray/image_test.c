/* What Lua cannot reach: failing allocations inside the codecs, the edits and the queue. */
#include "check.h"

#include <endian.h>
#include <zlib.h>

#include "ndarray/base/account.h"
#include "ndarray/image/codec.h"
#include "ndarray/image/queue.h"
#include "ndarray/io/records.h"

enum { SIDE = 24, HEADER_BYTES = 24, IMAGES = 6, CROP = 5 };

static const mx_edit edits[] = {
    {.kind = MX_EDIT_PAD, .width = 2, .height = 2},
    {.kind = MX_EDIT_RESIZE_SHORT, .width = 9, .interp = MX_FILTER_SMOOTH_CUBIC},
    {.kind = MX_EDIT_RANDOM_CROP, .width = CROP, .height = CROP},
};

static mx_status encode(bool is_jpeg, mx_buffer *file) {
    static uint8_t pixels[SIDE * SIDE * 3];
    const mx_image image = mx_image_over(pixels, SIDE, SIDE, 3);
    return is_jpeg ? mx_jpeg_encode(&image, 90, file) : mx_png_encode(&image, file);
}

static mx_status save_image(bool is_jpeg) {
    mx_buffer file = {0};
    mx_status status = encode(is_jpeg, &file);
    if (status == MX_OK) status = mx_write_bytes(is_jpeg ? "a.jpg" : "a.png", file.data, file.size);
    mx_free(file.data);
    return status;
}

static void write_record(mx_writer *writer, const void *context) {
    const mx_buffer *file = context;
    uint8_t record[HEADER_BYTES + 1024] = {0};
    CHECK(file->size <= sizeof record - HEADER_BYTES);
    memcpy(record + HEADER_BYTES, file->data, file->size);
    mx_records_write(writer, record, HEADER_BYTES + file->size);
}

static mx_status drain(const char *records, int workers) {
    const mx_image_recipe recipe = {records, {MX_COLORS_RGB, true}, edits, MX_COUNT(edits)};
    mx_image_queue *queue;
    MX_TRY(mx_image_queue_create(&recipe, workers, &queue));
    mx_status status = MX_OK;
    for (int i = 0; i < IMAGES && status == MX_OK; i++)
        status = mx_image_queue_push(queue, i % 2 ? "a.jpg" : "a.png", 0, i);
    for (int i = 0; i < IMAGES / 2 && status == MX_OK; i++) { /* The rest are freed with the queue. */
        mx_image image = {0};
        mx_buffer header = {0};
        status = mx_image_queue_pop(queue, &image, &header);
        CHECK(status != MX_OK || (image.width == CROP && header.size == (records ? HEADER_BYTES : 0)));
        mx_image_free(&image);
        mx_free(header.data);
    }
    mx_image_queue_free(queue);
    return status;
}

static mx_status save_and_load(void *context) {
    MX_TRY(save_image(true));
    MX_TRY(save_image(false));
    return drain(NULL, 0);
}

static mx_status load_records(void *context) { return drain("a.rec", *(const int *)context); }

TEST(saves_and_loads_images_when_allocations_fail) { check_allocation_failures(save_and_load, NULL); }

TEST(loads_records_when_allocations_fail_on_any_thread) {
    mx_buffer file = {0};
    CHECK_OK(encode(false, &file));
    CHECK_OK(mx_write_file("a.rec", write_record, &file));
    mx_free(file.data);
    for (int workers = 0; workers <= 3; workers += 3) check_allocation_failures(load_records, &workers);
}

static mx_status turn(void *context) {
    static const char exif[] = "MM\0*\0\0\0\x08\0\2"           /* The header, and two entries: */
                               "\x01\x0f\0\2\0\0\0\3ab\0\0"    /* a maker, */
                               "\x01\x12\0\3\0\0\0\1\0\6\0\0"; /* and orientation 6. */
    mx_image image = mx_image_over((uint8_t[2]){0}, 2, 1, 1);
    MX_TRY(mx_image_orient(&image, (mx_metadata_block){exif, sizeof exif}, (mx_metadata_block){0}));
    CHECK_EQUAL(image.height, 2);
    return MX_OK;
}

TEST(turns_an_image_or_fails_when_allocations_fail) { check_allocation_failures(turn, NULL); }

static mx_status decode_in_a_megabyte(const mx_buffer *file) {
    mx_account *account = mx_account_open(), *outer = mx_account_swap(account);
    account->limit = 1 << 20;
    const mx_status status = mx_image_decode(file->data, file->size, (mx_decoding){0}, &(mx_image){0});
    mx_account_close(mx_account_swap(outer));
    return status;
}

TEST(makes_no_room_for_more_pixels_than_a_file_can_hold) {
    enum { PNG_CHUNK = 12, PNG_SIZES = 16, PNG_CHECKSUM = 29, JPEG_SIZES = 5 };
    mx_buffer png = {0}, jpeg = {0};
    CHECK_OK(encode(false, &png));
    const uint32_t sides[] = {htobe32(1 << 14), htobe32(1 << 14)};
    memcpy(png.data + PNG_SIZES, sides, sizeof sides);
    const uint32_t checksum = htobe32((uint32_t)crc32(0, png.data + PNG_CHUNK, PNG_CHECKSUM - PNG_CHUNK));
    memcpy(png.data + PNG_CHECKSUM, &checksum, sizeof checksum);
    CHECK_FAILS(decode_in_a_megabyte(&png), MX_ERR_FORMAT, "cut short");

    CHECK_OK(encode(true, &jpeg));
    uint8_t *frame = memmem(jpeg.data, jpeg.size, "\xff\xc0", 2);
    memcpy(frame + JPEG_SIZES, (uint16_t[]){htobe16(1 << 14), htobe16(1 << 14)}, 2 * sizeof(uint16_t));
    CHECK_FAILS(decode_in_a_megabyte(&jpeg), MX_ERR_FORMAT, "cut short");
    mx_free(png.data);
    mx_free(jpeg.data);
}
