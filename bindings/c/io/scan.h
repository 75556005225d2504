/* One pass over the cells of a table in CSV or JSON text. The pass's first Lua argument is an mx.io.CsvSource. Lua owns
 * all the memory here, so a visitor may raise an error. */
#pragma once

#include "bindings/c/io/io.h"
#include "ndarray/io/csv.h"

typedef enum mxlua_choice { MXLUA_NOT_GIVEN, MXLUA_YES, MXLUA_NO } mxlua_choice;

typedef struct mxlua_scan {
    lua_State *L;
    void (*visit_cell)(struct mxlua_scan *, const char *text); /* Not called for an empty cell. */
    void (*visit_row)(struct mxlua_scan *);                    /* Only in CSV, and may be NULL. */
    const char *path;
    mx_csv csv;
    lua_Integer width, extent; /* The table's columns, and how many of them a row of empty cells must have. */
    mxlua_choice skips_empty;
    lua_Integer line, row, column; /* The line where the row starts, from 1; the others from 0. */
    lua_Integer doubtful_line;     /* A blank one that may be a row, or 0. */
    bool has_integer;              /* Whether a cell so far was digits alone. */
} mxlua_scan;

/* Visits the rows of the table, and leaves their number in `row`. */
void mxlua_scan_csv(mxlua_scan *s);

/* The same for JSON objects, one after another or in a list. A string is a quoted cell, and null an empty one. Each new
 * name is added to the source's list `names`, and to `columns` with its position. A first pass has no `visit_cell`,
 * and checks the values. */
void mxlua_scan_json(mxlua_scan *s);

/* The steps of mxlua_scan_csv. The second visits the cells of a row, and says whether any is filled. */
void mxlua_scan_open(mxlua_scan *s);
bool mxlua_scan_row(mxlua_scan *s);

/* The fields of the source. A text stays on the stack. */
lua_Integer mxlua_integer_field(lua_State *L, const char *key);
mxlua_choice mxlua_choice_field(lua_State *L, const char *key);
const char *mxlua_text_field(lua_State *L, const char *key, size_t *length);

_Noreturn void mxlua_refuse_row(const mxlua_scan *s, const char *reason);
_Noreturn void mxlua_refuse_cell(const mxlua_scan *s, const char *text, const char *expected, const char *advice);
_Noreturn void mxlua_refuse_column(const mxlua_scan *s, const char *text); /* One beyond the table's width. */

/* Refuses a row that has ended with too few cells. */
void mxlua_check_row(const mxlua_scan *s, lua_Integer required);
