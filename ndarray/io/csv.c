#include "ndarray/io/csv.h"

#include <inttypes.h>
#include <string.h>

#define ADVICE "; if quotes are plain text here, give quote = false"

static bool is_blank(const mx_csv *csv, char c) { return c == ' ' || (c == '\t' && csv->separator != '\t'); }

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == '\0'; }

static bool ends_cell(const mx_csv *csv, char c) {
    return c == csv->separator || ends_line(c) || (c == '\t' && csv->separator == ' ');
}

static void skip_blanks(mx_csv *csv) {
    while (is_blank(csv, *csv->next)) csv->next++;
}

/* CR CR LF is one ending: Python's csv module writes it to a file that is open as text on Windows. */
static void skip_line_ending(mx_csv *csv) {
    if (strncmp(csv->next, "\r\r\n", 3) == 0) csv->next++;
    csv->next += *csv->next == '\r';
    csv->next += *csv->next == '\n';
    csv->line++;
}

void mx_csv_skip_line(mx_csv *csv) {
    csv->next += strcspn(csv->next, "\r\n");
    skip_line_ending(csv);
}

static mx_status append(mx_csv *csv, const char *text, size_t length) {
    if (length > MX_CSV_LONGEST_CELL - csv->length)
        return mx_fail(MX_ERR_FORMAT, "a cell is longer than the limit of 1 MiB; is a quote left open?");
    memcpy(csv->cell + csv->length, text, length);
    csv->length += length;
    return MX_OK;
}

/* Reads from an opening quote to the closing one. */
static mx_status read_quoted(mx_csv *csv) {
    for (csv->next++;;) {
        const size_t length = strcspn(csv->next, "\"\r\n");
        MX_TRY(append(csv, csv->next, length));
        csv->next += length;
        if (!*csv->next) return mx_fail(MX_ERR_FORMAT, "a quote is never closed" ADVICE);
        if (*csv->next != '"') {
            skip_line_ending(csv);
            MX_TRY(append(csv, "\n", 1));
            continue;
        }
        if (*++csv->next != '"') return MX_OK;
        MX_TRY(append(csv, csv->next++, 1));
    }
}

mx_status mx_csv_read_cell(mx_csv *csv) {
    const int64_t first_line = csv->line;
    const char *const first = csv->next;
    skip_blanks(csv);
    csv->length = 0;
    csv->is_quoted = csv->has_quotes && *csv->next == '"';
    if (csv->is_quoted) MX_TRY(read_quoted(csv));

    const bool is_trimmed = csv->is_quoted || !csv->keeps_blanks || csv->separator == ' ';
    const char *const start = is_trimmed ? csv->next : first, *end = start;
    while (!ends_cell(csv, *end)) end++;
    csv->next = end;
    while (is_trimmed && end > start && is_blank(csv, end[-1])) end--;
    if (end > start && csv->line > first_line)
        return mx_fail(MX_ERR_FORMAT, "a quote is left open until the middle of a cell on line %" PRId64 ADVICE,
                       csv->line);
    MX_TRY(append(csv, start, (size_t)(end - start)));
    csv->cell[csv->length] = '\0';

    if (csv->separator == ' ') skip_blanks(csv);
    csv->ends_row = ends_line(*csv->next);
    if (csv->ends_row)
        skip_line_ending(csv);
    else if (csv->separator != ' ')
        csv->next++;
    return MX_OK;
}
