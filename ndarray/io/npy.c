/* NumPy's .npy: a magic string, a version, the length of a header, which is a Python dictionary, and the elements. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/io/elements.h"
#include "ndarray/io/formats.h"

/* NumPy's own. It leaves room for the first dimension to grow to that many digits. */
enum { MAX_HEADER_BYTES = 10000, HEADER_ALIGNMENT = 64, GROWTH_DIGITS = 21 };

static const char blanks[] = " \t\r\n";

typedef struct preamble {
    char magic[6];
    uint8_t major, minor;
} preamble;

static const preamble first_version = {{'\x93', 'N', 'U', 'M', 'P', 'Y'}, 1, 0};

static const struct element_type {
    char code[3];
    mx_stored_type stored;
} element_types[] = {
    {"f2", {MX_FLOAT16, .size = 2}},
    {"f4", {MX_FLOAT32, .size = 4}},
    {"f8", {MX_FLOAT64, .size = 8}},
    {"i1", {MX_INT8, .size = 1}},
    {"i2", {MX_INT32, .size = 2}},
    {"i4", {MX_INT32, .size = 4}},
    {"i8", {MX_INT64, .size = 8}},
    {"u1", {MX_UINT8, .size = 1}},
    {"u2", {MX_INT32, .size = 2, .is_unsigned = true}},
    {"u4", {MX_INT64, .size = 4, .is_unsigned = true}},
    {"u8", {MX_INT64, .size = 8, .is_unsigned = true}},
    {"b1", {MX_BOOL, .size = 1}},
};

/* Steps over blanks and then `text`, if that is what follows. */
static bool take(const char **at, const char *text) {
    *at += strspn(*at, blanks);
    if (strncmp(*at, text, strlen(text)) != 0) return false;
    *at += strlen(text);
    return true;
}

static bool take_quote(const char **at) { return take(at, "'") || take(at, "\""); }

static mx_status find_value(const char *header, const char *key, const char **value) {
    *value = strstr(header, key);
    if (*value && take(value, key) && take_quote(value) && take(value, ":")) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "its header has no '%s'", key);
}

static const char *explain_kind(char kind) {
    switch (kind) {
    case 'O': return ": it holds pickled Python objects";
    case 'S':
    case 'U': return ": it holds strings";
    case 'c': return ": it holds complex numbers";
    case 'M':
    case 'm': return ": it holds dates or times";
    default: return "";
    }
}

static mx_status parse_type(const char *at, mx_stored_type *type) {
    if (!take_quote(&at)) return mx_fail(MX_ERR_UNSUPPORTED, "arrays of records are not supported");
    const size_t length = strcspn(at, "'\"");
    const char *code = length && strchr("<>|=", *at) ? at + 1 : at;
    for (int i = 0; i < MX_COUNT(element_types); i++) {
        if (at + length - code != 2 || strncmp(code, element_types[i].code, 2) != 0) continue;
        *type = element_types[i].stored;
        type->is_big_endian = *at == '>';
        return MX_OK;
    }
    return mx_fail(MX_ERR_UNSUPPORTED, "the dtype '%.*s' is not supported%s", length < 20 ? (int)length : 20, at,
                   explain_kind(*code));
}

static mx_status parse_order(const char *at, mx_element_order *order) {
    *order = take(&at, "True") ? MX_COLUMN_MAJOR : MX_ROW_MAJOR;
    if (*order == MX_COLUMN_MAJOR || take(&at, "False")) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "expected True or False as its fortran_order");
}

static mx_status parse_shape(const char *at, mx_shape *shape) {
    int64_t dims[MX_MAX_RANK], rank = 0;
    bool is_valid = take(&at, "(");
    for (; is_valid && !take(&at, ")"); rank++) {
        char *end;
        const int64_t dim = strtoll(at, &end, 10);
        if (rank < MX_MAX_RANK) dims[rank] = dim;
        is_valid = end != at;
        at = end + (*end == 'L'); /* As Python 2 wrote it. */
        is_valid = is_valid && (take(&at, ",") || *at == ')');
    }
    if (!is_valid) return mx_fail(MX_ERR_FORMAT, "expected a tuple of integers as its shape");
    return mx_shape_make(dims, rank, shape) == MX_OK ? MX_OK : MX_ERR_FORMAT;
}

