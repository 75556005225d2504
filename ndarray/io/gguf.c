/* GGUF: a header, typed metadata, a description of each tensor, and the tensors' bytes at aligned offsets. */
#include <inttypes.h>
#include <stdlib.h>

#include "ndarray/base/watch.h"
#include "ndarray/io/elements.h"
#include "ndarray/io/formats.h"

enum { FIRST_VERSION = 2, VERSION = 3, DEFAULT_ALIGNMENT = 32, MOST_ALIGNMENT = 1 << 20 };
enum { MOST_KEYS = 4096, MOST_NAME_BYTES = 65535, MOST_VALUE_BYTES = 256 << 20, MOST_NESTING = 8 };
enum { GGML_MOST_RANK = 4, GGML_MOST_NAME_BYTES = 63 }; /* What other programs can read, and so what we write. */

typedef struct file_header {
    char magic[4];
    uint32_t version;
    uint64_t tensor_count, key_count;
} file_header;

/* The types of metadata, by code. Those of size 0 carry their length. */
enum { TYPE_UINT32 = 4, TYPE_STRING = 8, TYPE_ARRAY = 9 };
static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static const struct element_type {
    uint32_t code;
    mx_stored_type stored;
} element_types[] = {
    {0, {MX_FLOAT32, .size = 4}},  {1, {MX_FLOAT16, .size = 2}},   {24, {MX_INT8, .size = 1}},
    {25, {MX_INT32, .size = 2}},   {26, {MX_INT32, .size = 4}},    {27, {MX_INT64, .size = 8}},
    {28, {MX_FLOAT64, .size = 8}}, {30, {MX_BFLOAT16, .size = 2}},
};

/* Block formats that we do not read, for messages. */
static const char *const other_formats[] = {
    [9] = "q8_1",     [10] = "q2_k",  [11] = "q3_k",   [15] = "q8_k",  [16] = "iq2_xxs", [17] = "iq2_xs",
    [18] = "iq3_xxs", [19] = "iq1_s", [20] = "iq4_nl", [21] = "iq3_s", [22] = "iq2_s",   [23] = "iq4_xs",
    [29] = "iq1_m",   [34] = "tq1_0", [35] = "tq2_0",  [39] = "mxfp4",
};

static uint64_t round_up(uint64_t offset, uint32_t alignment) {
    return (offset + alignment - 1) / alignment * alignment;
}

static mx_status find_alignment(const mx_array_list *list, mx_status refusal, uint32_t *alignment) {
    const mx_metadata *given = mx_array_list_find_metadata(list, "general.alignment");
    uint32_t encoded[2] = {given ? 0 : TYPE_UINT32, DEFAULT_ALIGNMENT};
    if (given && given->encoded_bytes == sizeof encoded) memcpy(encoded, given->value, sizeof encoded);
    *alignment = encoded[1];
    if (encoded[0] == TYPE_UINT32 && __builtin_popcount(*alignment) == 1 && *alignment <= MOST_ALIGNMENT) return MX_OK;
    return mx_fail(refusal, "expected general.alignment to be a uint32 power of 2, up to %d", MOST_ALIGNMENT);
}

/* Reading. */

typedef struct description {
    char *name;
    uint32_t type;
    mx_shape shape;
    uint64_t offset; /* From the start of the tensors' bytes. */
} description;

typedef struct source {
    mx_reader *reader;
    bool keeps_blocks;
    mx_array_list *list;
    mx_buffer key, value; /* The entry in hand. */
    description *tensors;
    size_t tensor_count, tensor_capacity;
} source;

/* Leaves the name in `key`, with a zero byte after it. */
static mx_status read_name(source *s) {
    uint64_t length;
    MX_TRY(mx_reader_read(s->reader, &length, sizeof length));
    if (length > MOST_NAME_BYTES)
        return mx_fail(MX_ERR_FORMAT, "a name takes at most %d bytes, got %" PRIu64, MOST_NAME_BYTES, length);
    s->key.size = 0;
    MX_TRY(mx_buffer_extend(&s->key, length + 1));
    MX_TRY(mx_reader_read(s->reader, s->key.data, length));
    s->key.data[length] = '\0';
    return strlen((char *)s->key.data) == length ? MX_OK : mx_fail(MX_ERR_FORMAT, "a name has a zero byte");
}

