#include "ndarray/io/json_scanner.h"

#include <stdlib.h>

mx_status mx_json_expect(mx_json_scanner *s, char c) {
    return mx_json_take(s, c) ? MX_OK : mx_json_expected(s, (const char[]){'\'', c, '\'', 0});
}

void mx_json_skip_string(mx_json_scanner *s) {
    for (s->at++; *s->at && *s->at != '"';) s->at += s->at[0] == '\\' && s->at[1] ? 2 : 1;
    s->at += *s->at == '"';
}

void mx_json_skip_value(mx_json_scanner *s) {
    for (size_t depth = 0; mx_json_peek(s);) {
        const char c = *s->at;
        if (c == '"') {
            mx_json_skip_string(s);
            continue;
        }
        const bool closes = c == ']' || c == '}';
        if (depth == 0 && (closes || c == ',')) return;
        depth = depth + (c == '[' || c == '{') - closes;
        s->at++;
    }
}

/* Of an escape such as \u00e9, or -1 if there is none. */
static int32_t read_code_unit(mx_json_scanner *s) {
    char digits[5] = {0};
    if (s->at[0] != '\\' || s->at[1] != 'u') return -1;
    for (int i = 0; i < 4; i++)
        if (!(digits[i] = s->at[2 + i]) || !strchr("0123456789abcdefABCDEF", digits[i])) return -1;
    s->at += strlen("\\u0000");
    return (int32_t)strtol(digits, NULL, 16);
}

static mx_status append_character(mx_buffer *out, int32_t code) {
    const size_t size = 1U + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--, code >>= 6) bytes[i] = (uint8_t)(0x80 | (code & 0x3F));
    bytes[0] = (uint8_t)(size == 1 ? code : 0xF00 >> size | code);
    return mx_buffer_append(out, bytes, size);
}

static mx_status read_escape(mx_json_scanner *s, mx_buffer *out) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = s->at[1] ? strchr(letters, s->at[1]) : NULL;
    if (letter) {
        s->at += 2;
        return mx_buffer_append(out, &meanings[letter - letters], 1);
    }
    const int32_t code = read_code_unit(s);
    if (code < 0) return mx_json_expected(s, "a valid escape");
    if (code < 0xD800 || code > 0xDFFF) return append_character(out, code);
    const int32_t low = read_code_unit(s);
    if (code > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return mx_json_expected(s, "a pair of surrogates");
    return append_character(out, 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00));
}

mx_status mx_json_read_string(mx_json_scanner *s, mx_buffer *out) {
    if (!mx_json_take(s, '"')) return mx_json_expected(s, "a string");
    for (;;) {
        const char *start = s->at;
        while ((uint8_t)*s->at >= ' ' && *s->at != '"' && *s->at != '\\') s->at++;
        MX_TRY(mx_buffer_append(out, start, (size_t)(s->at - start)));
        if (*s->at != '\\') break;
        MX_TRY(read_escape(s, out));
    }
    if (*s->at != '"') return mx_json_expected(s, "the end of a string");
    s->at++;
    return MX_OK;
}

bool mx_is_utf8(const char *text, size_t size) {
    static const uint32_t least_codes[] = {0, 0x80, 0x800, 0x10000};
    for (size_t at = 0; at < size;) {
        const uint8_t lead = (uint8_t)text[at++];
        if (lead < 0x80) continue;
        const size_t more = 1U + (lead >= 0xE0) + (lead >= 0xF0);
        if (lead < 0xC0 || lead >= 0xF8 || more > size - at) return false;
        uint32_t code = lead & (0x3FU >> more);
        for (const size_t end = at + more; at < end; at++) {
            if ((text[at] & 0xC0) != 0x80) return false;
            code = code << 6 | (text[at] & 0x3F);
        }
        if (code < least_codes[more] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return false;
    }
    return true;
}
