/* A record is stored in parts: the magic number, a word with the part's role and length, and its bytes, padded to whole
 * words. A record is cut wherever it holds the magic as a word, so that the magic only ever starts a part. */
#include "ndarray/io/records.h"

#include <inttypes.h>
#include <unistd.h>

#include "ndarray/base/cpu.h"
#include "ndarray/base/error.h"
#include "ndarray/io/reader.h"

enum { WORD = 4, LENGTH_BITS = 29 };
enum { WHOLE, FIRST, MIDDLE, LAST };
static const uint32_t magic = 0xCED7230A;

struct mx_records {
    int descriptor;
    int64_t size;
    char path[];
};

static mx_status read_at(const mx_records *records, int64_t offset, void *to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(records->descriptor, (char *)to + done, bytes - done, offset + (int64_t)done);
        if (got < 0 && errno != EINTR) return mx_system_failure();
        if (got == 0) return mx_fail(MX_ERR_FORMAT, "the file is cut short");
        done += (size_t)mx_max(got, 0);
    }
    return MX_OK;
}

static mx_status attach(mx_records *records) {
    MX_TRY(mx_open_file(records->path, &records->descriptor, &records->size));
    char head[MX_HEAD_BYTES];
    const size_t size = (size_t)mx_min(records->size, sizeof head);
    MX_TRY(read_at(records, 0, head, size));
    if (memcmp(head, &magic, (size_t)mx_min((int64_t)size, WORD)) == 0) return MX_OK;
    return mx_refuse_kind("a RecordIO file", head, size);
}

mx_status mx_records_open(const char *path, mx_records **out) {
    const size_t bytes = strlen(path) + 1;
    mx_records *records = mx_alloc(sizeof *records + bytes);
    if (!records) return MX_ERR_MEMORY;
    memcpy(records->path, path, bytes);
    const mx_status status = attach(records);
    if (status == MX_OK) {
        *out = records;
    } else {
        mx_records_close(records);
        mx_error_prepend("cannot load '%s': ", path);
    }
    return status;
}

void mx_records_close(mx_records *records) {
    if (records && records->descriptor >= 0) close(records->descriptor);
    mx_free(records);
}

int64_t mx_records_size(const mx_records *records) { return records->size; }

void mx_records_blame(const mx_records *records, int64_t offset) {
    mx_error_prepend("cannot load the record at byte %" PRId64 " of '%s': ", offset, records->path);
}

static mx_status read_parts(const mx_records *records, int64_t *offset, mx_buffer *record) {
    for (bool is_first = true;; is_first = false) {
        uint32_t head[2];
        if (*offset < 0 || *offset >= records->size)
            return mx_fail(MX_ERR_FORMAT, "the file is cut short: it ends after %" PRId64 " bytes", records->size);
        MX_TRY(read_at(records, *offset, head, sizeof head));
        const uint32_t role = head[1] >> LENGTH_BITS, length = head[1] & ((1U << LENGTH_BITS) - 1);
        if (head[0] != magic || role > LAST || is_first != (role <= FIRST))
            return mx_fail(MX_ERR_FORMAT, "%s",
                           is_first ? "no record starts there: the file is damaged, or the index is another's"
                                    : "the file is damaged: a part of the record is missing");
        const int64_t start = *offset + (int64_t)sizeof head;
        *offset = start + mx_round_up(length, WORD);
        if (*offset > records->size)
            return mx_fail(MX_ERR_FORMAT, "the file is cut short: expected %" PRId64 " bytes, got %" PRId64, *offset,
                           records->size);
        const bool goes_on = role == FIRST || role == MIDDLE;
        if (record && (length || goes_on)) {
            const size_t had = record->size;
            MX_TRY(mx_buffer_extend(record, length + (goes_on ? WORD : 0)));
            MX_TRY(read_at(records, start, record->data + had, length));
            if (goes_on) memcpy(record->data + had + length, &magic, WORD);
        }
        if (!goes_on) return MX_OK;
    }
}

mx_status mx_records_read(const mx_records *records, int64_t *offset, mx_buffer *record) {
    int64_t next = *offset;
    const mx_status status = read_parts(records, &next, record);
    if (status == MX_OK)
        *offset = next;
    else
        mx_records_blame(records, *offset);
    return status;
}

static void write_part(mx_writer *writer, uint32_t role, const char *bytes, size_t length) {
    const uint32_t head[] = {magic, role << LENGTH_BITS | (uint32_t)length}, zeros = 0;
    mx_writer_bytes(writer, head, sizeof head);
    mx_writer_bytes(writer, bytes, length);
    mx_writer_bytes(writer, &zeros, -length % WORD);
}

void mx_records_write(mx_writer *writer, const void *record, size_t size) {
    if (size >> LENGTH_BITS) {
        mx_writer_report(writer, mx_fail(MX_ERR_ARGUMENT, "expected a record of under 512 MiB, got %zu bytes", size));
        return;
    }
    const char *bytes = record;
    size_t start = 0;
    for (size_t at = 0; at + WORD <= size; at += WORD) {
        if (memcmp(bytes + at, &magic, WORD) != 0) continue;
        write_part(writer, start ? MIDDLE : FIRST, bytes + start, at - start);
        start = at + WORD;
    }
    write_part(writer, start ? LAST : WHOLE, bytes + start, size - start);
}
