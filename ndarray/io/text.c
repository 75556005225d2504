#include "ndarray/io/reader.h"

#include <iconv.h>
#include <inttypes.h>

#include "ndarray/base/error.h"

#define ADVICE "; name its encoding, as in encoding = 'windows-1252'"

/* UTF-32's first mark starts with UTF-16's. The last row matches any file. */
static const struct mark {
    const char *bytes;
    size_t size;
    const char *encoding;
} marks[] = {
    {"\xef\xbb\xbf", 3, "UTF-8"}, {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
    {"\xff\xfe", 2, "UTF-16LE"},  {"\xfe\xff", 2, "UTF-16BE"},     {"", 0, NULL},
};

static bool is_ascii(const mx_buffer *text) {
    uint8_t bits = 0;
    for (size_t i = 0; i < text->size; i++) bits |= text->data[i];
    return bits < 0x80;
}

static int64_t last_line(const mx_buffer *text) {
    int64_t line = 1;
    for (const uint8_t *at = text->data; at < text->data + text->size; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return line;
}

/* `to` has the room. After a failure it holds the text before the fault. */
static mx_status convert(const char *encoding, uint8_t *from, size_t size, mx_buffer *to) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return errno == EINVAL ? mx_fail(MX_ERR_FORMAT, "unknown encoding '%s'; `iconv -l` lists them", encoding)
                               : mx_system_failure();
    char *in = (char *)from, *out = (char *)to->data;
    size_t room = to->capacity - 1;
    iconv(converter, &in, &size, &out, &room);
    iconv(converter, NULL, NULL, &out, &room); /* Some encodings hold a letter back, in case an accent follows. */
    iconv_close(converter);
    *out = '\0';
    to->size = (size_t)(out - (char *)to->data);
    if (size == 0) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "line %" PRId64 ": expected text in %s, got the byte 0x%02x" ADVICE, last_line(to),
                   encoding, (uint8_t)*in);
}

static mx_status decode(const char *encoding, size_t start, mx_buffer *text) {
    enum { MOST_GROWTH = 3 }; /* One byte may stand for a character such as the euro sign. */
    const size_t room = text->size * (strcmp(encoding, "UTF-8") == 0 ? 1 : MOST_GROWTH) + 1;
    mx_buffer stored = *text;
    *text = (mx_buffer){0};
    const mx_status status = mx_reserve(&text->data, &text->capacity, room, 1)
                                 ? convert(encoding, stored.data + start, stored.size - start, text)
                                 : MX_ERR_MEMORY;
    mx_buffer_free(&stored);
    return status;
}

mx_status mx_read_text(mx_reader *reader, const char *encoding, mx_buffer *text) {
    MX_TRY(mx_read_rest(reader, text));
    const struct mark *mark = marks;
    while (text->size < mark->size || memcmp(text->data, mark->bytes, mark->size) != 0) mark++;
    if (mark->encoding) encoding = mark->encoding;

    if (encoding && strcmp(encoding, "bytes") != 0) MX_TRY(decode(encoding, mark->size, text));
    if (strlen((const char *)text->data) < text->size) {
        mx_refuse_kind("text", reader->head, reader->head_size);
        mx_error_append("; save a workbook as CSV, and read UTF-16 without its mark with encoding = 'UTF-16LE'");
        return MX_ERR_FORMAT;
    }
    return encoding || is_ascii(text) ? MX_OK : decode("UTF-8", 0, text);
}
