/* MXNet's lists of arrays. docs/files.md gives the layout. */
#include <inttypes.h>
#include <string.h>

#include "ndarray/core/alloc.h"
#include "ndarray/core/cpu.h"
#include "ndarray/core/error.h"
#include "ndarray/io/formats.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are read and written as they lie in memory");

static const uint64_t list_magic = 0x112;

/* An array's first word. In version 0 that is the rank instead. */
static const uint32_t v1_magic = 0xF993FAC8, v2_magic = 0xF993FAC9, v3_magic = 0xF993FACA;

enum { DENSE, ROW_SPARSE, CSR };

typedef struct file_header {
    uint64_t magic, reserved, count;
} file_header;

typedef struct element_header {
    int32_t device_type, device_id, dtype;
} element_header;

#define READ(reader, variable) mx_reader_read(reader, &(variable), sizeof(variable))
#define WRITE(writer, variable) mx_writer_bytes(writer, &(variable), sizeof(variable))

static mx_status read_storage_type(mx_reader *reader) {
    int32_t type;
    MX_TRY(READ(reader, type));
    if (type == DENSE) return MX_OK;
    if (type != ROW_SPARSE && type != CSR) return mx_fail(MX_ERR_FORMAT, "there is no storage type %" PRId32, type);
    return mx_fail(MX_ERR_UNSUPPORTED, "%s storage is not supported; in MXNet, save it after tostype('default')",
                   type == CSR ? "csr" : "row_sparse");
}

