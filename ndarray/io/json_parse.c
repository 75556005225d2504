/* Text to a document, by recursive descent to a bounded depth. After a failure the scanner is at the fault. */
#include <math.h>

#include "ndarray/base/number.h"
#include "ndarray/io/json.h"
#include "ndarray/io/json_scanner.h"

typedef struct parser {
    mx_json_scanner scanner;
    const char *end;
    int flags;
    mx_json_document *document;
    mx_buffer key, text; /* The latest of each, decoded. */
} parser;

static mx_status add(parser *p, const char *key, mx_json value) {
    mx_json_add(p->document, key, value);
    return p->document->status;
}

/* Leaves a zero byte after the text. */
static mx_status read_string(parser *p, bool may_hold_zeros, mx_buffer *out) {
    mx_json_scanner *s = &p->scanner;
    const bool has_begun = mx_json_peek(s) == '"';
    const char *start = s->at;
    out->size = 0;
    const mx_status status = mx_json_read_string(s, out);
    /* An escape that the end of the text cuts in two is not a wrong one. */
    if (status != MX_OK && has_begun && *s->at && !memchr(s->at, '"', (size_t)(p->end - s->at))) s->at = p->end;
    MX_TRY(status);
    MX_TRY(mx_buffer_append(out, "", 1));
    const char *text = (const char *)out->data;
    const bool is_text = mx_is_utf8(text, --out->size);
    if (is_text && (may_hold_zeros || strlen(text) == out->size)) return MX_OK;
    s->at = start;
    return mx_json_expected(s, is_text ? "text with no zero character" : "text in UTF-8");
}

static mx_status read_word(parser *p, const char *key, const char *word, mx_json value) {
    for (; *word; word++, p->scanner.at++)
        if (*p->scanner.at != *word) return mx_json_expected(&p->scanner, "a value");
    return add(p, key, value);
}

static mx_status skip_digits(mx_json_scanner *s) {
    const char *start = s->at;
    while (*s->at >= '0' && *s->at <= '9') s->at++;
    return s->at > start ? MX_OK : mx_json_expected(s, "a digit");
}

/* Moves past the magnitude of a number. */
static mx_status skip_magnitude(mx_json_scanner *s, bool *is_integer) {
    if (*s->at == '0')
        s->at++;
    else
        MX_TRY(skip_digits(s));
    *is_integer = *s->at != '.' && *s->at != 'e' && *s->at != 'E';
    if (*s->at == '.') {
        s->at++;
        MX_TRY(skip_digits(s));
    }
    if (*s->at != 'e' && *s->at != 'E') return MX_OK;
    s->at += s->at[1] == '-' || s->at[1] == '+' ? 2 : 1;
    return skip_digits(s);
}

/* False if it needs more than 64 bits. */
static bool to_integer(const char *digits, const char *end, int sign, int64_t *value) {
    for (*value = 0; digits < end; digits++)
        if (__builtin_mul_overflow(*value, 10, value) || __builtin_add_overflow(*value, sign * (*digits - '0'), value))
            return false;
    return true;
}

