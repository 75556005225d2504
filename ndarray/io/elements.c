#include "ndarray/io/elements.h"

#include <string.h>

#include "ndarray/base/cpu.h"

enum { CHUNK_ELEMENTS = 2048 };

static void swap_bytes(void *data, int64_t count, size_t size) {
    uint16_t *halves = data;
    uint32_t *words = data;
    uint64_t *longs = data;
    for (int64_t i = 0; size == 2 && i < count; i++) halves[i] = __builtin_bswap16(halves[i]);
    for (int64_t i = 0; size == 4 && i < count; i++) words[i] = __builtin_bswap32(words[i]);
    for (int64_t i = 0; size == 8 && i < count; i++) longs[i] = __builtin_bswap64(longs[i]);
}

/* To twice the size, in place, and so from the end. */
static void widen(unsigned char *data, size_t count, size_t size, bool is_unsigned) {
    for (size_t i = count; i-- > 0;) {
        const bool is_negative = !is_unsigned && data[(i + 1) * size - 1] > INT8_MAX;
        memmove(data + 2 * i * size, data + i * size, size);
        memset(data + (2 * i + 1) * size, is_negative ? UINT8_MAX : 0, size);
    }
}

mx_status mx_decode_elements(unsigned char *data, int64_t count, mx_stored_type type) {
    if (type.is_big_endian) swap_bytes(data, count, type.size);
    if (type.size < mx_dtype_size(type.dtype)) widen(data, (size_t)count, type.size, type.is_unsigned);
    for (int64_t i = 0; type.dtype == MX_BOOL && i < count; i++) data[i] = data[i] != 0; /* Kernels count on 0 or 1. */
    for (int64_t i = 0; type.is_unsigned && type.size == 8 && i < count; i++)
        if (data[8 * i + 7] > INT8_MAX)
            return mx_fail(MX_ERR_UNSUPPORTED, "uint64 is loaded as int64, and a value is too large for that");
    return MX_OK;
}

static mx_status read_decoded(mx_reader *reader, unsigned char *data, int64_t count, mx_stored_type type) {
    MX_TRY(mx_reader_read(reader, data, (size_t)count * type.size));
    return mx_decode_elements(data, count, type);
}

static mx_status read_column_major(mx_reader *reader, mx_ndarray *array, mx_stored_type type) {
    const mx_shape *shape = &array->shape;
    const size_t size = mx_dtype_size(type.dtype);
    int64_t strides[MX_MAX_RANK], index[MX_MAX_RANK] = {0}, place = 0;
    for (int axis = 0; axis < shape->rank; axis++) strides[axis] = mx_shape_span(shape, axis + 1, shape->rank);

    _Alignas(int64_t) unsigned char chunk[CHUNK_ELEMENTS * sizeof(int64_t)];
    unsigned char *data = mx_array_data(array);
    for (int64_t left = mx_shape_size(shape); left > 0; left -= CHUNK_ELEMENTS) {
        const int64_t count = mx_min(left, CHUNK_ELEMENTS);
        MX_TRY(read_decoded(reader, chunk, count, type));
        for (size_t i = 0; i < (size_t)count; i++) {
            memcpy(data + (size_t)place * size, chunk + i * size, size);
            for (int axis = 0; axis < shape->rank; axis++) {
                place += strides[axis];
                if (++index[axis] < shape->dims[axis]) break;
                place -= index[axis] * strides[axis];
                index[axis] = 0;
            }
        }
    }
    return MX_OK;
}

mx_status mx_read_elements(mx_reader *reader, const mx_shape *shape, mx_stored_type type, mx_element_order order,
                           mx_ndarray **out) {
    const int64_t count = mx_shape_size(shape);
    MX_TRY(mx_reader_expect(reader, (uint64_t)count, type.size));
    mx_ndarray *array;
    MX_TRY(mx_array_new(shape, type.dtype, MX_HOST, &array));
    const mx_status status = order == MX_COLUMN_MAJOR ? read_column_major(reader, array, type)
                                                      : read_decoded(reader, mx_array_data(array), count, type);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}

/* Booleans are read, as they are checked on the way. So are elements that would not be aligned. */
mx_status mx_map_elements(mx_reader *reader, const mx_shape *shape, mx_stored_type type, mx_ndarray **out) {
    const uint64_t count = (uint64_t)mx_shape_size(shape);
    MX_TRY(mx_reader_expect(reader, count, type.size));
    mx_ndarray *array = NULL;
    if (mx_stored_type_is_ours(type) && type.dtype != MX_BOOL && reader->position % type.size == 0)
        MX_TRY(mx_array_map(mx_reader_mapped_file(reader), reader->position, shape, type.dtype, &array));
    if (!array) return mx_read_elements(reader, shape, type, MX_ROW_MAJOR, out);
    const mx_status status = mx_reader_skip(reader, count * type.size);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}
