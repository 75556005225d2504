/* Values to text. */
#include <inttypes.h>
#include <stdio.h>

#include "ndarray/io/json.h"
#include "ndarray/io/json_scanner.h"

size_t mx_json_quote(const char *text, size_t size, char *out) {
    static const char letters[' '] = {['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    if (!mx_is_utf8(text, size)) return 0;
    char *at = out;
    *at++ = '"';
    for (size_t i = 0; i < size; i++) {
        const uint8_t byte = (uint8_t)text[i];
        if (byte < ' ' || byte == '"' || byte == '\\') *at++ = '\\';
        if (byte >= ' ')
            *at++ = text[i];
        else if (letters[byte])
            *at++ = letters[byte];
        else
            at += snprintf(at, sizeof "u0000", "u%04X", byte);
    }
    *at++ = '"';
    return (size_t)(at - out);
}

static mx_status append(mx_buffer *out, const char *text) { return mx_buffer_append(out, text, strlen(text)); }

static mx_status append_string(mx_buffer *out, const char *text, size_t size) {
    const size_t start = out->size;
    MX_TRY(mx_buffer_extend(out, mx_json_quoted_room(size)));
    out->size = start + mx_json_quote(text, size, (char *)out->data + start);
    return out->size > start ? MX_OK : mx_fail(MX_ERR_ARGUMENT, "expected UTF-8 text");
}

static mx_status start_line(mx_buffer *out, int indent, int depth) {
    if (!indent) return MX_OK;
    const size_t blanks = (size_t)indent * (size_t)depth;
    MX_TRY(append(out, "\n"));
    MX_TRY(mx_buffer_extend(out, blanks));
    memset(out->data + out->size - blanks, ' ', blanks);
    return MX_OK;
}

/* NOLINTBEGIN(misc-no-recursion): whoever made the tree bounded its depth. */
static mx_status append_value(mx_buffer *out, const mx_json *value, int indent, int depth);

static mx_status append_container(mx_buffer *out, const mx_json *container, int indent, int depth) {
    const bool is_list = container->kind == MX_JSON_LIST;
    MX_TRY(append(out, is_list ? "[" : "{"));
    for (const mx_json *item = container->items; item < container->items + container->size; item++) {
        if (item > container->items) MX_TRY(append(out, ","));
        MX_TRY(start_line(out, indent, depth + 1));
        if (!is_list) MX_TRY(append_string(out, item->key, strlen(item->key)));
        if (!is_list) MX_TRY(append(out, indent ? ": " : ":"));
        MX_TRY(append_value(out, item, indent, depth + 1));
    }
    if (container->size) MX_TRY(start_line(out, indent, depth));
    return append(out, is_list ? "]" : "}");
}

static mx_status append_value(mx_buffer *out, const mx_json *value, int indent, int depth) {
    char digits[sizeof "-9223372036854775808"];
    switch (value->kind) {
    case MX_JSON_NULL: return append(out, "null");
    case MX_JSON_BOOLEAN: return append(out, value->integer ? "true" : "false");
    case MX_JSON_INTEGER: snprintf(digits, sizeof digits, "%" PRId64, value->integer); return append(out, digits);
    case MX_JSON_FLOAT: return mx_fail(MX_ERR_UNSUPPORTED, "expected no float among the values");
    case MX_JSON_STRING: return append_string(out, value->text, value->size);
    default: return append_container(out, value, indent, depth);
    }
}
/* NOLINTEND(misc-no-recursion) */

mx_status mx_json_format(const mx_json *value, int indent, mx_buffer *out) {
    return append_value(out, value, indent, 0);
}
