#include "ndarray/io/cell.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/error.h"
#include "ndarray/base/number.h"
#include "ndarray/core/scalar.h"

enum { LONGEST_NUMBER = 400 /* The largest float64 has 309 digits. */, MOST_PLAIN_DIGITS = 18 };

#define DIGITS "0123456789"
#define PERCENT "e-2" /* So that 12.3% is the very number that 0.123 is. */
#define SPACES " ", "\u00a0", "\u202f"

/* If one of the texts, whose list ends in NULL, is at the cursor, moves past it. */
static bool skip_any(const char **cursor, const char *const *texts) {
    for (; *texts; texts++) {
        if (**cursor != **texts || strncmp(*cursor, *texts, strlen(*texts)) != 0) continue;
        *cursor += strlen(*texts);
        return true;
    }
    return false;
}
#define SKIP(cursor, ...) skip_any(cursor, (const char *const[]){__VA_ARGS__, NULL})

static void skip_spaces(const char **cursor) {
    while (SKIP(cursor, SPACES)) {
    }
}

static size_t copy_digits(const char **from, char **to) {
    const size_t count = strspn(*from, DIGITS);
    memcpy(*to, *from, count);
    *from += count;
    *to += count;
    return count;
}

/* As after the first comma of 12,34,567. */
static bool starts_indian_groups(const char *text) {
    while (strspn(text, DIGITS) == 2 && text[2] == ',') text += 3;
    return strspn(text, DIGITS) == 3 && text[3] != ',';
}

/* Copies the whole part without the marks between its thousands, which are all alike. A mark that is out of place is
 * left unread. */
static size_t copy_whole_part(const char **from, char **to, char decimal, mx_cell *cell) {
    const bool starts_with_zero = **from == '0';
    const size_t count = copy_digits(from, to);
    if (count < 1 || count > 3 || starts_with_zero) return count;
    const char mark = **from;
    bool has_padded_group = false;
    for (const char *group = *from; *group == mark; *from = group) {
        if (!SKIP(&group, decimal == '.' ? "," : ".", "'", "\u2019", SPACES)) break;
        if (strspn(group, DIGITS) != 3 && !(mark == ',' && count < 3 && starts_indian_groups(group))) break;
        has_padded_group |= *group == '0';
        copy_digits(&group, to);
        if (mark != ' ') continue;
        const bool is_first_group = cell->spacing == MX_CELL_UNSPACED;
        const bool is_certain = has_padded_group || (count < 3 && (is_first_group || *group == decimal));
        cell->spacing = is_certain ? MX_CELL_SPACED : MX_CELL_MAYBE_A_LIST;
    }
    return count;
}

static const mx_cell not_a_number = {.kind = MX_CELL_TEXT, .real = NAN};

static bool is_word(const char *text, const char *word) {
    for (; *word; text++, word++)
        if (*text != *word && !(*text >= 'A' && *text <= 'Z' && (*text | 0x20) == *word)) return false;
    return !*text;
}

static mx_cell read_word(const char *text, bool is_negative) {
    if (is_negative && !*text) return not_a_number;
    if (!is_negative && is_word(text, "true")) return mx_cell_of_integer(1);
    if (!is_negative && is_word(text, "false")) return mx_cell_of_integer(0);
    static const char absent[][5] = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"};
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++)
        if (is_word(text, absent[i])) return (mx_cell){.kind = MX_CELL_MISSING, .real = NAN};
    if (is_word(text, "inf") || is_word(text, "infinity"))
        return (mx_cell){.kind = MX_CELL_REAL, .real = is_negative ? -INFINITY : INFINITY};
    return not_a_number;
}

mx_cell mx_cell_parse(const char *text, const char **end) {
    char *stop;
    errno = 0;
    const int64_t integer = strtoll(text, &stop, 10);
    const bool is_integer = stop > text && !(*stop && strchr(".eExX", *stop));
    *end = stop;
    if (is_integer && errno == 0) return mx_cell_of_integer(integer);
    return (mx_cell){.kind = is_integer ? MX_CELL_HUGE_INTEGER : MX_CELL_REAL, .real = mx_number_parse(text, end)};
}

