/* IDX: two zero bytes, a type code, the rank, 32-bit dimensions and the elements, all big-endian. */
#include <endian.h>

#include "mx/io.h"
#include "ndarray/base/error.h"
#include "ndarray/io/elements.h"

/* The size is 0 for a code that means nothing. */
static const mx_stored_type element_types[] = {
    [0x08] = {MX_UINT8, .size = 1}, [0x09] = {MX_INT8, .size = 1},    [0x0B] = {MX_INT32, .size = 2},
    [0x0C] = {MX_INT32, .size = 4}, [0x0D] = {MX_FLOAT32, .size = 4}, [0x0E] = {MX_FLOAT64, .size = 8},
};

static mx_status read_idx(mx_reader *reader, void *result) {
    struct {
        uint8_t zeros[2], type, rank;
    } header = {0};
    if (reader->head_size > 0) MX_TRY(mx_reader_read(reader, &header, sizeof header));
    if (header.zeros[0] || header.zeros[1] || header.type >= MX_COUNT(element_types) ||
        !element_types[header.type].size)
        return mx_refuse_kind("an IDX file", reader->head, reader->head_size);
    mx_stored_type type = element_types[header.type];
    type.is_big_endian = true;

    int64_t dims[UINT8_MAX];
    for (int axis = 0; axis < header.rank; axis++) {
        uint32_t dim;
        MX_TRY(mx_reader_read(reader, &dim, sizeof dim));
        dims[axis] = be32toh(dim);
    }
    mx_shape shape;
    if (mx_shape_make(dims, header.rank, &shape) != MX_OK) return MX_ERR_FORMAT;
    return mx_read_elements(reader, &shape, type, MX_ROW_MAJOR, result);
}

mx_status mx_idx_load(const char *path, mx_ndarray **out) {
    mx_ndarray *array = NULL;
    const mx_status status = mx_parse_file(path, MX_MAY_BE_GZIPPED, read_idx, &array);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}
