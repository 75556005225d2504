/* Einstein's notation, as NumPy spells it: "bij,bjk->bik", "...ii", "ij,jk". */
#include <string.h>

#include "ops/product/contraction.h"

enum { NO_ELLIPSIS = -1 };

/* A term as it is written. */
typedef struct written {
    mx_term letters;
    int ellipsis; /* How many letters come before it. */
} written;

static int label_of(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' : c >= 'a' && c <= 'z' ? c - 'a' + 26 : -1; }
static char letter_of(int label) { return (char)(label < 26 ? 'A' + label : 'a' + label - 26); }

/* Stops at a comma, an arrow or the end. */
static mx_status read_term(const char **text, written *term) {
    *term = (written){.ellipsis = NO_ELLIPSIS};
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        if (**text == ' ') continue;
        if (strncmp(*text, "...", 3) == 0 && term->ellipsis == NO_ELLIPSIS) {
            term->ellipsis = term->letters.rank;
            *text += 2;
        } else if (label_of(**text) < 0) {
            return mx_fail(MX_ERR_ARGUMENT, "expected letters and at most one '...' in each term, got '%.20s'", *text);
        } else if (term->letters.rank == MX_MAX_RANK) {
            return mx_fail(MX_ERR_ARGUMENT, "expected at most %d letters in a term", MX_MAX_RANK);
        } else {
            term->letters.labels[term->letters.rank++] = (uint8_t)label_of(**text);
        }
    }
    return MX_OK;
}

/* The labels of an ellipsis end at the last one, so that those of different lengths line up as in broadcasting. */
static mx_term expand(const written *term, int hidden) {
    mx_term whole = {0};
    for (int i = 0; i <= term->letters.rank; i++) {
        for (int left = hidden; i == term->ellipsis && left > 0; left--)
            whole.labels[whole.rank++] = (uint8_t)(MX_MAX_LABELS - left);
        if (i < term->letters.rank) whole.labels[whole.rank++] = term->letters.labels[i];
    }
    return whole;
}

typedef struct census {
    mx_labels seen, repeated;
    int hidden; /* The most axes under any ellipsis. */
} census;

static mx_status read_factor(const char **text, const mx_shape *shape, mx_term *factor, census *found) {
    const char *start = *text;
    written term;
    MX_TRY(read_term(text, &term));
    const int hidden = shape->rank - term.letters.rank;
    if (hidden < 0 || (hidden > 0 && term.ellipsis == NO_ELLIPSIS))
        return mx_fail(MX_ERR_SHAPE, "expected %d%s axes for the subscripts '%.*s', got %s", term.letters.rank,
                       term.ellipsis == NO_ELLIPSIS ? "" : " or more", (int)mx_min(*text - start, 40), start,
                       MX_SHAPE_TEXT(shape));
    for (int i = 0; i < term.letters.rank; i++) {
        found->repeated |= found->seen & MX_LABEL(term.letters.labels[i]);
        found->seen |= MX_LABEL(term.letters.labels[i]);
    }
    found->hidden = (int)mx_max(found->hidden, hidden);
    *factor = expand(&term, hidden);
    return MX_OK;
}

/* With no arrow, the result has the letters that appear once, in order. */
static mx_status imply_result(const census *found, written *result) {
    *result = (written){.ellipsis = 0};
    const mx_labels single = found->seen & ~found->repeated;
    if (__builtin_popcountll(single) > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "the result would have more than %d axes", MX_MAX_RANK);
    for (int label = 0; label < MX_LETTERS; label++)
        if (single & MX_LABEL(label)) result->letters.labels[result->letters.rank++] = (uint8_t)label;
    return MX_OK;
}

