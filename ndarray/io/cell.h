/* What a cell of a spreadsheet says, in either convention for decimals, and whether a dtype can hold it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ndarray/core/dtype.h"

typedef struct mx_cell {
    /* A huge integer is one that is written in full and exceeds int64. */
    enum { MX_CELL_TEXT, MX_CELL_MISSING, MX_CELL_REAL, MX_CELL_INTEGER, MX_CELL_HUGE_INTEGER } kind;
    /* Whether plain spaces group its thousands. "170 180 182" may as well be a list; "1 234" and "170 080" are not. */
    enum { MX_CELL_UNSPACED, MX_CELL_MAYBE_A_LIST, MX_CELL_SPACED } spacing;
    double real;     /* NaN if the cell is missing or text. */
    int64_t integer; /* Exact, where `real` may be rounded. */
} mx_cell;

/* `decimal` is '.' or ','; the other of the two, a space or an apostrophe may group thousands. Also takes percentages,
 * TRUE and FALSE, infinities, and the usual words for a missing value. */
mx_cell mx_cell_read(const char *text, char decimal);

/* The same, but also takes a currency on either side, and (5.00) or 5.00- for -5. Equal currencies give the same
 * number, and none gives 0. Up to MX_LAST_POINT_CURRENCY they are those whose countries write a decimal point. */
mx_cell mx_cell_read_amount(const char *text, char decimal, int *currency);
enum { MX_LAST_POINT_CURRENCY = 4 };

/* Reads a number as strtod does, but an integer exactly. If there is none, `end` is left at `text`. */
mx_cell mx_cell_parse(const char *text, const char **end);

static inline mx_cell mx_cell_of_integer(int64_t value) {
    return (mx_cell){.kind = MX_CELL_INTEGER, .real = (double)value, .integer = value};
}

static inline bool mx_cell_is_number(mx_cell cell) { return cell.kind >= MX_CELL_REAL; }

/* Writes one element, and says whether it holds the cell's value. Floats may round fractions, but must not overflow or
 * change a whole number, which may be an id. `is_requested` says that the user chose the dtype: a float narrower than
 * float64 may then round whole numbers too. */
bool mx_cell_store(mx_cell cell, mx_dtype dtype, bool is_requested, void *element);

/* How the message ends when that fails. */
const char *mx_cell_advice(mx_dtype dtype, bool is_requested);
