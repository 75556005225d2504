/* What the two passes of read_table share. The survey (survey.c) counts what each column's cells look like. From that
 * mx/io/table/typing.lua decides how each column is to be read, and the second pass (columns.c) fills the columns. */
#pragma once

#include "bindings/c/io/scan.h"

typedef struct mxlua_table_pass {
    mxlua_scan scan; /* First, so that a visitor can cast its argument. */
    bool is_json;
    const char *gaps, *gaps_end; /* The words for a missing value, in any case, each followed by a zero byte. */
    uint32_t gap_lengths[256];   /* By first byte, a bit for each such word's length, modulo 32. */
    lua_Integer required;        /* Cells in a row. */
} mxlua_table_pass;

/* Reads the pass's settings from its first Lua argument. */
void mxlua_pass_open(mxlua_table_pass *p);
void mxlua_pass_run(mxlua_table_pass *p);

/* Whether the current cell stands for a missing value. Its first byte rules most cells out, with no call. */
bool mxlua_matches_gap(const mxlua_table_pass *p, const char *text);
static inline bool mxlua_is_gap(const mxlua_table_pass *p, const char *text) {
    return p->gap_lengths[(uint8_t)*text | 0x20] && mxlua_matches_gap(p, text);
}

/* survey_columns{width, gaps, is_json}: the number of rows, and an mx.io.Findings for each column. */
int mxlua_survey_columns(lua_State *L);
