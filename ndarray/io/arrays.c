/* Arrays in a file of any format: chosen by its content to load, and by its extension to save. */
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/io/identify.h"
#include "ndarray/io/mxlua.h"

/* Arrays without names get those that NumPy gives them. */
#define POSITIONAL_PREFIX "arr_"

typedef struct positional_name {
    char text[32];
} positional_name;

static positional_name name_position(size_t position) {
    positional_name name;
    snprintf(name.text, sizeof name.text, POSITIONAL_PREFIX "%zu", position);
    return name;
}

/* SIZE_MAX for any other name. */
static size_t position_named(const char *name) {
    if (strncmp(name, POSITIONAL_PREFIX, strlen(POSITIONAL_PREFIX)) != 0) return SIZE_MAX;
    const size_t position = strtoul(name + strlen(POSITIONAL_PREFIX), NULL, 10);
    return strcmp(name, name_position(position).text) == 0 ? position : SIZE_MAX;
}

static int compare_positions(const void *left, const void *right) {
    const size_t a = position_named(((const mx_array_entry *)left)->name);
    const size_t b = position_named(((const mx_array_entry *)right)->name);
    return (a > b) - (a < b);
}

static void drop_positional_names(mx_array_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (position_named(list->entries[i].name) >= list->count) return;
    if (list->count) qsort(list->entries, list->count, sizeof *list->entries, compare_positions);
    mx_array_list_drop_names(list);
}

static bool has_any_array(const mx_array_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].array) return true;
    return false;
}

static mx_status read_archive(mx_archive *archive, void *list) {
    return mx_is_torch_archive(archive) ? mx_torch_read_archive(archive, list) : mx_npz_read(archive, list);
}

static mx_status read_any(mx_reader *reader, void *result) {
    mx_array_list *list = result;
    if (mx_is_mxlua(reader)) return mx_mxlua_read(reader, NULL, list);
    /* Before the others, since the length that starts such a file could be taken for another's magic number. */
    if (mx_reader_starts_with(reader, 4, "\0\0\0\0{", 5)) {
        MX_TRY(mx_safetensors_read(reader, list));
    } else if (mx_reader_starts_with(reader, 0, "GGUF", 4)) {
        MX_TRY(mx_gguf_read(reader, false, list));
    } else if (mx_reader_starts_with(reader, 0, "PK\x03\x04", 4) || mx_reader_starts_with(reader, 0, "PK\x05\x06", 4)) {
        MX_TRY(mx_archive_read(reader, read_archive, list));
    } else if (mx_is_legacy_torch(reader)) {
        MX_TRY(mx_torch_read_legacy(reader, list));
    } else {
        list->is_one_array = mx_reader_starts_with(reader, 0, "\x93NUMPY", 6);
        if (list->is_one_array) return mx_npy_read(reader, list);
        if (mx_reader_starts_with(reader, 0, "\x12", 1)) return mx_params_read(reader, list);
        return mx_refuse_kind("a .params, .safetensors, .gguf, .npy, .npz or PyTorch file", reader->head,
                              reader->head_size);
    }
    if (!has_any_array(list)) MX_TRY(mx_array_list_check_whole(list));
    if (mx_array_list_name(list, 0)) drop_positional_names(list);
    return MX_OK;
}

mx_status mx_load_list(const char *path, const void *bytes, size_t size, mx_parser *parse, mx_array_list **out) {
    mx_array_list *list;
    MX_TRY(mx_array_list_create(&list));
    const mx_status status =
        path ? mx_parse_file(path, MX_AS_IT_IS, parse, list) : mx_parse_memory(bytes, size, parse, list);
    if (status == MX_OK)
        *out = list;
    else
        mx_array_list_free(list);
    return status;
}

mx_status mx_arrays_load(const char *path, mx_array_list **out) { return mx_load_list(path, NULL, 0, read_any, out); }

mx_status mx_arrays_load_memory(const void *bytes, size_t size, mx_array_list **out) {
    return mx_load_list(NULL, bytes, size, read_any, out);
}

static mx_status read_blocks(mx_reader *reader, void *list) { return mx_gguf_read(reader, true, list); }

mx_status mx_gguf_load_blocks(const char *path, mx_array_list **out) {
    return mx_load_list(path, NULL, 0, read_blocks, out);
}

static const struct format {
    const char *extension;
    mx_status (*write)(mx_writer *writer, const mx_array_list *list);
    bool holds_metadata;
} formats[] = {
    {".safetensors", mx_safetensors_write, true},
    {".gguf", mx_gguf_write, true},
    {".npy", mx_npy_write, false},
    {".npz", mx_npz_write, false},
};

/* Fills an empty list, in order of name. */
static mx_status name_entries(const mx_array_list *list, mx_array_list *named) {
    MX_TRY(mx_array_list_check_whole(list));
    for (size_t i = 0; i < list->count; i++) {
        const mx_array_entry entry = list->entries[i];
        if (!entry.array) return mx_fail(MX_ERR_ARGUMENT, "only a .params file can hold an absent array");
        MX_TRY(mx_array_check_real(entry.array));
        MX_TRY(mx_array_check_dense(entry.array));
        MX_TRY(mx_array_list_append(named, entry.name ? entry.name : name_position(i).text, entry.array));
        named->entries[i].format = entry.format;
    }
    MX_TRY(mx_array_list_sort_distinct(named, MX_ERR_ARGUMENT));
    for (size_t i = 0; i < list->metadata_count; i++) {
        const mx_metadata m = list->metadata[i];
        MX_TRY(m.encoded_bytes ? mx_array_list_add_encoded(named, m.key, m.value, m.encoded_bytes)
                               : mx_array_list_add_metadata(named, m.key, m.value));
    }
    return MX_OK;
}

static mx_status write_named(mx_writer *writer, const struct format *format, const mx_array_list *list) {
    mx_array_list *named = NULL;
    mx_status status = mx_array_list_create(&named);
    if (status == MX_OK) status = name_entries(list, named);
    if (status == MX_OK) status = format->write(writer, named);
    mx_array_list_free(named);
    return status;
}

mx_status mx_arrays_stage(const char *path, const mx_array_list *list, mx_writer **out) {
    MX_TRY(mx_check_extension(path, ".params .safetensors .gguf .npy .npz"));
    const struct format *format = NULL;
    for (int i = 0; i < MX_COUNT(formats); i++)
        if (mx_has_extension(path, formats[i].extension)) format = &formats[i];
    if (list->metadata_count && !(format && format->holds_metadata))
        return mx_fail(MX_ERR_ARGUMENT, "cannot save '%s': only a .safetensors or .gguf file can hold metadata", path);
    mx_writer *writer;
    MX_TRY(mx_writer_open(path, &writer));
    if (format)
        mx_writer_report(writer, write_named(writer, format, list));
    else
        mx_params_write(writer, list);
    if (mx_writer_status(writer) != MX_OK) return mx_writer_discard(writer);
    *out = writer;
    return MX_OK;
}

mx_status mx_arrays_save(const char *path, const mx_array_list *list) {
    mx_writer *writer = NULL;
    MX_TRY(mx_arrays_stage(path, list, &writer));
    return mx_writer_commit(&writer, 1);
}