static mx_status read_result(const char *text, const census *found, written *result) {
    MX_TRY(read_term(&text, result));
    if (*text) return mx_fail(MX_ERR_ARGUMENT, "expected one term after '->', got '%.20s' too", text);
    mx_labels left = found->seen;
    for (int i = 0; i < result->letters.rank; i++) {
        const int label = result->letters.labels[i];
        if (!(left & MX_LABEL(label)))
            return mx_fail(MX_ERR_ARGUMENT, "the result's subscript '%c' %s", letter_of(label),
                           found->seen & MX_LABEL(label) ? "is repeated" : "is in no operand");
        left &= ~MX_LABEL(label);
    }
    if (found->hidden && result->ellipsis == NO_ELLIPSIS)
        return mx_fail(MX_ERR_ARGUMENT, "expected '...' in the result, since the operands have axes under theirs");
    return MX_OK;
}

mx_status mx_contraction_parse(mx_contraction *c, const char *subscripts, const mx_shape *shapes, int count) {
    if (count > MX_MAX_FACTORS)
        return mx_fail(MX_ERR_ARGUMENT, "expected at most %d operands, got %d", MX_MAX_FACTORS, count);
    c->num_factors = count;
    c->strict = 0;
    census found = {0};
    const char *text = subscripts;
    for (int i = 0; i < count; i++) {
        MX_TRY(read_factor(&text, &shapes[i], &c->factors[i], &found));
        if ((*text == ',') != (i < count - 1))
            return mx_fail(MX_ERR_ARGUMENT, "expected subscripts for %d operand%s, got '%.80s'", count,
                           count == 1 ? "" : "s", subscripts);
        text += *text == ',';
    }
    written result;
    MX_TRY(*text ? read_result(text + 2, &found, &result) : imply_result(&found, &result));
    if (result.letters.rank + found.hidden > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "the result would have more than %d axes", MX_MAX_RANK);
    c->result = expand(&result, found.hidden);
    return MX_OK;
}

static mx_status refuse_lengths(const mx_contraction *c, const mx_shape *shapes, int64_t one, int64_t other) {
    mx_error_set("cannot multiply");
    for (int i = 0; i < mx_min(c->num_factors, MX_MAX_NAMES); i++)
        mx_error_append("%s %s", i == 0 ? "" : i < c->num_factors - 1 ? "," : " and", MX_SHAPE_TEXT(&shapes[i]));
    mx_error_append(": axes that must match have lengths %" PRId64 " and %" PRId64, one, other);
    return MX_ERR_SHAPE;
}

mx_status mx_contraction_measure(mx_contraction *c, const mx_shape *shapes) {
    mx_labels decided = 0;
    for (int label = 0; label < MX_MAX_LABELS; label++) c->lengths[label] = 1;
    for (int i = 0; i < c->num_factors; i++) {
        const mx_term *term = &c->factors[i];
        for (int axis = 0; axis < term->rank; axis++) {
            const int label = term->labels[axis];
            const int64_t length = shapes[i].dims[axis];
            /* A diagonal is never broadcast. */
            const int64_t first =
                shapes[i].dims[(const uint8_t *)memchr(term->labels, label, term->rank) - term->labels];
            if (first != length && first != MX_UNKNOWN && length != MX_UNKNOWN)
                return refuse_lengths(c, shapes, first, length);
            if (length == 1 && !(c->strict & MX_LABEL(label))) continue;
            if (!(decided & MX_LABEL(label)))
                c->lengths[label] = length;
            else if (length != c->lengths[label] && length != MX_UNKNOWN)
                return refuse_lengths(c, shapes, c->lengths[label], length);
            if (length != MX_UNKNOWN) decided |= MX_LABEL(label);
        }
    }
    return MX_OK;
}

void mx_format_subscripts(const mx_term *factors, int count, const mx_term *result, char *text) {
    char letters[MX_MAX_LABELS] = {0};
    for (int i = 0, used = 0; i <= count; i++) {
        const mx_term *term = i < count ? &factors[i] : result;
        text = stpcpy(text, i == count ? "->" : i > 0 ? "," : "");
        for (int axis = 0; axis < term->rank; axis++) {
            char *letter = &letters[term->labels[axis]];
            if (!*letter) *letter = letter_of((26 + used++) % MX_LETTERS);
            *text++ = *letter;
        }
    }
    *text = '\0';
}