static mx_status read_header(mx_reader *reader, char header[MAX_HEADER_BYTES + 1]) {
    if (reader->head_size < sizeof first_version.magic ||
        memcmp(reader->head, first_version.magic, sizeof first_version.magic) != 0)
        return mx_refuse_kind("a NumPy .npy file", reader->head, reader->head_size);
    preamble found;
    MX_TRY(mx_reader_read(reader, &found, sizeof found));
    if (found.major < 1 || found.major > 3)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected version 1, 2 or 3 of the .npy format, got %d", found.major);
    uint32_t length = 0;
    MX_TRY(mx_reader_read(reader, &length, found.major == 1 ? sizeof(uint16_t) : sizeof(uint32_t)));
    if (length > MAX_HEADER_BYTES)
        return mx_fail(MX_ERR_FORMAT, "a header takes at most %d bytes, got %" PRIu32, MAX_HEADER_BYTES, length);
    header[length] = '\0';
    return mx_reader_read(reader, header, length);
}

mx_status mx_npy_read(mx_reader *reader, void *list) {
    char header[MAX_HEADER_BYTES + 1];
    const char *value;
    mx_stored_type type;
    mx_element_order order;
    mx_shape shape;
    MX_TRY(read_header(reader, header));
    MX_TRY(find_value(header, "descr", &value));
    MX_TRY(parse_type(value, &type));
    MX_TRY(find_value(header, "fortran_order", &value));
    MX_TRY(parse_order(value, &order));
    MX_TRY(find_value(header, "shape", &value));
    MX_TRY(parse_shape(value, &shape));

    mx_ndarray *array;
    MX_TRY(mx_read_elements(reader, &shape, type, order, &array));
    const mx_status status = mx_array_list_append(list, NULL, array);
    mx_ndarray_release(array);
    return status;
}

mx_status mx_npy_header_of(const mx_ndarray *array, mx_npy_header *header) {
    const struct element_type *type = NULL;
    for (const struct element_type *t = element_types; t < element_types + MX_COUNT(element_types); t++)
        if (t->stored.dtype == array->dtype && mx_stored_type_is_ours(t->stored)) type = t;
    if (!type)
        return mx_fail(MX_ERR_DTYPE, "NumPy has no %s; use astype \"float32\", or a .safetensors file",
                       mx_dtype_name(array->dtype));

    const size_t start = sizeof first_version + sizeof(uint16_t);
    const mx_shape_name shape = mx_shape_format(&array->shape);
    const int rank = array->shape.rank, growth = rank ? GROWTH_DIGITS - (int)strcspn(shape.text + 1, ",)") : 0;
    const size_t end = start + (size_t)snprintf(header->bytes + start, sizeof header->bytes - start,
                                                "{'descr': '%c%s', 'fortran_order': False, 'shape': %.*s%s), }",
                                                type->stored.size == 1 ? '|' : '<', type->code,
                                                (int)strlen(shape.text) - 1, shape.text, rank == 1 ? "," : "");
    header->size = (end + (size_t)growth + 1) / HEADER_ALIGNMENT * HEADER_ALIGNMENT + HEADER_ALIGNMENT;
    memset(header->bytes + end, ' ', header->size - end);
    header->bytes[header->size - 1] = '\n';
    const uint16_t length = (uint16_t)(header->size - start);
    memcpy(header->bytes, &first_version, sizeof first_version);
    memcpy(header->bytes + sizeof first_version, &length, sizeof length);
    return MX_OK;
}

mx_status mx_npy_write(mx_writer *writer, const mx_array_list *list) {
    if (list->count != 1)
        return mx_fail(MX_ERR_ARGUMENT, "an .npy file holds one array, got %zu; use .npz", list->count);
    mx_npy_header header;
    MX_TRY(mx_npy_header_of(list->entries[0].array, &header));
    mx_writer_bytes(writer, header.bytes, header.size);
    mx_writer_elements(writer, list->entries[0].array);
    return MX_OK;
}
