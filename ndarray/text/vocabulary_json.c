/* Reads the vocabulary and the merges of a tokenizer.json straight into their tables. They are nearly all of a file of
 * many megabytes, and a general parser would spend ten times as long on making a value of each item. */
#include "ndarray/text/vocabulary.h"

#include <math.h>
#include <stdlib.h>

/* No step passes the zero byte that ends the text. */
typedef struct scanner {
    const char *at, *start, *member;
} scanner;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static char peek(scanner *s) {
    while (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t') s->at++;
    return *s->at;
}

static bool take(scanner *s, char c) {
    const bool is_next = peek(s) == c;
    s->at += is_next;
    return is_next;
}

static mx_status expected(const scanner *s, const char *what) {
    return mx_fail(MX_ERR_FORMAT, "expected %s at byte %td of its '%s'", what, s->at - s->start + 1, s->member);
}

static mx_status expect(scanner *s, char c) {
    return take(s, c) ? MX_OK : expected(s, (const char[]){'\'', c, '\'', 0});
}

/* Locating members. What is skipped here is checked by whoever reads it. */

static void skip_string(scanner *s) {
    for (s->at++; *s->at && *s->at != '"';) s->at += s->at[0] == '\\' && s->at[1] ? 2 : 1;
    s->at += *s->at == '"';
}

/* Stops at the comma or bracket that follows the value. */
static void skip_value(scanner *s) {
    for (size_t depth = 0; peek(s);) {
        const char c = *s->at;
        if (c == '"') {
            skip_string(s);
            continue;
        }
        const bool closes = c == ']' || c == '}';
        if (depth == 0 && (closes || c == ',')) return;
        depth = depth + (c == '[' || c == '{') - closes;
        s->at++;
    }
}

/* Moves to the value of an object's next member, and gives its name in quotes, or else an empty text. */
static mx_text next_member(scanner *s, char separator) {
    if (!take(s, separator) || peek(s) != '"') return (mx_text){"", 0};
    const char *name = s->at;
    skip_string(s);
    const size_t size = (size_t)(s->at - name);
    return (mx_text){name, take(s, ':') ? size : 0};
}

static bool is_named(mx_text name, const char *quoted) {
    return name.size == strlen(quoted) && memcmp(name.data, quoted, name.size) == 0;
}

static void skip_byte_order_mark(scanner *s) { s->at += strncmp(s->at, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; }

void mx_tokenizer_json_locate(mx_text json, mx_text *vocab, mx_text *merges) {
    *vocab = *merges = (mx_text){json.data, 0};
    scanner s = {.at = json.data};
    skip_byte_order_mark(&s);
    mx_text name = next_member(&s, '{');
    for (; name.size && !is_named(name, "\"model\""); name = next_member(&s, ',')) skip_value(&s);
    if (!name.size) return;
    for (name = next_member(&s, '{'); name.size; name = next_member(&s, ',')) {
        const char *start = s.at;
        skip_value(&s);
        if (is_named(name, "\"vocab\"")) *vocab = (mx_text){start, (size_t)(s.at - start)};
        if (is_named(name, "\"merges\"")) *merges = (mx_text){start, (size_t)(s.at - start)};
    }
}

/* Strings and numbers. */

/* Of an escape such as \u00e9, or -1 if there is none. */
static int32_t read_code_unit(scanner *s) {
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

static mx_status read_escape(scanner *s, mx_buffer *out) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = s->at[1] ? strchr(letters, s->at[1]) : NULL;
    if (letter) {
        s->at += 2;
        return mx_buffer_append(out, &meanings[letter - letters], 1);
    }
    const int32_t code = read_code_unit(s);
    if (code < 0) return expected(s, "a valid escape");
    if (code < 0xD800 || code > 0xDFFF) return append_character(out, code);
    const int32_t low = read_code_unit(s);
    if (code > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return expected(s, "a pair of surrogates");
    return append_character(out, 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00));
}

static mx_status read_string(scanner *s, mx_buffer *out) {
    if (!take(s, '"')) return expected(s, "a string");
    for (;;) {
        const char *start = s->at;
        while ((uint8_t)*s->at >= ' ' && *s->at != '"' && *s->at != '\\') s->at++;
        MX_TRY(mx_buffer_append(out, start, (size_t)(s->at - start)));
        if (*s->at != '\\') break;
        MX_TRY(read_escape(s, out));
    }
    if (*s->at != '"') return expected(s, "the end of a string");
    s->at++;
    return MX_OK;
}

static mx_status read_id(scanner *s, int32_t *id) {
    int64_t value = is_digit(peek(s)) ? 0 : -1;
    for (; value >= 0 && value <= INT32_MAX && is_digit(*s->at); s->at++) value = 10 * value + (*s->at - '0');
    if (value < 0 || value > INT32_MAX) return expected(s, "ids that are integers from 0");
    *id = (int32_t)value;
    return MX_OK;
}

/* Gives the count of digits that were read. Those beyond 64 bits are counted in `dropped`. */
static int64_t read_digits(scanner *s, uint64_t *value, int64_t *dropped) {
    const char *start = s->at;
    for (; is_digit(*s->at); s->at++) {
        const unsigned digit = (unsigned)(*s->at - '0');
        if (*dropped || *value > (UINT64_MAX - digit) / 10)
            ++*dropped;
        else
            *value = 10 * *value + digit;
    }
    return s->at - start;
}

/* The tokenizers library rounds the digits to a double and then scales that, which may miss the nearest double by one.
 * Such last bits decide between "a aa" and "aa a", so we round in the same way. */
static mx_status read_score(scanner *s, double *score) {
    const double sign = take(s, '-') ? -1 : 1;
    uint64_t digits = 0;
    int64_t dropped = 0, decimals = 0;
    if (!read_digits(s, &digits, &dropped)) return expected(s, "a score");
    if (*s->at == '.' && (s->at++, decimals = read_digits(s, &digits, &dropped)) == 0) return expected(s, "a score");
    double exponent = (double)(dropped - decimals);
    if (*s->at == 'e' || *s->at == 'E') {
        const double direction = *++s->at == '-' ? -1 : 1;
        s->at += *s->at == '-' || *s->at == '+';
        uint64_t power = 0;
        if (!read_digits(s, &power, &(int64_t){0})) return expected(s, "a score");
        exponent += direction * (double)power;
    }
    *score = sign * (exponent < 0 ? (double)digits / pow(10, -exponent) : (double)digits * pow(10, exponent));
    return isfinite(*score) ? MX_OK : expected(s, "a finite score");
}

/* Items. */

typedef struct reader {
    scanner json;
    mx_vocabulary *vocabulary;
    size_t prefix_size;
    mx_buffer merge;
} reader;

static mx_status read_numbered_token(reader *r) {
    const size_t start = r->vocabulary->texts.size;
    int32_t id;
    MX_TRY(read_string(&r->json, &r->vocabulary->texts));
    MX_TRY(expect(&r->json, ':'));
    MX_TRY(read_id(&r->json, &id));
    return mx_vocabulary_add(r->vocabulary, start, id);
}

static mx_status read_scored_token(reader *r) {
    mx_vocabulary *v = r->vocabulary;
    const size_t start = v->texts.size;
    MX_TRY(expect(&r->json, '['));
    MX_TRY(read_string(&r->json, &v->texts));
    MX_TRY(mx_vocabulary_add(v, start, (int32_t)v->num_tokens));
    MX_TRY(expect(&r->json, ','));
    if (!mx_reserve(&v->scores, &v->score_capacity, v->num_tokens, sizeof *v->scores)) return MX_ERR_MEMORY;
    peek(&r->json);
    const char *score = r->json.at;
    MX_TRY(read_score(&r->json, &v->scores[v->num_scores++]));
    v->tokens[v->num_tokens - 1].score_size = (uint32_t)(r->json.at - score);
    MX_TRY(mx_buffer_append(&v->texts, score, (size_t)(r->json.at - score)));
    return expect(&r->json, ']');
}

static mx_text part_of(const mx_buffer *bytes, size_t start, size_t end) {
    return (mx_text){end > start ? (const char *)bytes->data + start : "", end - start};
}

static mx_status read_merge(reader *r) {
    const bool is_pair = take(&r->json, '[');
    r->merge.size = 0;
    MX_TRY(read_string(&r->json, &r->merge));
    const size_t middle = r->merge.size;
    if (!is_pair) return mx_vocabulary_add_merge_line(r->vocabulary, part_of(&r->merge, 0, middle), r->prefix_size);
    MX_TRY(expect(&r->json, ','));
    MX_TRY(read_string(&r->json, &r->merge));
    MX_TRY(expect(&r->json, ']'));
    return mx_vocabulary_add_merge(r->vocabulary, part_of(&r->merge, 0, middle),
                                   part_of(&r->merge, middle, r->merge.size), r->prefix_size);
}

/* The whole text must be one list or object. */
static mx_status read_items(reader *r, const char brackets[2], mx_status (*read_item)(reader *r)) {
    MX_TRY(expect(&r->json, brackets[0]));
    if (peek(&r->json) != brackets[1]) {
        do MX_TRY(read_item(r));
        while (take(&r->json, ','));
    }
    MX_TRY(expect(&r->json, brackets[1]));
    return peek(&r->json) ? expected(&r->json, "nothing more") : MX_OK;
}

mx_status mx_vocabulary_read(mx_vocabulary *vocabulary, mx_text json) {
    reader r = {.json = {json.data, json.data, "vocab"}, .vocabulary = vocabulary};
    skip_byte_order_mark(&r.json);
    return peek(&r.json) == '[' ? read_items(&r, "[]", read_scored_token) : read_items(&r, "{}", read_numbered_token);
}

mx_status mx_vocabulary_read_merges(mx_vocabulary *vocabulary, mx_text json, size_t prefix_size) {
    reader r = {.json = {json.data, json.data, "merges"}, .vocabulary = vocabulary, .prefix_size = prefix_size};
    const mx_status status = read_items(&r, "[]", read_merge);
    mx_buffer_free(&r.merge);
    return status;
}
