#include "ndarray/io/csv.h"

#include <inttypes.h>
#include <string.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)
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
    if (*csv->next == '\r' && strncmp(csv->next, "\r\r\n", 3) == 0) csv->next++;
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

/* The high bit of the first byte of a word that is below `limit`, and perhaps those of later ones. */
static uint64_t bytes_below(uint64_t word, uint8_t limit) {
    return (word - limit * EACH_BYTE) & ~word & 0x80 * EACH_BYTE;
}

/* The short cut for a cell with no quotes and no blanks around it, which looks at eight bytes at a time. */
static bool read_bare(mx_csv *csv) {
    const char *const start = csv->next, separator = csv->separator;
    const ptrdiff_t room = csv->end - start < MX_CSV_LONGEST_CELL ? csv->end - start : MX_CSV_LONGEST_CELL;
    if (*start == '"' || *start == ' ' || separator == ' ') return false;
    uint64_t word, stops = 0;
    ptrdiff_t length = 0;
    while (!stops) {
        if (length + (ptrdiff_t)sizeof word > room) return false;
        memcpy(&word, start + length, sizeof word);
        memcpy(csv->cell + length, &word, sizeof word);
        stops = bytes_below(word ^ (uint8_t)separator * EACH_BYTE, 1) | bytes_below(word, '\r' + 1);
        length += stops ? __builtin_ctzll(stops) / 8 : (int)sizeof word;
    }
    const char stop = start[length];
    if ((stop != separator && !ends_line(stop)) || (length > 0 && start[length - 1] == ' ')) return false;
    csv->cell[length] = '\0';
    csv->length = (size_t)length;
    csv->is_quoted = false;
    csv->ends_row = stop != separator;
    csv->next += length + !csv->ends_row;
    if (csv->ends_row) skip_line_ending(csv);
    return true;
}

__attribute__((noinline)) static mx_status read_any(mx_csv *csv) {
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

mx_status mx_csv_read_cell(mx_csv *csv) { return read_bare(csv) ? MX_OK : read_any(csv); }
