/* Splits CSV text into cells, by the rules of Python's csv module and of spreadsheets: a quote is special only at the
 * start of a cell, and whatever follows the closing quote belongs to the cell too. Blanks around a cell are dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ndarray/base/error.h"

enum { MX_CSV_LONGEST_CELL = 1 << 20 };

typedef struct mx_csv {
    const char *next;  /* The unread text, which a zero byte ends. */
    const char *end;   /* Where that byte is. */
    int64_t line;      /* That of `next`. */
    char separator;    /* A space stands for any run of spaces and tabs. */
    bool has_quotes;   /* If not, a quote is a character like any other. */
    bool keeps_blanks; /* Around a cell with no quotes, as prose needs. */
    /* The latest cell. The caller provides room for the longest that there can be, and a zero byte. */
    char *cell;
    size_t length;
    bool is_quoted, ends_row;
} mx_csv;

/* Reads a cell and its separator or line ending. A quote that spans lines must close at the end of its cell, since a
 * stray one would swallow rows. */
mx_status mx_csv_read_cell(mx_csv *csv);

void mx_csv_skip_line(mx_csv *csv);