static mx_status read_number(parser *p, const char *key) {
    mx_json_scanner *s = &p->scanner;
    const bool is_python = p->flags & MX_JSON_PYTHON_NUMBERS;
    const int sign = *s->at == '-' ? -1 : 1;
    const char *start = s->at, *digits = s->at += sign < 0;
    if (is_python && *start == 'N') return read_word(p, key, "NaN", (mx_json){MX_JSON_FLOAT, .number = NAN});
    if (is_python && *digits == 'I')
        return read_word(p, key, "Infinity", (mx_json){MX_JSON_FLOAT, .number = sign * HUGE_VAL});
    if (sign > 0 && (*digits < '0' || *digits > '9')) return mx_json_expected(s, "a value");

    bool is_integer;
    int64_t integer;
    MX_TRY(skip_magnitude(s, &is_integer));
    if (is_integer && to_integer(digits, s->at, sign, &integer))
        return add(p, key, (mx_json){MX_JSON_INTEGER, .integer = integer});
    const double number = mx_number_parse(start, NULL);
    if (isfinite(number) && (is_python || !is_integer)) return add(p, key, (mx_json){MX_JSON_FLOAT, .number = number});
    const ptrdiff_t size = s->at - digits;
    s->at = start;
    return is_integer ? mx_fail(MX_ERR_FORMAT, "an integer of %td digits is too large", size)
                      : mx_fail(MX_ERR_FORMAT, "a number is too large for a float");
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded. */
static mx_status read_value(parser *p, const char *key, int depth);

static mx_status read_member(parser *p, int depth) {
    MX_TRY(read_string(p, false, &p->key));
    MX_TRY(mx_json_expect(&p->scanner, ':'));
    return read_value(p, (const char *)p->key.data, depth);
}

static mx_status read_container(parser *p, const char *key, mx_json_kind kind, int depth) {
    mx_json_scanner *s = &p->scanner;
    const bool is_list = kind == MX_JSON_LIST;
    if (depth > MX_JSON_MOST_DEPTH)
        return mx_fail(MX_ERR_FORMAT, "it nests past the maximum parsing depth of %d", MX_JSON_MOST_DEPTH);
    mx_json_open(p->document, key, kind);
    MX_TRY(p->document->status);
    s->at++;
    if (mx_json_peek(s) != (is_list ? ']' : '}')) {
        do MX_TRY(is_list ? read_value(p, NULL, depth) : read_member(p, depth));
        while (mx_json_take(s, ','));
    }
    if (mx_json_peek(s) != (is_list ? ']' : '}')) return mx_json_expected(s, is_list ? "',' or ']'" : "',' or '}'");
    mx_json_close(p->document);
    s->at += p->document->status == MX_OK;
    return p->document->status;
}

static mx_status read_value(parser *p, const char *key, int depth) {
    switch (mx_json_peek(&p->scanner)) {
    case '[': return read_container(p, key, MX_JSON_LIST, depth + 1);
    case '{': return read_container(p, key, MX_JSON_OBJECT, depth + 1);
    case 't': return read_word(p, key, "true", (mx_json){MX_JSON_BOOLEAN, .integer = true});
    case 'f': return read_word(p, key, "false", (mx_json){MX_JSON_BOOLEAN, .integer = false});
    case 'n': return read_word(p, key, "null", (mx_json){.kind = MX_JSON_NULL});
    case '"':
        MX_TRY(read_string(p, p->flags & MX_JSON_ZERO_BYTES, &p->text));
        return add(p, key, (mx_json){MX_JSON_STRING, (uint32_t)p->text.size, .text = (const char *)p->text.data});
    default: return read_number(p, key);
    }
}
/* NOLINTEND(misc-no-recursion) */

static void locate_fault(const parser *p, const char *text) {
    size_t line = 1;
    for (const char *at = text; at < p->scanner.at; at++) line += *at == '\n';
    if (p->scanner.at == p->end)
        mx_error_set("it is cut short: the JSON ends early, at line %zu", line);
    else
        mx_error_prepend("it is not valid JSON: line %zu: ", line);
}

mx_status mx_json_parse(const char *text, size_t size, int flags, mx_json_document *document) {
    if (size > UINT32_MAX) return mx_fail(MX_ERR_FORMAT, "expected under 4 GiB of JSON, got %zu bytes", size);
    parser p = {.scanner.at = text, .end = text + size, .flags = flags, .document = document};
    document->has_unique_keys = flags & MX_JSON_UNIQUE_KEYS;
    mx_json_skip_byte_order_mark(&p.scanner);
    mx_status status = read_value(&p, NULL, 0);
    if (status == MX_OK && (mx_json_peek(&p.scanner) || p.scanner.at < p.end))
        status = mx_fail(MX_ERR_FORMAT, "there is more after its one value");
    if (status == MX_ERR_FORMAT) locate_fault(&p, text);
    mx_buffer_free(&p.key);
    mx_buffer_free(&p.text);
    return status;
}

mx_status mx_json_read(mx_reader *reader, size_t size, int flags, mx_json_document *document) {
    char *text = mx_alloc(size + 1);
    if (!text) return MX_ERR_MEMORY;
    text[size] = '\0';
    mx_status status = mx_reader_read(reader, text, size);
    if (status == MX_OK) status = mx_json_parse(text, size, flags, document);
    mx_free(text);
    return status;
}
