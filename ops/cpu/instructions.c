#include "ops/cpu/instructions.h"

enum { FIRST_OF_A = 4, FIRST_OF_B = 6, TILES = 8 };

static int rows_in(int tile, int depth_bytes) { return tile >= FIRST_OF_B ? depth_bytes / 4 : MX_AMX_ROWS; }

static int row_bytes_in(int tile, int depth_bytes) {
    return tile >= FIRST_OF_A && tile < FIRST_OF_B ? depth_bytes : MX_AMX_ROW_BYTES;
}

#if MX_HAS_INSTRUCTIONS

void mx_tiles_begin(int depth_bytes) {
    _Alignas(64) struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[2 * TILES];
        uint8_t rows[2 * TILES];
    } shapes = {.palette = 1};
    for (int tile = 0; tile < TILES; tile++) {
        shapes.row_bytes[tile] = (uint16_t)row_bytes_in(tile, depth_bytes);
        shapes.rows[tile] = (uint8_t)rows_in(tile, depth_bytes);
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

/* The system then need not save the tiles when it switches threads. */
void mx_tiles_end(void) { __asm__ volatile("tilerelease" ::); }

#else

enum { WORDS = MX_AMX_ROW_BYTES / sizeof(int32_t) };

typedef int32_t tile_row[WORDS];

static _Thread_local tile_row tiles[TILES][MX_AMX_ROWS];
static _Thread_local int configured_depth; /* In bytes. */

void mx_tiles_begin(int depth_bytes) { configured_depth = depth_bytes; }
void mx_tiles_end(void) { configured_depth = 0; }

/* The processor faults too, on tiles that are not configured. */
static tile_row *rows_of(int tile) {
    if (!configured_depth) __builtin_trap();
    return tiles[tile];
}

static float flushed(float value) { return fabsf(value) < 0x1p-126F ? value * 0 : value; }
static float half_of(int32_t pair, int which) { return flushed(mx_from_bfloat16((uint32_t)pair >> 16 * which)); }

float mx_model_dot_pair(float sum, int32_t a, int32_t b) {
    return flushed(flushed(flushed(sum) + half_of(a, 1) * half_of(b, 1)) + half_of(a, 0) * half_of(b, 0));
}

int32_t mx_model_dot_quad(int32_t sum, int32_t a, int32_t b, bool a_is_signed) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a_is_signed ? (int8_t)(a >> shift) : (uint8_t)(a >> shift)) * (int8_t)(b >> shift);
    return sum;
}

void mx_model_tile_load(int tile, const void *data, int64_t stride) {
    for (int r = 0; r < rows_in(tile, configured_depth); r++)
        memcpy(rows_of(tile)[r], (const char *)data + r * stride, row_bytes_in(tile, configured_depth));
}

void mx_model_tile_store(int tile, void *data, int64_t stride) {
    for (int r = 0; r < MX_AMX_ROWS; r++) memcpy((char *)data + r * stride, rows_of(tile)[r], MX_AMX_ROW_BYTES);
}

static int32_t add_product(int32_t sum, int32_t a, int32_t b, mx_dtype a_dtype) {
    if (a_dtype != MX_BFLOAT16) return mx_model_dot_quad(sum, a, b, a_dtype == MX_INT8);
    return (int32_t)mx_float_bits(mx_model_dot_pair(mx_bits_float((uint32_t)sum), a, b));
}

void mx_model_tile_dot(int c, int a, int b, mx_dtype a_dtype) {
    tile_row *sums = rows_of(c), *left = rows_of(a), *right = rows_of(b);
    for (int r = 0; r < MX_AMX_ROWS; r++)
        for (int k = 0; k < configured_depth / 4; k++)
            for (int j = 0; j < WORDS; j++) sums[r][j] = add_product(sums[r][j], left[r][k], right[k][j], a_dtype);
}

#endif
