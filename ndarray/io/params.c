/* MXNet's lists of arrays. docs/files.md gives the layout. */
#include <inttypes.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/cpu.h"
#include "ndarray/base/error.h"
#include "ndarray/core/sparse.h"
#include "ndarray/io/elements.h"
#include "ndarray/io/formats.h"
#include "ndarray/io/identify.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are read and written as they lie in memory");

static const uint64_t list_magic = 0x112;

/* An array's first word. In version 0 that is the rank instead. */
static const uint32_t v1_magic = 0xF993FAC8, v2_magic = 0xF993FAC9, v3_magic = 0xF993FACA;

/* MXNet leaves out the indptr of a matrix of zeros, so the size of a file does not bound the rows of those. */
enum { MOST_UNLISTED_ROWS = 1 << 24 };

typedef struct file_header {
    uint64_t magic, reserved, count;
} file_header;

typedef struct element_header {
    int32_t device_type, device_id, dtype;
} element_header;

#define READ(reader, variable) mx_reader_read(reader, &(variable), sizeof(variable))
#define WRITE(writer, variable) mx_writer_bytes(writer, &(variable), sizeof(variable))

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

static mx_status find_type(int32_t code, mx_stored_type *type) {
    static const mx_stored_type wider[] = {
        [8] = {MX_INT32, .size = 2},                       /* int16 */
        [9] = {MX_INT32, .size = 2, .is_unsigned = true},  /* uint16 */
        [10] = {MX_INT64, .size = 4, .is_unsigned = true}, /* uint32 */
        [11] = {MX_INT64, .size = 8, .is_unsigned = true}, /* uint64 */
    };
    if (mx_dtype_is_valid(code))
        *type = (mx_stored_type){.dtype = (mx_dtype)code, .size = mx_dtype_size((mx_dtype)code)};
    else if (code >= 0 && code < MX_COUNT(wider))
        *type = wider[code];
    else
        return mx_fail(MX_ERR_FORMAT, "there is no dtype %" PRId32, code);
    return MX_OK;
}

static mx_status read_elements(mx_reader *reader, const mx_shape *shape, int32_t code, mx_ndarray **out) {
    mx_stored_type type;
    MX_TRY(find_type(code, &type));
    if (!mx_shape_is_known(shape)) return mx_fail(MX_ERR_FORMAT, "a part of a sparse array has no shape");
    return mx_read_elements(reader, shape, type, MX_ROW_MAJOR, out);
}

/* What follows the header of a sparse array. MXNet writes the shape of the values before it has waited for them, so
 * that may be stale, and the number of indices is trusted instead. */
static mx_status read_parts(mx_reader *reader, mx_layout stype, const mx_shape *shape, int32_t dtype,
                            mx_sparse *parts) {
    mx_ndarray **const positions[] = {&parts->starts, &parts->indices};
    const int first = stype == MX_ROW_SPARSE;
    int32_t dtypes[2];
    mx_shape shapes[2];
    for (int i = first; i < 2; i++) {
        MX_TRY(READ(reader, dtypes[i]));
        MX_TRY(read_shape(reader, v2_magic, &shapes[i]));
    }
    const mx_shape values =
        mx_sparse_values_shape(&(mx_tensor){.shape = *shape, .layout = stype}, mx_shape_size(&shapes[1]));
    if (mx_shape_check_size(&values) != MX_OK) return MX_ERR_FORMAT;
    MX_TRY(read_elements(reader, &values, dtype, &parts->values));
    for (int i = first; i < 2; i++) MX_TRY(read_elements(reader, &shapes[i], dtypes[i], positions[i]));
    return MX_OK;
}

/* MXNet's own sums and products of csr matrices have unused room at the end. Whatever else is wrong with the parts is
 * left for mx_sparse_from_parts to name. */
static void drop_unused_room(const mx_sparse *parts) {
    const int64_t rows = mx_ndarray_size(parts->starts) - 1;
    if (parts->starts->dtype != MX_INT64 || rows < 0) return;
    const int64_t used = ((const int64_t *)mx_part_data(parts->starts))[rows];
    if (used >= 0 && used <= mx_min(mx_ndarray_size(parts->indices), mx_ndarray_size(parts->values)))
        parts->values->shape = parts->indices->shape = MX_SHAPE(used);
}

static mx_status assemble(mx_layout stype, const mx_shape *shape, mx_sparse parts, int64_t *unlisted_rows,
                          mx_ndarray **out) {
    if (parts.starts && !mx_ndarray_size(parts.starts) && !mx_ndarray_size(parts.indices)) {
        *unlisted_rows += shape->dims[0];
        if (*unlisted_rows <= MOST_UNLISTED_ROWS)
            return mx_array_new_as(shape, parts.values->dtype, MX_HOST, stype, out);
        return mx_fail(MX_ERR_FORMAT, "csr matrices without an indptr have at most %d rows in all, got %" PRId64,
                       MOST_UNLISTED_ROWS, *unlisted_rows);
    }
    if (parts.starts) drop_unused_room(&parts);
    const mx_status status = mx_sparse_from_parts(stype, shape, &parts, MX_HOST, out);
    return status == MX_OK || status == MX_ERR_MEMORY ? status : MX_ERR_FORMAT;
}

