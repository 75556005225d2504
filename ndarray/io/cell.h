/* What a cell of a spreadsheet says, in either convention for decimals. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct mx_cell {
    enum { MX_CELL_TEXT, MX_CELL_MISSING, MX_CELL_REAL, MX_CELL_INTEGER } kind;
    double real;     /* NaN if the cell is missing or text. */
    int64_t integer; /* Exact, where `real` may be rounded. */
} mx_cell;

/* `decimal` is '.' or ','; the other of the two, a space or an apostrophe may group thousands. Also takes percentages,
 * TRUE and FALSE, infinities, and the usual words for a missing value. */
mx_cell mx_cell_read(const char *text, char decimal);

static inline bool mx_cell_is_number(mx_cell cell) { return cell.kind >= MX_CELL_REAL; }