/* The shape of an absent array comes out unknown. */
static mx_status read_shape(mx_reader *reader, uint32_t first_word, mx_shape *shape) {
    const bool v0 = first_word < v1_magic || first_word > v3_magic, v3 = first_word == v3_magic;
    int32_t rank = (int32_t)first_word;
    if (!v0) MX_TRY(READ(reader, rank));
    if (rank == (v3 ? MX_UNKNOWN : 0)) {
        *shape = MX_UNKNOWN_SHAPE;
        return MX_OK;
    }
    if (rank < 0 || rank > MX_MAX_RANK)
        return mx_fail(MX_ERR_FORMAT, "expected at most %d dimensions, got %" PRIu32, MX_MAX_RANK, (uint32_t)rank);

    *shape = (mx_shape){.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        MX_TRY(mx_reader_read(reader, &shape->dims[axis], v0 ? sizeof(uint32_t) : sizeof(int64_t)));
    const mx_status status = v3 ? mx_shape_check_size(shape) : mx_shape_make(shape->dims, rank, shape);
    return status == MX_OK ? MX_OK : MX_ERR_FORMAT;
}

static mx_status check_dtype(int32_t code) {
    static const char *const lacking[] = {[8] = "int16", [9] = "uint16", [10] = "uint32", [11] = "uint64"};
    if (mx_dtype_is_valid(code)) return MX_OK;
    if (code < 0 || code >= MX_COUNT(lacking)) return mx_fail(MX_ERR_FORMAT, "there is no dtype %" PRId32, code);
    return mx_fail(MX_ERR_UNSUPPORTED, "the dtype %s is not supported", lacking[code]);
}

/* Leaves *out alone for an absent array. */
static mx_status read_array(mx_reader *reader, mx_ndarray **out) {
    uint32_t first_word;
    MX_TRY(READ(reader, first_word));
    if (first_word == v2_magic || first_word == v3_magic) MX_TRY(read_storage_type(reader));
    mx_shape shape;
    MX_TRY(read_shape(reader, first_word, &shape));
    if (!mx_shape_is_known(&shape)) return MX_OK;

    element_header header;
    MX_TRY(READ(reader, header));
    MX_TRY(check_dtype(header.dtype));
    const mx_dtype dtype = (mx_dtype)header.dtype;
    MX_TRY(mx_reader_array(reader, &shape, dtype, mx_dtype_size(dtype), out));
    if (dtype == MX_BOOL) { /* Kernels count on 0 or 1. */
        uint8_t *flags = mx_array_data(*out);
        for (int64_t i = mx_shape_size(&shape); i-- > 0;) flags[i] = flags[i] != 0;
    }
    return MX_OK;
}

static mx_status read_name(mx_reader *reader, mx_array_entry *entry) {
    uint64_t length;
    MX_TRY(READ(reader, length));
    MX_TRY(mx_reader_expect(reader, length, 1));
    entry->name = mx_alloc_zeroed(length + 1, 1);
    if (!entry->name) return MX_ERR_MEMORY;
    MX_TRY(mx_reader_read(reader, entry->name, length));
    return strlen(entry->name) == length ? MX_OK : mx_fail(MX_ERR_FORMAT, "it holds a zero byte");
}

static mx_status blame(mx_status status, const char *part, uint64_t index, uint64_t count) {
    if (status != MX_OK) mx_error_prepend("%s %" PRIu64 " of %" PRIu64 ": ", part, index + 1, count);
    return status;
}

mx_status mx_params_read(mx_reader *reader, void *result) {
    const size_t known = (size_t)mx_min((int64_t)reader->head_size, sizeof list_magic);
    if (known == 0 || memcmp(reader->head, &list_magic, known) != 0)
        return mx_refuse_kind("an MXNet .params file", reader->head, reader->head_size);
    file_header header;
    MX_TRY(READ(reader, header));
    MX_TRY(mx_reader_expect(reader, header.count, sizeof v2_magic));

    mx_array_list *list = result;
    for (uint64_t i = 0; i < header.count; i++) {
        MX_TRY(mx_array_list_append(list, NULL, NULL));
        MX_TRY(blame(read_array(reader, &list->entries[i].array), "array", i, header.count));
    }

    uint64_t names;
    MX_TRY(READ(reader, names));
    if (names != 0 && names != header.count)
        return mx_fail(MX_ERR_FORMAT, "it has %" PRIu64 " arrays but %" PRIu64 " names", header.count, names);
    for (uint64_t i = 0; i < names; i++) MX_TRY(blame(read_name(reader, &list->entries[i]), "name", i, names));
    return MX_OK;
}

mx_status mx_params_load(const char *path, mx_array_list **out) {
    return mx_load_list(path, NULL, 0, mx_params_read, out);
}

mx_status mx_params_load_memory(const void *bytes, size_t size, mx_array_list **out) {
    return mx_load_list(NULL, bytes, size, mx_params_read, out);
}

/* Version 2 has no scalars or empty arrays. MXNet reads version 3 only in NumPy mode, and then no other version, so one
 * such array decides for the whole file. */
static uint32_t magic_for(const mx_array_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        const mx_ndarray *array = list->entries[i].array;
        if (array && (array->shape.rank == 0 || mx_ndarray_size(array) == 0)) return v3_magic;
    }
    return v2_magic;
}

static void write_array(mx_writer *writer, uint32_t magic, const mx_ndarray *array) {
    const int32_t storage_type = DENSE, absent_rank = magic == v3_magic ? MX_UNKNOWN : 0;
    const int32_t rank = array ? array->shape.rank : absent_rank;
    WRITE(writer, magic);
    WRITE(writer, storage_type);
    WRITE(writer, rank);
    if (!array) return;
    mx_writer_bytes(writer, array->shape.dims, (size_t)rank * sizeof(int64_t));
    const element_header header = {.device_type = MX_CPU, .dtype = array->dtype};
    WRITE(writer, header);
    mx_writer_elements(writer, array);
}

static void write_list(mx_writer *writer, const void *context) {
    const mx_array_list *list = context;
    const file_header header = {.magic = list_magic, .count = list->count};
    WRITE(writer, header);
    const uint32_t magic = magic_for(list);
    for (size_t i = 0; i < list->count; i++) write_array(writer, magic, list->entries[i].array);

    const uint64_t names = mx_array_list_name(list, 0) ? list->count : 0;
    WRITE(writer, names);
    for (size_t i = 0; i < names; i++) {
        const uint64_t length = strlen(list->entries[i].name);
        WRITE(writer, length);
        mx_writer_bytes(writer, list->entries[i].name, length);
    }
}

mx_status mx_params_save(const char *path, const mx_array_list *list) { return mx_write_file(path, write_list, list); }
