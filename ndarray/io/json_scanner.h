/* Steps through JSON text, for the parser of json.h and for readers of files that are too large to make a value of each
 * item. No step passes the zero byte that ends the text. */
#pragma once

#include "ndarray/io/buffer.h"

typedef struct mx_json_scanner {
    const char *at;
    const char *start, *member; /* If there is a member, a message gives the byte within it, counted from `start`. */
} mx_json_scanner;

static inline void mx_json_skip_byte_order_mark(mx_json_scanner *s) {
    s->at += strncmp(s->at, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

/* Moves past any white space. */
static inline char mx_json_peek(mx_json_scanner *s) {
    while (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t') s->at++;
    return *s->at;
}

static inline bool mx_json_take(mx_json_scanner *s, char c) {
    const bool is_next = mx_json_peek(s) == c;
    s->at += is_next;
    return is_next;
}

static inline mx_status mx_json_expected(const mx_json_scanner *s, const char *what) {
    if (!s->member) return mx_fail(MX_ERR_FORMAT, "expected %s", what);
    return mx_fail(MX_ERR_FORMAT, "expected %s at byte %td of its '%s'", what, s->at - s->start + 1, s->member);
}

mx_status mx_json_expect(mx_json_scanner *s, char c);

/* These check nothing. The second stops at the comma or bracket that follows the value. */
void mx_json_skip_string(mx_json_scanner *s);
void mx_json_skip_value(mx_json_scanner *s);

/* Appends its text, with escapes turned into UTF-8. Other bytes are not checked. */
mx_status mx_json_read_string(mx_json_scanner *s, mx_buffer *out);

/* Overlong forms, surrogates and codes past U+10FFFF are not. */
bool mx_is_utf8(const char *text, size_t size);
