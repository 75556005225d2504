/* Elements as other programs store them: in either byte order, in integer types that we lack, or column-major. */
#pragma once

#include "ndarray/io/reader.h"

typedef struct mx_stored_type {
    mx_dtype dtype;   /* What it is loaded as. */
    uint8_t size;     /* At most the dtype's. Only integers are narrower. */
    bool is_unsigned; /* Set only where the dtype is signed. */
    bool is_big_endian;
} mx_stored_type;

/* Whether the bytes are those of an array in memory. */
static inline bool mx_stored_type_is_ours(mx_stored_type type) {
    return type.size == mx_dtype_size(type.dtype) && !type.is_unsigned && !type.is_big_endian;
}

typedef enum mx_element_order { MX_ROW_MAJOR, MX_COLUMN_MAJOR } mx_element_order;

/* Makes a host array, and takes no other memory. */
mx_status mx_read_elements(mx_reader *reader, const mx_shape *shape, mx_stored_type type, mx_element_order order,
                           mx_ndarray **out);

/* The same for row-major elements, which are mapped instead if they and the file allow it. */
mx_status mx_map_elements(mx_reader *reader, const mx_shape *shape, mx_stored_type type, mx_ndarray **out);

/* Turns stored elements into ours in place. There must be room for those. */
mx_status mx_decode_elements(unsigned char *data, int64_t count, mx_stored_type type);