/* Adds the next `count` items of `size` bytes to the value. */
static mx_status copy_items(source *s, uint64_t count, size_t size) {
    MX_TRY(mx_reader_expect(s->reader, count, size));
    const size_t bytes = count * size;
    if (s->value.size + bytes > MOST_VALUE_BYTES)
        return mx_fail(MX_ERR_FORMAT, "a value takes at most %d MiB", MOST_VALUE_BYTES >> 20);
    MX_TRY(mx_buffer_extend(&s->value, bytes));
    return mx_reader_read(s->reader, s->value.data + s->value.size - bytes, bytes);
}

/* The same for one unsigned number, which it also gives. */
static mx_status copy_number(source *s, size_t size, uint64_t *number) {
    MX_TRY(copy_items(s, 1, size));
    *number = 0;
    memcpy(number, s->value.data + s->value.size - size, size);
    return MX_OK;
}

/* A string is its length and its bytes. An array is the type of its items, their count, and the items. */
static mx_status copy_values(source *s, uint64_t type, uint64_t count, int depth) {
    if (type >= MX_COUNT(value_sizes)) return mx_fail(MX_ERR_FORMAT, "there is no type with the code %" PRIu64, type);
    if (value_sizes[type]) return copy_items(s, count, value_sizes[type]);
    if (type == TYPE_ARRAY && depth == MOST_NESTING)
        return mx_fail(MX_ERR_FORMAT, "arrays may nest %d deep", MOST_NESTING);
    for (uint64_t item_type = 0, length; count > 0; count--) {
        if (type == TYPE_ARRAY) MX_TRY(copy_number(s, sizeof(uint32_t), &item_type));
        MX_TRY(copy_number(s, sizeof(uint64_t), &length));
        MX_TRY(type == TYPE_ARRAY ? copy_values(s, item_type, length, depth + 1) : copy_items(s, length, 1));
    }
    return mx_check_interrupt();
}

static mx_status read_value(source *s, const char *key) {
    if (mx_array_list_find_metadata(s->list, key)) return mx_fail(MX_ERR_FORMAT, "it is given twice");
    uint64_t type;
    s->value.size = 0;
    MX_TRY(copy_number(s, sizeof(uint32_t), &type));
    MX_TRY(copy_values(s, type, 1, 0));
    const size_t bytes = s->value.size, text_start = sizeof(uint32_t) + sizeof(uint64_t);
    if (type != TYPE_STRING || memchr(s->value.data + text_start, '\0', bytes - text_start))
        return mx_array_list_add_encoded(s->list, key, s->value.data, bytes);
    MX_TRY(mx_buffer_append(&s->value, "", 1));
    return mx_array_list_add_metadata(s->list, key, (char *)s->value.data + text_start);
}

static mx_status read_metadata(source *s, uint64_t count) {
    if (count > MOST_KEYS)
        return mx_fail(MX_ERR_FORMAT, "metadata has at most %d keys, got %" PRIu64, MOST_KEYS, count);
    for (; count > 0; count--) {
        MX_TRY(read_name(s));
        const mx_status status = read_value(s, (char *)s->key.data);
        if (status != MX_OK) mx_error_prepend("metadata '%.200s': ", (char *)s->key.data);
        MX_TRY(status);
    }
    return MX_OK;
}

