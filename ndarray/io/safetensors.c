/* safetensors: a u64 length, a JSON header of that length, and the elements of each array with no gap between them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/cpu.h"
#include "ndarray/base/error.h"
#include "ndarray/io/elements.h"
#include "ndarray/io/formats.h"
#include "ndarray/io/json.h"

enum { MAX_HEADER_BYTES = 100000000, HEADER_ALIGNMENT = 8 };

static const char metadata_key[] = "__metadata__";

/* Arrays are written in this order, as by the format's own library. It keeps each one aligned. */
static const struct element_type {
    const char *name;
    mx_stored_type stored;
} element_types[] = {
    {"U64", {MX_INT64, .size = 8, .is_unsigned = true}},
    {"I64", {MX_INT64, .size = 8}},
    {"F64", {MX_FLOAT64, .size = 8}},
    {"F32", {MX_FLOAT32, .size = 4}},
    {"U32", {MX_INT64, .size = 4, .is_unsigned = true}},
    {"I32", {MX_INT32, .size = 4}},
    {"BF16", {MX_BFLOAT16, .size = 2}},
    {"F16", {MX_FLOAT16, .size = 2}},
    {"U16", {MX_INT32, .size = 2, .is_unsigned = true}},
    {"I16", {MX_INT32, .size = 2}},
    {"I8", {MX_INT8, .size = 1}},
    {"U8", {MX_UINT8, .size = 1}},
    {"BOOL", {MX_BOOL, .size = 1}},
};

typedef struct description {
    const char *name, *dtype;
    const struct element_type *type; /* NULL for a dtype that we lack, whose shape is not read. */
    mx_shape shape;
    int64_t begin, end; /* In bytes from the end of the header. */
} description;

static mx_status read_shape(const mx_json *list, mx_shape *shape) {
    int64_t dims[MX_MAX_RANK];
    const size_t rank = mx_json_length(list);
    bool is_valid = mx_json_is(list, MX_JSON_LIST);
    for (size_t axis = 0; axis < rank && axis < MX_MAX_RANK; axis++) {
        is_valid = is_valid && mx_json_is(mx_json_at(list, axis), MX_JSON_INTEGER);
        dims[axis] = mx_json_integer(mx_json_at(list, axis));
    }
    if (!is_valid) return mx_fail(MX_ERR_FORMAT, "expected a list of integers as its shape");
    return mx_shape_make(dims, (int64_t)rank, shape) == MX_OK ? MX_OK : MX_ERR_FORMAT;
}

static mx_status read_description(const mx_json *entry, description *d) {
    const mx_json *shape = mx_json_get(entry, "shape"), *offsets = mx_json_get(entry, "data_offsets");
    const mx_json *begin = mx_json_at(offsets, 0), *end = mx_json_at(offsets, 1);
    *d = (description){.name = entry->key,
                       .dtype = mx_json_text(mx_json_get(entry, "dtype")),
                       .begin = mx_json_integer(begin),
                       .end = mx_json_integer(end)};
    if (!d->dtype || !shape || mx_json_length(offsets) != 2 || !mx_json_is(begin, MX_JSON_INTEGER) ||
        !mx_json_is(end, MX_JSON_INTEGER))
        return mx_fail(MX_ERR_FORMAT, "expected a dtype, a shape and two data_offsets");
    for (int i = 0; i < MX_COUNT(element_types); i++)
        if (strcmp(d->dtype, element_types[i].name) == 0) d->type = &element_types[i];
    const bool is_in_order = d->begin >= 0 && d->end >= d->begin;
    if (!d->type)
        return is_in_order ? MX_OK
                           : mx_fail(MX_ERR_FORMAT, "its offsets are %" PRId64 " and %" PRId64, d->begin, d->end);
    MX_TRY(read_shape(shape, &d->shape));
    const int64_t bytes = mx_shape_size(&d->shape) * (int64_t)d->type->stored.size;
    if (is_in_order && d->end - d->begin == bytes) return MX_OK;
    return mx_fail(MX_ERR_FORMAT,
                   "%s of shape %s takes %" PRId64 " bytes, but its offsets are %" PRId64 " and %" PRId64, d->dtype,
                   MX_SHAPE_TEXT(&d->shape), bytes, d->begin, d->end);
}

