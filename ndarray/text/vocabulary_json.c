/* Reads the vocabulary and the merges of a tokenizer.json straight into their tables. They are nearly all of a file of
 * many megabytes, and a general parser would spend ten times as long on making a value of each item. */
#include "ndarray/text/vocabulary.h"

#include <math.h>

#include "ndarray/io/json_scanner.h"

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* Locating members. What is skipped here is checked by whoever reads it. */

/* Moves to the value of an object's next member, and gives its name in quotes, or else an empty text. */
static mx_text next_member(mx_json_scanner *s, char separator) {
    if (!mx_json_take(s, separator) || mx_json_peek(s) != '"') return (mx_text){"", 0};
    const char *name = s->at;
    mx_json_skip_string(s);
    const size_t size = (size_t)(s->at - name);
    return (mx_text){name, mx_json_take(s, ':') ? size : 0};
}

static bool is_named(mx_text name, const char *quoted) {
    return name.size == strlen(quoted) && memcmp(name.data, quoted, name.size) == 0;
}

void mx_tokenizer_json_locate(mx_text json, mx_text *vocab, mx_text *merges) {
    *vocab = *merges = (mx_text){json.data, 0};
    mx_json_scanner s = {.at = json.data};
    mx_json_skip_byte_order_mark(&s);
    mx_text name = next_member(&s, '{');
    for (; name.size && !is_named(name, "\"model\""); name = next_member(&s, ',')) mx_json_skip_value(&s);
    if (!name.size) return;
    for (name = next_member(&s, '{'); name.size; name = next_member(&s, ',')) {
        const char *start = s.at;
        mx_json_skip_value(&s);
        if (is_named(name, "\"vocab\"")) *vocab = (mx_text){start, (size_t)(s.at - start)};
        if (is_named(name, "\"merges\"")) *merges = (mx_text){start, (size_t)(s.at - start)};
    }
}

/* Numbers. */

static mx_status read_id(mx_json_scanner *s, int32_t *id) {
    int64_t value = is_digit(mx_json_peek(s)) ? 0 : -1;
    for (; value >= 0 && value <= INT32_MAX && is_digit(*s->at); s->at++) value = 10 * value + (*s->at - '0');
    if (value < 0 || value > INT32_MAX) return mx_json_expected(s, "ids that are integers from 0");
    *id = (int32_t)value;
    return MX_OK;
}

/* Gives the count of digits that were read. Those beyond 64 bits are counted in `dropped`. */
static int64_t read_digits(mx_json_scanner *s, uint64_t *value, int64_t *dropped) {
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
static mx_status read_score(mx_json_scanner *s, double *score) {
    const double sign = mx_json_take(s, '-') ? -1 : 1;
    uint64_t digits = 0;
    int64_t dropped = 0, decimals = 0;
    if (!read_digits(s, &digits, &dropped)) return mx_json_expected(s, "a score");
    if (*s->at == '.' && (s->at++, decimals = read_digits(s, &digits, &dropped)) == 0)
        return mx_json_expected(s, "a score");
    double exponent = (double)(dropped - decimals);
    if (*s->at == 'e' || *s->at == 'E') {
        const double direction = *++s->at == '-' ? -1 : 1;
        s->at += *s->at == '-' || *s->at == '+';
        uint64_t power = 0;
        if (!read_digits(s, &power, &(int64_t){0})) return mx_json_expected(s, "a score");
        exponent += direction * (double)power;
    }
    *score = sign * (exponent < 0 ? (double)digits / pow(10, -exponent) : (double)digits * pow(10, exponent));
    return isfinite(*score) ? MX_OK : mx_json_expected(s, "a finite score");
}

/* Items. */

typedef struct reader {
    mx_json_scanner json;
    mx_vocabulary *vocabulary;
    size_t prefix_size;
    mx_buffer merge;
} reader;

static mx_status read_numbered_token(reader *r) {
    const size_t start = r->vocabulary->texts.size;
    int32_t id;
    MX_TRY(mx_json_read_string(&r->json, &r->vocabulary->texts));
    MX_TRY(mx_json_expect(&r->json, ':'));
    MX_TRY(read_id(&r->json, &id));
    return mx_vocabulary_add(r->vocabulary, start, id);
}

static mx_status read_scored_token(reader *r) {
    mx_vocabulary *v = r->vocabulary;
    const size_t start = v->texts.size;
    MX_TRY(mx_json_expect(&r->json, '['));
    MX_TRY(mx_json_read_string(&r->json, &v->texts));
    MX_TRY(mx_vocabulary_add(v, start, (int32_t)v->num_tokens));
    MX_TRY(mx_json_expect(&r->json, ','));
    if (!mx_reserve(&v->scores, &v->score_capacity, v->num_tokens, sizeof *v->scores)) return MX_ERR_MEMORY;
    mx_json_peek(&r->json);
    const char *score = r->json.at;
    MX_TRY(read_score(&r->json, &v->scores[v->num_scores++]));
    v->tokens[v->num_tokens - 1].score_size = (uint32_t)(r->json.at - score);
    MX_TRY(mx_buffer_append(&v->texts, score, (size_t)(r->json.at - score)));
    return mx_json_expect(&r->json, ']');
}

static mx_text part_of(const mx_buffer *bytes, size_t start, size_t end) {
    return (mx_text){end > start ? (const char *)bytes->data + start : "", end - start};
}

static mx_status read_merge(reader *r) {
    const bool is_pair = mx_json_take(&r->json, '[');
    r->merge.size = 0;
    MX_TRY(mx_json_read_string(&r->json, &r->merge));
    const size_t middle = r->merge.size;
    if (!is_pair) return mx_vocabulary_add_merge_line(r->vocabulary, part_of(&r->merge, 0, middle), r->prefix_size);
    MX_TRY(mx_json_expect(&r->json, ','));
    MX_TRY(mx_json_read_string(&r->json, &r->merge));
    MX_TRY(mx_json_expect(&r->json, ']'));
    return mx_vocabulary_add_merge(r->vocabulary, part_of(&r->merge, 0, middle),
                                   part_of(&r->merge, middle, r->merge.size), r->prefix_size);
}

/* The whole text must be one list or object. */
static mx_status read_items(reader *r, const char brackets[2], mx_status (*read_item)(reader *r)) {
    MX_TRY(mx_json_expect(&r->json, brackets[0]));
    if (mx_json_peek(&r->json) != brackets[1]) {
        do MX_TRY(read_item(r));
        while (mx_json_take(&r->json, ','));
    }
    MX_TRY(mx_json_expect(&r->json, brackets[1]));
    return mx_json_peek(&r->json) ? mx_json_expected(&r->json, "nothing more") : MX_OK;
}

mx_status mx_vocabulary_read(mx_vocabulary *vocabulary, mx_text json) {
    reader r = {.json = {json.data, json.data, "vocab"}, .vocabulary = vocabulary};
    mx_json_skip_byte_order_mark(&r.json);
    return mx_json_peek(&r.json) == '[' ? read_items(&r, "[]", read_scored_token)
                                        : read_items(&r, "{}", read_numbered_token);
}

mx_status mx_vocabulary_read_merges(mx_vocabulary *vocabulary, mx_text json, size_t prefix_size) {
    reader r = {.json = {json.data, json.data, "merges"}, .vocabulary = vocabulary, .prefix_size = prefix_size};
    const mx_status status = read_items(&r, "[]", read_merge);
    mx_buffer_free(&r.merge);
    return status;
}
