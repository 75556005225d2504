#include "ndarray/base/error.h"

#include <ctype.h>
#include <stdarg.h>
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

/* Levenshtein distance without regard to letter case. `b` has at most LONGEST_NAME characters. */
static int edit_distance(const char *a, const char *b) {
    int row[LONGEST_NAME + 1];
    const int length = (int)strlen(b);
    for (int j = 0; j <= length; j++) row[j] = j;
    for (int i = 0; a[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const int replace = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            const int insert = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replace < insert ? replace : insert;
        }
    }
    return row[length];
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
