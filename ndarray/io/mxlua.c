#include "ndarray/io/mxlua.h"

#include <inttypes.h>

#include "ndarray/base/cpu.h"
#include "ndarray/io/identify.h"

enum { VERSION = 1 };

/* As in PNG, a transfer that drops the high bit or changes line endings spoils it. */
static const char magic[8] = {'\x89', 'M', 'X', 'L', 'U', 'A', '\r', '\n'};

/* Every version starts with the first two fields. */
typedef struct file_header {
    char magic[8];
    uint32_t version;
    uint32_t checksum; /* CRC-32 of all that follows this header. */
    uint64_t file_bytes;
} file_header;

bool mx_is_mxlua(const mx_reader *reader) {
    const size_t known = (size_t)mx_min((int64_t)reader->head_size, sizeof magic);
    return known > 1 && memcmp(reader->head, magic, known) == 0;
}

static mx_status read_header(mx_reader *reader, file_header *header) {
    if (!mx_is_mxlua(reader)) return mx_refuse_kind("an .mxlua model", reader->head, reader->head_size);
    MX_TRY(mx_reader_read(reader, header, sizeof *header));
    if (header->version == 0) return mx_fail(MX_ERR_FORMAT, "it is damaged: the format has no version 0");
    if (header->version > VERSION)
        return mx_fail(MX_ERR_UNSUPPORTED,
                       "it has version %" PRIu32 " of the .mxlua format, and this release reads up to version %d",
                       header->version, VERSION);
    if (header->file_bytes == reader->limit) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "it is %s: expected %" PRIu64 " bytes in all, got %" PRIu64,
                   reader->limit < header->file_bytes ? "cut short" : "damaged", header->file_bytes, reader->limit);
}

static mx_status read_graph(mx_reader *reader, mx_buffer *graph) {
    uint64_t length;
    MX_TRY(mx_reader_read(reader, &length, sizeof length));
    MX_TRY(mx_reader_expect(reader, length, 1));
    if (!graph) return mx_reader_skip(reader, length);
    MX_TRY(mx_buffer_extend(graph, length + 1));
    graph->data[--graph->size] = '\0';
    return mx_reader_read(reader, graph->data, length);
}

static mx_status read_sections(mx_reader *reader, mx_buffer *graph, mx_array_list *list) {
    MX_TRY(read_graph(reader, graph));
    MX_TRY(mx_params_read_section(reader, list));
    for (size_t i = 0; i < list->count; i++)
        if (!list->entries[i].name || !list->entries[i].array)
            return mx_fail(MX_ERR_FORMAT, "expected sparse array %zu to have a name and elements", i + 1);
    MX_TRY(mx_safetensors_read_section(reader, MX_ALIGNMENT, list));
    return mx_array_list_check_whole(list);
}

/* Damage can make a section fail in any way, so the checksum has the last word. */
mx_status mx_mxlua_read(mx_reader *reader, mx_buffer *graph, mx_array_list *list) {
    file_header header = {0};
    MX_TRY(read_header(reader, &header));
    reader->is_summed = true;
    const mx_status status = read_sections(reader, graph, list);
    if (status != MX_OK) MX_TRY(mx_reader_skip(reader, reader->limit - reader->position));
    if (reader->checksum == header.checksum) return status;
    return mx_fail(MX_ERR_FORMAT, "it is damaged: expected the checksum %08" PRIx32 ", got %08" PRIx32, header.checksum,
                   reader->checksum);
}

static mx_status write_sections(mx_writer *writer, const char *graph, const mx_array_list *sparse,
                                const mx_array_list *dense) {
    file_header header = {.version = VERSION};
    memcpy(header.magic, magic, sizeof magic);
    mx_writer_bytes(writer, &header, sizeof header);
    mx_writer_begin_checksum(writer);

    const uint64_t length = strlen(graph);
    mx_writer_bytes(writer, &length, sizeof length);
    mx_writer_bytes(writer, graph, length);
    mx_params_write(writer, sparse);
    MX_TRY(mx_safetensors_write_section(writer, MX_ALIGNMENT, dense));

    header.checksum = mx_writer_checksum(writer);
    header.file_bytes = (uint64_t)mx_writer_tell(writer);
    mx_writer_seek(writer, 0, SEEK_SET);
    mx_writer_bytes(writer, &header, sizeof header);
    return MX_OK;
}

static mx_status split_by_storage(const mx_array_list *list, mx_array_list **sparse, mx_array_list **dense) {
    MX_TRY(mx_array_list_create(sparse));
    MX_TRY(mx_array_list_create(dense));
    for (size_t i = 0; i < list->count; i++) {
        const mx_array_entry entry = list->entries[i];
        if (!entry.name || !entry.array) return mx_fail(MX_ERR_ARGUMENT, "expected arrays by name");
        MX_TRY(mx_blame_array(mx_array_check_real(entry.array), entry.name));
        MX_TRY(mx_array_list_append(mx_array_is_sparse(entry.array) ? *sparse : *dense, entry.name, entry.array));
    }
    return MX_OK;
}

mx_status mx_mxlua_save(const char *path, const char *graph, const mx_array_list *list) {
    MX_TRY(mx_check_extension(path, ".mxlua"));
    mx_writer *writer;
    MX_TRY(mx_writer_open(path, &writer));
    mx_array_list *sparse = NULL, *dense = NULL;
    mx_status status = split_by_storage(list, &sparse, &dense);
    if (status == MX_OK) status = write_sections(writer, graph, sparse, dense);
    mx_array_list_free(sparse);
    mx_array_list_free(dense);
    mx_writer_report(writer, status);
    return mx_writer_commit(&writer, 1);
}