__attribute__((noinline)) static mx_cell read_spelled(const char *text, char decimal) {
    if (strnlen(text, LONGEST_NUMBER) == LONGEST_NUMBER) return not_a_number;
    char plain[LONGEST_NUMBER + sizeof PERCENT], *end = plain; /* The number as C spells it. */
    mx_cell grouping = {0};

    skip_spaces(&text);
    const bool is_negative = !SKIP(&text, "+") && SKIP(&text, "-", "\u2212");
    if (is_negative) *end++ = '-';
    const char *const unsigned_part = text;
    size_t digits = copy_whole_part(&text, &end, decimal, &grouping);
    if (*text == decimal) {
        text++;
        *end++ = '.';
        digits += copy_digits(&text, &end);
    }
    if (digits == 0) return read_word(unsigned_part, is_negative);
    const bool has_exponent = SKIP(&text, "e", "E");
    if (has_exponent) {
        *end++ = 'e';
        if (*text == '+' || *text == '-') *end++ = *text++;
        if (copy_digits(&text, &end) == 0) return not_a_number;
    }
    *end = '\0';
    skip_spaces(&text);
    const bool is_percentage = SKIP(&text, "%");
    if (*text) return not_a_number;

    if (is_percentage && !has_exponent) memcpy(end, PERCENT, sizeof PERCENT);
    mx_cell cell = mx_cell_parse(plain, &text);
    if (is_percentage && has_exponent) cell.real /= 100;
    cell.spacing = grouping.spacing;
    return cell;
}

static const double powers_of_ten[MOST_PLAIN_DIGITS] = {1e0, 1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,
                                                        1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17};

/* The nearest double to a quotient, or NaN if that is in doubt. Both numbers are exact in a wide enough float, so the
 * division rounds once. Rounding that again to a double can go wrong only from halfway between two. */
static double divide(int64_t digits, double scale) {
    if (digits <= (int64_t)1 << DBL_MANT_DIG) return (double)digits / scale;
    if (LDBL_MANT_DIG < 64) return NAN;
    const long double quotient = (long double)digits / (long double)scale;
    const double nearest = (double)quotient;
    const long double opposite = 2 * quotient - nearest;
    return opposite == nearest || opposite != (double)opposite ? nearest : NAN;
}

static const char *add_digits(const char *at, uint64_t *value) {
    for (; *at >= '0' && *at <= '9'; at++) *value = *value * 10 + (uint64_t)(*at - '0');
    return at;
}

/* The commonest cells, of digits with at most a minus sign and a decimal mark, need no strtod. */
mx_cell mx_cell_read(const char *text, char decimal) {
    if ((*text | 0x20) >= 'a' && (*text | 0x20) <= 'z') return read_word(text, false);
    const int sign = *text == '-' ? -1 : 1;
    uint64_t digits = 0;
    const char *const start = text + (sign < 0), *const mark = add_digits(start, &digits);
    const char *const end = *mark == decimal ? add_digits(mark + 1, &digits) : mark;
    if (*end || mark == start || end - start > MOST_PLAIN_DIGITS + (end > mark)) return read_spelled(text, decimal);
    if (end == mark) return mx_cell_of_integer(sign * (int64_t)digits);
    const double real = sign * divide((int64_t)digits, powers_of_ten[end - mark - 1]);
    return isnan(real) ? read_spelled(text, decimal) : (mx_cell){.kind = MX_CELL_REAL, .real = real};
}

// clang-format off
static const char *const currencies[] = {
    "$", "£", "¥", "₹", "€", "₩", "₽", "₺", "₪", "₱", "₫", "₦", "₴", "฿", "￥",
    "US$", "R$", "A$", "C$", "CA$", "NZ$", "HK$", "kr.", "kr", "zł", "Kč", "Rs.",
    "S$", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "SEK", "NOK", "DKK", "PLN", "BRL",
};
// clang-format on

/* If a currency is at the cursor, moves past it, and gives its place in the list from 1. */
static int skip_currency(const char **cursor) {
    for (int i = 0; i < MX_COUNT(currencies); i++)
        if (**cursor == *currencies[i] && SKIP(cursor, currencies[i])) return i + 1;
    return 0;
}

/* Copies an amount without its currency, and with a minus sign in front in place of an accountant's brackets or
 * one behind. */