/* The file gives the fastest axis first. One axis is kept free, for the bytes of a block. */
static mx_status read_geometry(mx_reader *reader, description *d) {
    uint32_t rank;
    int64_t dims[MX_MAX_RANK];
    MX_TRY(mx_reader_read(reader, &rank, sizeof rank));
    if (rank >= MX_MAX_RANK)
        return mx_fail(MX_ERR_FORMAT, "expected at most %d dimensions, got %" PRIu32, MX_MAX_RANK - 1, rank);
    for (uint32_t axis = rank; axis-- > 0;) MX_TRY(mx_reader_read(reader, &dims[axis], sizeof *dims));
    if (mx_shape_make(dims, rank, &d->shape) != MX_OK) return MX_ERR_FORMAT;
    MX_TRY(mx_reader_read(reader, &d->type, sizeof d->type));
    return mx_reader_read(reader, &d->offset, sizeof d->offset);
}

static mx_status read_descriptions(source *s, uint64_t count) {
    while (s->tensor_count < count) {
        MX_TRY(read_name(s));
        if (!mx_reserve(&s->tensors, &s->tensor_capacity, s->tensor_count + 1, sizeof *s->tensors))
            return MX_ERR_MEMORY;
        description *d = &s->tensors[s->tensor_count++];
        if (!(d->name = mx_strdup((char *)s->key.data))) return MX_ERR_MEMORY;
        MX_TRY(mx_blame_array(read_geometry(s->reader, d), d->name));
    }
    return MX_OK;
}

static mx_status read_blocks(source *s, const description *d, const mx_quant_format *format, mx_ndarray **out) {
    mx_shape shape = d->shape;
    if (shape.rank == 0 || shape.dims[shape.rank - 1] % format->block_values)
        return mx_fail(MX_ERR_FORMAT, "expected rows of whole %s blocks, of %d values each, got the shape %s",
                       format->name, format->block_values, MX_SHAPE_TEXT(&shape));
    shape.dims[shape.rank - 1] /= format->block_values;
    shape.dims[shape.rank++] = format->block_bytes;
    if (mx_shape_check_size(&shape) != MX_OK) return MX_ERR_FORMAT;
    const mx_stored_type bytes = {MX_UINT8, .size = 1};
    if (s->keeps_blocks) return mx_map_elements(s->reader, &shape, bytes, out);
    mx_ndarray *blocks;
    MX_TRY(mx_map_elements(s->reader, &shape, bytes, &blocks));
    const mx_status status = mx_array_new(&d->shape, MX_FLOAT32, MX_HOST, out);
    if (status == MX_OK) mx_dequantize(format, mx_array_data(*out), mx_array_data(blocks), mx_shape_size(&d->shape));
    mx_ndarray_release(blocks);
    return status;
}

/* Tensors may not share bytes, or a small file could make many large arrays. An empty one may lie anywhere. */
static mx_status read_tensor(source *s, const description *d, uint64_t start, uint32_t alignment, mx_ndarray **out) {
    mx_reader *reader = s->reader;
    if (mx_shape_size(&d->shape) > 0) {
        if (d->offset % alignment || d->offset > INT64_MAX || start + d->offset < reader->position)
            return mx_fail(MX_ERR_FORMAT,
                           "expected it after the one before, at a multiple of %" PRIu32
                           " bytes, got the offset %" PRIu64,
                           alignment, d->offset);
        MX_TRY(mx_reader_seek(reader, start + d->offset));
    }
    for (int i = 0; i < MX_COUNT(element_types); i++)
        if (element_types[i].code == d->type) return mx_map_elements(reader, &d->shape, element_types[i].stored, out);
    const mx_quant_format *format = mx_quant_by_ggml_type(d->type);
    if (format) return read_blocks(s, d, format, out);
    if (d->type < MX_COUNT(other_formats) && other_formats[d->type])
        return mx_fail(MX_ERR_UNSUPPORTED, "the block format %s is not supported", other_formats[d->type]);
    return mx_fail(MX_ERR_UNSUPPORTED, "ggml's type %" PRIu32 " is not supported", d->type);
}