static mx_status read_metadata(const mx_json *metadata, mx_array_list *list) {
    if (!mx_json_is(metadata, MX_JSON_OBJECT) && !mx_json_is(metadata, MX_JSON_NULL))
        return mx_fail(MX_ERR_FORMAT, "expected an object as its metadata");
    for (size_t i = 0; i < mx_json_count_members(metadata); i++) {
        const mx_json *member = &metadata->items[i];
        if (!mx_json_text(member)) return mx_fail(MX_ERR_FORMAT, "expected text as its metadata '%.200s'", member->key);
        MX_TRY(mx_array_list_add_metadata(list, member->key, member->text));
    }
    return MX_OK;
}

static int compare_places(const void *left, const void *right) {
    const description *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

static int64_t round_up(int64_t offset, int alignment) { return (offset + alignment - 1) / alignment * alignment; }

static mx_status read_array(mx_reader *reader, int alignment, const description *d, int64_t previous_end,
                            mx_ndarray **out) {
    const int64_t begin = round_up(previous_end, alignment);
    if (d->begin != begin)
        return mx_fail(MX_ERR_FORMAT, "expected it at offset %" PRId64 ", after the one before, got %" PRId64, begin,
                       d->begin);
    MX_TRY(mx_reader_skip(reader, (uint64_t)(begin - previous_end)));
    if (!d->type) return mx_fail(MX_ERR_UNSUPPORTED, "the dtype %.20s is not supported", d->dtype);
    return mx_map_elements(reader, &d->shape, d->type->stored, out);
}

static mx_status read_member(mx_reader *reader, int alignment, const description *d, int64_t previous_end,
                             mx_array_list *list) {
    const uint64_t end = reader->position + (uint64_t)(d->end - previous_end);
    mx_ndarray *array = NULL;
    mx_status status = mx_blame_array(read_array(reader, alignment, d, previous_end, &array), d->name);
    if (status == MX_ERR_UNSUPPORTED) {
        MX_TRY(mx_array_list_append_unread(list, d->name));
        return mx_reader_skip(reader, end - reader->position);
    }
    if (status == MX_OK) status = mx_array_list_append(list, d->name, array);
    mx_ndarray_release(array);
    return status;
}

static mx_status read_arrays(mx_reader *reader, int alignment, const mx_json *header, description *descriptions,
                             mx_array_list *list) {
    size_t count = 0;
    for (size_t i = 0; i < mx_json_count_members(header); i++) {
        const mx_json *entry = &header->items[i];
        if (strcmp(entry->key, metadata_key) == 0)
            MX_TRY(read_metadata(entry, list));
        else
            MX_TRY(mx_blame_array(read_description(entry, &descriptions[count++]), entry->key));
    }
    qsort(descriptions, count, sizeof *descriptions, compare_places);
    if (count) MX_TRY(mx_reader_expect(reader, (uint64_t)descriptions[count - 1].end, 1));
    for (const description *d = descriptions; d < descriptions + count; d++)
        MX_TRY(read_member(reader, alignment, d, d == descriptions ? 0 : d[-1].end, list));
    return MX_OK;
}

static mx_status read_header(mx_reader *reader, int alignment, mx_json_document *header) {
    uint64_t length;
    MX_TRY(mx_reader_read(reader, &length, sizeof length));
    MX_TRY(mx_reader_expect(reader, length, 1));
    if (length > MAX_HEADER_BYTES)
        return mx_fail(MX_ERR_FORMAT, "a header takes at most %d bytes, got %" PRIu64, MAX_HEADER_BYTES, length);
    if ((reader->position + length) % (uint64_t)alignment)
        return mx_fail(MX_ERR_FORMAT, "expected its arrays to start at a multiple of %d bytes", alignment);
    return mx_json_read(reader, length, MX_JSON_UNIQUE_KEYS, header);
}

mx_status mx_safetensors_read_section(mx_reader *reader, int alignment, mx_array_list *list) {
    mx_json_document header = {0};
    description *descriptions = NULL;
    mx_status status = read_header(reader, alignment, &header);
    if (status == MX_OK) {
        descriptions = mx_alloc_zeroed(mx_json_count_members(mx_json_root(&header)), sizeof *descriptions);
        status =
            descriptions ? read_arrays(reader, alignment, mx_json_root(&header), descriptions, list) : MX_ERR_MEMORY;
    }
    mx_free(descriptions);
    mx_json_free(&header);
    return status;
}

mx_status mx_safetensors_read(mx_reader *reader, mx_array_list *list) {
    return mx_safetensors_read_section(reader, 1, list);
}

static bool is_written_as(const mx_ndarray *array, const struct element_type *type) {
    return type->stored.dtype == array->dtype && mx_stored_type_is_ours(type->stored);
}

static mx_status describe_array(mx_json_document *header, const mx_array_entry *entry, const char *dtype,
                                int64_t *offset) {
    if (strcmp(entry->name, metadata_key) == 0)
        return mx_fail(MX_ERR_ARGUMENT, "the format keeps the name %s for itself", metadata_key);
    const mx_shape *shape = &entry->array->shape;
    mx_json_open(header, entry->name, MX_JSON_OBJECT);
    mx_json_add_text(header, "dtype", dtype);
    mx_json_open(header, "shape", MX_JSON_LIST);
    for (int axis = 0; axis < shape->rank; axis++) mx_json_add_integer(header, NULL, shape->dims[axis]);
    mx_json_close(header);
    mx_json_open(header, "data_offsets", MX_JSON_LIST);
    mx_json_add_integer(header, NULL, *offset);
    *offset += (int64_t)mx_array_bytes(entry->array);
    mx_json_add_integer(header, NULL, *offset);
    mx_json_close(header);
    mx_json_close(header);
    return header->status;
}

static mx_status describe(mx_json_document *header, int alignment, const mx_array_list *list) {
    mx_json_open(header, NULL, MX_JSON_OBJECT);
    mx_json_open(header, metadata_key, MX_JSON_OBJECT);
    for (const mx_metadata *m = list->metadata; m != list->metadata + list->metadata_count; m++) {
        if (m->encoded_bytes) return mx_fail(MX_ERR_ARGUMENT, "the metadata '%.200s' is not text", m->key);
        mx_json_add_text(header, m->key, m->value);
    }
    mx_json_close_or_omit(header);
    int64_t offset = 0;
    for (const struct element_type *type = element_types; type < element_types + MX_COUNT(element_types); type++)
        for (size_t i = 0; i < list->count; i++) {
            if (!is_written_as(list->entries[i].array, type)) continue;
            offset = round_up(offset, alignment);
            MX_TRY(describe_array(header, &list->entries[i], type->name, &offset));
        }
    mx_json_close(header);
    return header->status;
}

static mx_status write_header(mx_writer *writer, int alignment, const mx_json *header, mx_buffer *text) {
    const mx_status status = mx_json_format(header, 0, text);
    if (status == MX_ERR_ARGUMENT) mx_error_set("a name or some metadata is not UTF-8 text");
    MX_TRY(status);
    const int64_t start = mx_writer_tell(writer) + (int64_t)sizeof(uint64_t);
    const uint64_t length =
        (uint64_t)(round_up(start + (int64_t)text->size, (int)mx_max(alignment, HEADER_ALIGNMENT)) - start);
    if (length > MAX_HEADER_BYTES)
        return mx_fail(MX_ERR_ARGUMENT, "names and metadata take at most %d bytes, got %zu", MAX_HEADER_BYTES,
                       text->size);
    while (text->size < length) MX_TRY(mx_buffer_append(text, " ", 1));
    mx_writer_bytes(writer, &length, sizeof length);
    mx_writer_bytes(writer, text->data, length);
    return MX_OK;
}

static void write_array(mx_writer *writer, int alignment, const mx_ndarray *array) {
    mx_writer_pad(writer, alignment);
    mx_writer_elements(writer, array);
}

mx_status mx_safetensors_write_section(mx_writer *writer, int alignment, const mx_array_list *list) {
    mx_json_document header = {0};
    mx_buffer text = {0};
    mx_status status = describe(&header, alignment, list);
    if (status == MX_OK) status = write_header(writer, alignment, mx_json_root(&header), &text);
    mx_buffer_free(&text);
    mx_json_free(&header);
    MX_TRY(status);
    for (const struct element_type *type = element_types; type < element_types + MX_COUNT(element_types); type++)
        for (size_t i = 0; i < list->count; i++)
            if (is_written_as(list->entries[i].array, type)) write_array(writer, alignment, list->entries[i].array);
    return MX_OK;
}

mx_status mx_safetensors_write(mx_writer *writer, const mx_array_list *list) {
    return mx_safetensors_write_section(writer, 1, list);
}