static bool copy_amount(const char *from, char *to, int *currency) {
    skip_spaces(&from);
    bool is_bracketed = SKIP(&from, "(");
    const bool has_dash = SKIP(&from, "\u2013");
    int signs = has_dash || SKIP(&from, "-", "\u2212");
    if (signs == 0) SKIP(&from, "+");
    *currency = skip_currency(&from);
    skip_spaces(&from);
    is_bracketed = is_bracketed || SKIP(&from, "(");
    signs += is_bracketed + SKIP(&from, "-", "\u2212");
    if (*currency && signs == 1 && !is_bracketed && !from[strspn(from, " ")]) from = "0"; /* "$ -" */
    if (signs > 1 || !*from || !strchr(DIGITS ".,", *from)) return false;
    const char *const start = from, *end = from;
    do {
        const size_t length = strspn(from, DIGITS ".,'");
        from += length;
        if (length > 0) end = from;
    } while (SKIP(&from, "\u2019", SPACES));
    const size_t size = (size_t)(end - start);
    const bool has_cents = size > 3 && strchr(".,", end[-3]) && strspn(end - 2, DIGITS) == 2;
    const bool ends_in_minus = signs == 0 && has_cents && SKIP(&from, "-"); /* Without cents, "5-" may be a grade. */
    if (signs || ends_in_minus) *to++ = '-';
    memcpy(to, start, size);
    to[size] = '\0';
    skip_spaces(&from);
    if (!*currency) *currency = skip_currency(&from);
    skip_spaces(&from);
    if (is_bracketed && !SKIP(&from, ")")) return false;
    skip_spaces(&from);
    return !*from && (*currency || is_bracketed || ends_in_minus || has_dash);
}

mx_cell mx_cell_read_amount(const char *text, char decimal, int *currency) {
    *currency = 0;
    const mx_cell cell = mx_cell_read(text, decimal);
    if (cell.kind != MX_CELL_TEXT || strnlen(text, LONGEST_NUMBER) == LONGEST_NUMBER) return cell;
    char number[LONGEST_NUMBER + 1];
    return copy_amount(text, number, currency) ? mx_cell_read(number, decimal) : not_a_number;
}

/* A whole number that is written as a real one, such as 20000001.0 or 1.5e10, is taken to be exact to its last digit
 * that is not 0. */
static bool keeps_digits(double value, double kept) {
    if (value != trunc(value) || fabs(value) > 0x1p53) return true;
    int64_t unit = 1;
    for (int64_t rest = (int64_t)value; rest != 0 && rest % 10 == 0; rest /= 10) unit *= 10;
    return fabs(kept - value) * 2 <= (double)unit;
}

static bool store_float(mx_cell cell, mx_dtype dtype, bool may_round, void *element) {
    double kept;
    mx_convert(element, dtype, &cell.real, MX_FLOAT64, 1);
    mx_convert(&kept, MX_FLOAT64, element, dtype, 1);
    if (!isfinite(kept)) return !isfinite(cell.real);
    if (may_round) return true;
    if (cell.kind == MX_CELL_INTEGER) return kept < 0x1p63 && (int64_t)kept == cell.integer;
    return cell.kind == MX_CELL_HUGE_INTEGER ? dtype == MX_FLOAT64 : keeps_digits(cell.real, kept);
}

bool mx_cell_store(mx_cell cell, mx_dtype dtype, bool is_requested, void *element) {
    if (mx_dtype_is_float(dtype)) return store_float(cell, dtype, is_requested && dtype != MX_FLOAT64, element);
    const int64_t integer = cell.kind == MX_CELL_INTEGER ? cell.integer : mx_to_int64(cell.real);
    int64_t kept;
    mx_convert(element, dtype, &integer, MX_INT64, 1);
    mx_convert(&kept, MX_INT64, element, dtype, 1);
    return kept == integer && (cell.kind == MX_CELL_INTEGER || (fabs(cell.real) < 0x1p53 && cell.real == (double)kept));
}

const char *mx_cell_advice(mx_dtype dtype, bool is_requested) {
    if (!is_requested) return "; give dtype = 'int64' or 'float64' to keep it, or dtype = 'float32' to round it";
    return dtype == MX_FLOAT64 ? "; dtype = 'int64' would keep it" : "; see the option dtype";
}
