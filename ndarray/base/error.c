#include "ndarray/base/error.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048, LONGEST_NAME = 63 };

static _Thread_local char message[MESSAGE_BYTES];

const char *mx_last_error(void) { return message; }

/* Goes through a copy, so that the old message may be among the arguments. */
static void compose(const char *before, const char *format, va_list arguments, const char *after) {
    char middle[MESSAGE_BYTES], whole[3 * MESSAGE_BYTES];
    vsnprintf(middle, sizeof middle, format, arguments);
    snprintf(whole, sizeof whole, "%s%s%s", before, middle, after);
    const size_t length = strnlen(whole, MESSAGE_BYTES - 1);
    memcpy(message, whole, length);
    message[length] = '\0';
}

void mx_error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose("", format, arguments, "");
    va_end(arguments);
}

mx_status mx_set_last_error(mx_status status, const char *text) { return mx_fail(status, "%s", text); }

void mx_error_prepend(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose("", format, arguments, message);
    va_end(arguments);
}

void mx_error_append(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(message, format, arguments, "");
    va_end(arguments);
}

static bool same_letter(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* Edit distance without regard to letter case, in which swapping two neighbours is one edit. `b` has at most
 * LONGEST_NAME characters. */
static int edit_distance(const char *a, const char *b) {
    int rows[3][LONGEST_NAME + 1] = {0}, i = 0;
    const int length = (int)strlen(b);
    for (int j = 0; j <= length; j++) rows[0][j] = j;
    for (; a[i]; i++) {
        const int *older = rows[(i + 2) % 3], *last = rows[i % 3];
        int *row = rows[(i + 1) % 3];
        row[0] = i + 1;
        for (int j = 1; j <= length; j++) {
            const bool swaps = i > 0 && j > 1 && same_letter(a[i], b[j - 2]) && same_letter(a[i - 1], b[j - 1]);
            const int replace =
                swaps && older[j - 2] < last[j - 1] ? older[j - 2] + 1 : last[j - 1] + !same_letter(a[i], b[j - 1]);
            const int insert = 1 + (last[j] < row[j - 1] ? last[j] : row[j - 1]);
            row[j] = replace < insert ? replace : insert;
        }
    }
    return rows[i % 3][length];
}

void mx_suggestion_offer(mx_suggestion *suggestion, const char *candidate) {
    const size_t length = strlen(suggestion->wrong);
    if (length > LONGEST_NAME) return;
    const int distance = edit_distance(candidate, suggestion->wrong);
    if ((size_t)distance > 1 + length / 3 || (suggestion->nearest && distance >= suggestion->distance)) return;
    suggestion->nearest = candidate;
    suggestion->distance = distance;
}

void mx_suggestion_append(const mx_suggestion *suggestion) {
    if (suggestion->nearest) mx_error_append("; did you mean '%s'?", suggestion->nearest);
}
