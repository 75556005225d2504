#include "ndarray/io/cell.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "ndarray/core/number.h"

enum { LONGEST_NUMBER = 400 }; /* The largest float64 has 309 digits. */

#define DIGITS "0123456789"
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

static size_t copy_digits(const char **from, char **to) {
    const size_t count = strspn(*from, DIGITS);
    memcpy(*to, *from, count);
    *from += count;
    *to += count;
    return count;
}

/* Copies the whole part without the marks between its thousands. A mark that is out of place is left unread. */
static size_t copy_whole_part(const char **from, char **to, char decimal) {
    const bool starts_with_zero = **from == '0';
    const size_t count = copy_digits(from, to);
    if (count < 1 || count > 3 || starts_with_zero) return count;
    for (const char *group = *from; SKIP(&group, decimal == '.' ? "," : ".", "'", "\u2019", SPACES); *from = group) {
        if (strspn(group, DIGITS) != 3) break;
        copy_digits(&group, to);
    }
    return count;
}

static mx_cell read_word(const char *text, bool is_negative) {
    if (is_negative && !*text) return (mx_cell){MX_CELL_TEXT, NAN, 0};
    static const char *const absent[] = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none"};
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++)
        if (strcasecmp(text, absent[i]) == 0) return (mx_cell){MX_CELL_MISSING, NAN, 0};
    if (strcasecmp(text, "inf") == 0 || strcasecmp(text, "infinity") == 0)
        return (mx_cell){MX_CELL_REAL, is_negative ? -INFINITY : INFINITY, 0};
    if (!is_negative && strcasecmp(text, "true") == 0) return (mx_cell){MX_CELL_INTEGER, 1, 1};
    if (!is_negative && strcasecmp(text, "false") == 0) return (mx_cell){MX_CELL_INTEGER, 0, 0};
    return (mx_cell){MX_CELL_TEXT, NAN, 0};
}

mx_cell mx_cell_read(const char *text, char decimal) {
    const mx_cell not_a_number = {MX_CELL_TEXT, NAN, 0};
    if (strnlen(text, LONGEST_NUMBER) == LONGEST_NUMBER) return not_a_number;
    char plain[LONGEST_NUMBER], *end = plain; /* The number as C spells it, which is never longer. */

    while (SKIP(&text, SPACES)) {
    }
    const bool is_negative = !SKIP(&text, "+") && SKIP(&text, "-", "\u2212");
    if (is_negative) *end++ = '-';
    const char *const unsigned_part = text;
    size_t digits = copy_whole_part(&text, &end, decimal);
    const char *const end_of_whole_part = end;
    if (*text == decimal) {
        text++;
        *end++ = '.';
        digits += copy_digits(&text, &end);
    }
    if (digits == 0) return read_word(unsigned_part, is_negative);
    if (SKIP(&text, "e", "E")) {
        *end++ = 'e';
        if (*text == '+' || *text == '-') *end++ = *text++;
        if (copy_digits(&text, &end) == 0) return not_a_number;
    }
    *end = '\0';
    while (SKIP(&text, SPACES)) {
    }
    const bool is_percentage = SKIP(&text, "%");
    if (*text) return not_a_number;

    if (end == end_of_whole_part && !is_percentage) {
        errno = 0;
        const int64_t integer = strtoll(plain, NULL, 10);
        if (errno == 0) return (mx_cell){MX_CELL_INTEGER, (double)integer, integer};
    }
    return (mx_cell){MX_CELL_REAL, mx_number_parse(plain, NULL) / (is_percentage ? 100 : 1), 0};
}