static mx_status read_member(source *s, const description *d, uint64_t start, uint32_t alignment) {
    mx_array_list *list = s->list;
    mx_ndarray *array = NULL;
    mx_status status = mx_blame_array(read_tensor(s, d, start, alignment, &array), d->name);
    if (status == MX_ERR_UNSUPPORTED) return mx_array_list_append_unread(list, d->name);
    if (status == MX_OK) status = mx_array_list_append(list, d->name, array);
    if (status == MX_OK && s->keeps_blocks) list->entries[list->count - 1].format = mx_quant_by_ggml_type(d->type);
    mx_ndarray_release(array);
    return status;
}

static int compare_offsets(const void *left, const void *right) {
    const description *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static mx_status read_file(source *s) {
    mx_reader *reader = s->reader;
    mx_array_list *list = s->list;
    file_header header;
    if (!mx_reader_starts_with(reader, 0, "GGUF", 4))
        return mx_refuse_kind("a GGUF file", reader->head, reader->head_size);
    MX_TRY(mx_reader_read(reader, &header, sizeof header));
    if (header.version && !(header.version & UINT16_MAX))
        return mx_fail(MX_ERR_UNSUPPORTED, "expected a little-endian GGUF file, got a big-endian one");
    if (header.version < FIRST_VERSION || header.version > VERSION)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected version %d or %d of GGUF, got %" PRIu32, FIRST_VERSION, VERSION,
                       header.version);
    uint32_t alignment;
    MX_TRY(read_metadata(s, header.key_count));
    MX_TRY(find_alignment(list, MX_ERR_FORMAT, &alignment));
    MX_TRY(read_descriptions(s, header.tensor_count));
    if (s->tensor_count) qsort(s->tensors, s->tensor_count, sizeof *s->tensors, compare_offsets);
    const uint64_t start = round_up(reader->position, alignment);
    for (size_t i = 0; i < s->tensor_count; i++) MX_TRY(read_member(s, &s->tensors[i], start, alignment));

    /* The last tensor may be padded. If we could not read them all, we cannot tell where it ends. */
    const bool is_whole = mx_array_list_check_whole(list) == MX_OK;
    const uint64_t padded = round_up(reader->position, alignment);
    MX_TRY(mx_reader_seek(reader, is_whole && padded < reader->limit ? padded : reader->limit));
    return mx_array_list_sort_distinct(list, MX_ERR_FORMAT);
}

mx_status mx_gguf_read(mx_reader *reader, bool keeps_blocks, mx_array_list *list) {
    source s = {.reader = reader, .keeps_blocks = keeps_blocks, .list = list};
    const mx_status status = read_file(&s);
    for (size_t i = 0; i < s.tensor_count; i++) mx_free(s.tensors[i].name);
    mx_free(s.tensors);
    mx_buffer_free(&s.key);
    mx_buffer_free(&s.value);
    return status;
}

/* Writing. */

static void write_string(mx_writer *writer, const char *text) {
    const uint64_t length = strlen(text);
    mx_writer_bytes(writer, &length, sizeof length);
    mx_writer_bytes(writer, text, length);
}

static void write_metadata(mx_writer *writer, const mx_metadata *m) {
    write_string(writer, m->key);
    if (m->encoded_bytes) {
        mx_writer_bytes(writer, m->value, m->encoded_bytes);
    } else {
        mx_writer_bytes(writer, &(uint32_t){TYPE_STRING}, sizeof(uint32_t));
        write_string(writer, m->value);
    }
}