/* Leaves *out alone for an absent array. */
static mx_status read_array(mx_reader *reader, int64_t *unlisted_rows, mx_ndarray **out) {
    uint32_t first_word;
    int32_t stype_code = 0;
    mx_layout stype;
    mx_shape stored, shape;
    MX_TRY(READ(reader, first_word));
    if (first_word == v2_magic || first_word == v3_magic) MX_TRY(READ(reader, stype_code));
    MX_TRY(mx_stype_of_code(stype_code, &stype));
    if (mx_is_sparse(stype)) MX_TRY(read_shape(reader, first_word, &stored));
    MX_TRY(read_shape(reader, first_word, &shape));
    if (!mx_shape_is_known(&shape)) return MX_OK;

    element_header header;
    MX_TRY(READ(reader, header));
    if (!mx_is_sparse(stype)) return read_elements(reader, &shape, header.dtype, out);
    if (mx_stype_check(stype, &shape, MX_HOST) != MX_OK) return MX_ERR_FORMAT;
    mx_sparse parts = {0};
    mx_status status = read_parts(reader, stype, &shape, header.dtype, &parts);
    if (status == MX_OK) status = assemble(stype, &shape, parts, unlisted_rows, out);
    mx_sparse_release(&parts);
    return status;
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

mx_status mx_params_read_section(mx_reader *reader, mx_array_list *list) {
    file_header header;
    MX_TRY(READ(reader, header));
    MX_TRY(mx_reader_expect(reader, header.count, sizeof v2_magic));

    int64_t unlisted_rows = 0;
    for (uint64_t i = 0; i < header.count; i++) {
        MX_TRY(mx_array_list_append(list, NULL, NULL));
        MX_TRY(blame(read_array(reader, &unlisted_rows, &list->entries[i].array), "array", i, header.count));
    }

    uint64_t names;
    MX_TRY(READ(reader, names));
    if (names != 0 && names != header.count)
        return mx_fail(MX_ERR_FORMAT, "it has %" PRIu64 " arrays but %" PRIu64 " names", header.count, names);
    for (uint64_t i = 0; i < names; i++) MX_TRY(blame(read_name(reader, &list->entries[i]), "name", i, names));
    return MX_OK;
}

mx_status mx_params_read(mx_reader *reader, void *result) {
    const size_t known = (size_t)mx_min((int64_t)reader->head_size, sizeof list_magic);
    if (known == 0 || memcmp(reader->head, &list_magic, known) != 0)
        return mx_refuse_kind("an MXNet .params file", reader->head, reader->head_size);
    return mx_params_read_section(reader, result);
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
    return list->is_for_numpy_mode ? v3_magic : v2_magic;
}

static void write_shape(mx_writer *writer, const mx_shape *shape) {
    const int32_t rank = shape->rank;
    WRITE(writer, rank);
    mx_writer_bytes(writer, shape->dims, (size_t)mx_max(rank, 0) * sizeof *shape->dims);
}

static void write_parts(mx_writer *writer, mx_layout stype, const mx_sparse *parts) {
    const mx_ndarray *const positions[] = {parts->starts, parts->indices};
    const int32_t dtype = MX_INT64;
    for (int i = stype == MX_ROW_SPARSE; i < 2; i++) {
        WRITE(writer, dtype);
        write_shape(writer, &positions[i]->shape);
    }
    mx_writer_elements(writer, parts->values);
    for (int i = stype == MX_ROW_SPARSE; i < 2; i++) mx_writer_elements(writer, positions[i]);
}

/* Only version 2 has sparse arrays. */
static void write_array(mx_writer *writer, uint32_t magic, const mx_ndarray *array) {
    const mx_layout stype = array ? mx_array_stype(array) : MX_PLAIN;
    const mx_sparse *parts = mx_is_sparse(stype) ? mx_array_data(array) : NULL;
    const int32_t stype_code = mx_stype_code(stype);
    if (parts) magic = v2_magic;
    WRITE(writer, magic);
    WRITE(writer, stype_code);
    if (parts) write_shape(writer, &parts->values->shape);
    write_shape(writer, array ? &array->shape : &(mx_shape){.rank = magic == v3_magic ? MX_UNKNOWN : 0});
    if (!array) return;
    const element_header header = {.device_type = MX_CPU, .dtype = array->dtype};
    WRITE(writer, header);
    if (parts)
        write_parts(writer, stype, parts);
    else
        mx_writer_elements(writer, array);
}

void mx_params_write(mx_writer *writer, const void *context) {
    const mx_array_list *list = context;
    mx_writer_report(writer, mx_array_list_check_whole(list));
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

mx_status mx_params_save(const char *path, const mx_array_list *list) {
    MX_TRY(mx_check_extension(path, ".params"));
    return mx_write_file(path, mx_params_write, list);
}