/* The type and shape of the values that an entry holds, or that its blocks stand for. */
static mx_status describe(const mx_array_entry *entry, uint32_t *type, mx_shape *shape) {
    const mx_quant_format *format = entry->format;
    const mx_dtype dtype = entry->array->dtype;
    *shape = entry->array->shape;
    if (format) {
        if (dtype != MX_UINT8 || shape->rank < 2 || shape->dims[shape->rank - 1] != format->block_bytes)
            return mx_fail(MX_ERR_ARGUMENT,
                           "expected %s blocks as uint8 of shape (..., blocks, %d), got %s of shape %s", format->name,
                           format->block_bytes, mx_dtype_name(dtype), MX_SHAPE_TEXT(shape));
        shape->dims[--shape->rank - 1] *= format->block_values;
        *type = (uint32_t)format->ggml_type;
        return MX_OK;
    }
    for (int i = 0; i < MX_COUNT(element_types); i++) {
        *type = element_types[i].code;
        if (element_types[i].stored.dtype == dtype && mx_stored_type_is_ours(element_types[i].stored)) return MX_OK;
    }
    return mx_fail(MX_ERR_ARGUMENT, "GGUF has no %s", mx_dtype_name(dtype));
}

static mx_status write_description(mx_writer *writer, const mx_array_entry *entry, uint64_t offset) {
    uint32_t type;
    mx_shape shape;
    MX_TRY(describe(entry, &type, &shape));
    if (shape.rank > GGML_MOST_RANK)
        return mx_fail(MX_ERR_ARGUMENT, "GGUF takes at most %d dimensions, got %d", GGML_MOST_RANK, shape.rank);
    if (strlen(entry->name) > GGML_MOST_NAME_BYTES)
        return mx_fail(MX_ERR_ARGUMENT, "GGUF takes names of at most %d bytes", GGML_MOST_NAME_BYTES);
    write_string(writer, entry->name);
    mx_writer_bytes(writer, &(uint32_t){(uint32_t)shape.rank}, sizeof(uint32_t));
    for (int axis = shape.rank; axis-- > 0;) mx_writer_bytes(writer, &shape.dims[axis], sizeof(int64_t));
    mx_writer_bytes(writer, &type, sizeof type);
    mx_writer_bytes(writer, &offset, sizeof offset);
    return MX_OK;
}

static mx_status count_keys(const mx_array_list *list, uint64_t *count) {
    if (list->metadata_count > MOST_KEYS)
        return mx_fail(MX_ERR_ARGUMENT, "metadata has at most %d keys, got %zu", MOST_KEYS, list->metadata_count);
    for (size_t i = 0; i < list->metadata_count; i++) {
        const mx_metadata *m = &list->metadata[i];
        const size_t bytes =
            m->encoded_bytes ? m->encoded_bytes : strlen(m->value) + sizeof(uint32_t) + sizeof(uint64_t);
        if (strlen(m->key) > MOST_NAME_BYTES || bytes > MOST_VALUE_BYTES)
            return mx_fail(MX_ERR_ARGUMENT, "metadata '%.200s': a key takes at most %d bytes, and a value %d MiB",
                           m->key, MOST_NAME_BYTES, MOST_VALUE_BYTES >> 20);
        *count += mx_array_list_find_metadata(list, m->key) == m;
    }
    return MX_OK;
}

mx_status mx_gguf_write(mx_writer *writer, const mx_array_list *list) {
    file_header header = {{'G', 'G', 'U', 'F'}, VERSION, list->count, 0};
    uint32_t alignment;
    MX_TRY(count_keys(list, &header.key_count));
    MX_TRY(find_alignment(list, MX_ERR_ARGUMENT, &alignment));
    mx_writer_bytes(writer, &header, sizeof header);
    for (size_t i = 0; i < list->metadata_count; i++)
        if (mx_array_list_find_metadata(list, list->metadata[i].key) == &list->metadata[i])
            write_metadata(writer, &list->metadata[i]);
    uint64_t offset = 0;
    for (size_t i = 0; i < list->count; i++) {
        const mx_array_entry *entry = &list->entries[i];
        MX_TRY(mx_blame_array(write_description(writer, entry, offset), entry->name));
        offset = round_up(offset + mx_array_bytes(entry->array), alignment);
    }
    mx_writer_pad(writer, alignment);
    for (size_t i = 0; i < list->count; i++) {
        mx_writer_elements(writer, list->entries[i].array);
        mx_writer_pad(writer, alignment);
    }
    return MX_OK;
}
