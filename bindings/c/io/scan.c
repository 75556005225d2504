#include "bindings/c/io/scan.h"

#include <string.h>

#include "ndarray/base/watch.h"
#include "ndarray/io/json_scanner.h"

enum { QUOTED_BYTES = 40, ROWS_PER_POLL = 4096 };

lua_Integer mxlua_integer_field(lua_State *L, const char *key) {
    lua_getfield(L, 1, key);
    const lua_Integer value = lua_tointeger(L, -1);
    lua_pop(L, 1);
    return value;
}

mxlua_choice mxlua_choice_field(lua_State *L, const char *key) {
    const mxlua_choice value = lua_getfield(L, 1, key) == LUA_TNIL ? MXLUA_NOT_GIVEN
                               : lua_toboolean(L, -1)              ? MXLUA_YES
                                                                   : MXLUA_NO;
    lua_pop(L, 1);
    return value;
}

const char *mxlua_text_field(lua_State *L, const char *key, size_t *length) {
    lua_getfield(L, 1, key);
    return mxlua_to_bytes(L, -1, length ? length : &(size_t){0});
}

_Noreturn void mxlua_refuse_row(const mxlua_scan *s, const char *reason) {
    mxlua_raise(s->L, "cannot load '%s': line %I: %s", s->path, s->line, reason);
}

_Noreturn void mxlua_refuse_cell(const mxlua_scan *s, const char *text, const char *expected, const char *advice) {
    lua_State *L = s->L;
    lua_getfield(L, 1, "names");
    const bool is_named = lua_istable(L, -1) && lua_rawgeti(L, -1, s->column + 1) == LUA_TSTRING;
    const char *name = is_named ? lua_pushfstring(L, " ('%s')", lua_tostring(L, -1)) : "";
    size_t length = strnlen(text, QUOTED_BYTES);
    while (length > 0 && (text[length] & 0xc0) == 0x80) length--; /* Whole characters only. */
    mxlua_raise(L, "cannot load '%s': line %I, column %I%s: expected %s, got '%s%s'%s", s->path, s->line, s->column + 1,
                name, expected, lua_pushlstring(L, text, length), text[length] ? "..." : "", advice);
}

_Noreturn void mxlua_refuse_column(const mxlua_scan *s, const char *text) {
    mxlua_refuse_cell(s, text, lua_pushfstring(s->L, "only %I columns", s->width), "");
}

void mxlua_check_row(const mxlua_scan *s, lua_Integer required) {
    if (s->column < required)
        mxlua_refuse_row(s, lua_pushfstring(s->L, "expected %I cells, got %I", required, s->column));
}

static void count_row(mxlua_scan *s) {
    if (++s->row % ROWS_PER_POLL == 0) mxlua_check(s->L, mx_check_interrupt());
}

bool mxlua_scan_row(mxlua_scan *s) {
    bool is_filled = false;
    s->line = s->csv.line;
    s->column = 0;
    do {
        if (mx_csv_read_cell(&s->csv) != MX_OK) mxlua_refuse_row(s, lua_pushstring(s->L, mx_last_error()));
        if (s->csv.length > 0) s->visit_cell(s, s->csv.cell);
        is_filled |= s->csv.length > 0;
        s->has_integer = s->has_integer || (s->csv.length > 0 && strspn(s->csv.cell, "0123456789") == s->csv.length);
        s->column++;
    } while (!s->csv.ends_row);
    return is_filled;
}

/* Whether a line with no filled cell is a row of missing values. Separators or quotes show that it is. With one column,
 * or with spaces as separators, such a row looks like a blank line, and then only the user can tell. */
static bool is_empty_row(mxlua_scan *s, const char *start) {
    if (s->skips_empty == MXLUA_YES) return false;
    if (s->column > 1 || s->csv.is_quoted) return s->csv.is_quoted || s->column >= s->extent;
    if (s->width > 1 && (s->csv.separator != ' ' || (lua_Integer)strspn(start, " ") != s->width - 1)) return false;
    if (s->skips_empty == MXLUA_NOT_GIVEN && !s->doubtful_line) s->doubtful_line = s->line;
    s->column = s->width;
    return s->skips_empty == MXLUA_NO;
}

/* Files with tabs often have no quoting at all, and two stray quotes in one would join the rows between them. The sign
 * is a row of several lines, with enough tabs for a row on each. */
static void check_joined_lines(const mxlua_scan *s, const char *start) {
    const lua_Integer lines = s->csv.line - s->line;
    if (lines == 1 || s->csv.separator != '\t' || s->width < 2 || mxlua_choice_field(s->L, "quote") == MXLUA_YES)
        return;
    lua_Integer tabs = 0;
    for (const char *at = start; at < s->csv.next; at++) tabs += *at == '\t';
    if (tabs == lines * (s->width - 1))
        mxlua_refuse_row(
            s,
            lua_pushfstring(s->L, "quotes join %I lines that could each be a row; give quote = true or false", lines));
}

void mxlua_scan_open(mxlua_scan *s) {
    lua_State *L = s->L;
    size_t length;
    s->path = mxlua_text_field(L, "path", NULL);
    s->csv = (mx_csv){.next = mxlua_text_field(L, "text", &length),
                      .line = 1,
                      .has_quotes = mxlua_choice_field(L, "quote") != MXLUA_NO};
    s->csv.end = s->csv.next + length;
    s->csv.keeps_blanks = mxlua_choice_field(L, "keeps_blanks") == MXLUA_YES;
    s->csv.separator = *mxlua_text_field(L, "separator", NULL);
    s->csv.cell = lua_newuserdatauv(L, (length < MX_CSV_LONGEST_CELL ? length : MX_CSV_LONGEST_CELL) + 1, 0);
    const lua_Integer first_line = mxlua_integer_field(L, "first_line");
    while (s->csv.line < first_line && *s->csv.next) mx_csv_skip_line(&s->csv);
}

static _Noreturn void ask_about_empty_rows(mxlua_scan *s, lua_Integer line, const char *what) {
    s->line = line;
    mxlua_refuse_row(
        s, lua_pushfstring(s->L, "%s may be missing values; give skip_empty = false if so, or else true", what));
}

/* Several rows of bare separators at its end are what a spreadsheet leaves of cells that
 * were once used, but also what pandas writes for NaN. They are left out of the count if they are the only empty rows
 * and the table has an integer, which pandas would have written as 1.0 in a column with NaN. */
void mxlua_scan_csv(mxlua_scan *s) {
    mxlua_scan_open(s);
    s->extent = mxlua_integer_field(s->L, "extent");
    s->skips_empty = mxlua_choice_field(s->L, "skip_empty");
    lua_Integer empty_rows = 0, bare_rows = 0, first_bare_line = 0;
    while (*s->csv.next) {
        const char *start = s->csv.next;
        const bool is_filled = mxlua_scan_row(s);
        if (!is_filled && !is_empty_row(s, start)) continue;
        if (s->doubtful_line) ask_about_empty_rows(s, s->doubtful_line, "a blank line");
        empty_rows += !is_filled;
        bare_rows = is_filled || s->csv.is_quoted ? 0 : bare_rows + 1;
        if (bare_rows == 1) first_bare_line = s->line;
        check_joined_lines(s, start);
        if (s->visit_row) s->visit_row(s);
        count_row(s);
    }
    if (bare_rows < 2 || s->skips_empty != MXLUA_NOT_GIVEN) return;
    if (!s->has_integer || empty_rows > bare_rows)
        ask_about_empty_rows(s, first_bare_line, "the empty rows from here to the end");
    s->row -= bare_rows;
}

/* JSON. The cursor of `csv` is where lines have been counted to, and its cell is the latest name or value. */

typedef struct records {
    mxlua_scan *scan;
    mx_json_scanner json;
    mx_buffer *text;
    int names, columns, last_rows; /* Places on the stack: two fields of the source, and where each name last was. */
} records;

static void count_lines(records *r) {
    mxlua_scan *s = r->scan;
    lua_Integer lines = 0;
    for (const char *at = s->csv.next; at < r->json.at; at++)
        lines += (*at == '\n') | ((*at == '\r') & (at[1] != '\n'));
    s->line += lines;
    s->csv.next = r->json.at;
}

static void check_json(records *r, mx_status status) {
    if (status == MX_OK) return;
    count_lines(r);
    mxlua_refuse_row(r->scan, lua_pushstring(r->scan->L, mx_last_error()));
}

static bool is_json_value(const char *text) {
    const char *end = text;
    if (!text[strspn(text, "0123456789.")] && mx_cell_is_number(mx_cell_read(text, '.'))) return true;
    if (*text == '[' || *text == '{' || !strcmp(text, "true") || !strcmp(text, "false")) return true;
    mx_cell_parse(text, &end);
    return end > text && !*end;
}

/* A string gives its text, and any other value its spelling. */
static mx_status read_json_cell(records *r) {
    mx_csv *csv = &r->scan->csv;
    r->text->size = 0;
    csv->is_quoted = mx_json_peek(&r->json) == '"';
    if (csv->is_quoted) {
        MX_TRY(mx_json_read_string(&r->json, r->text));
    } else {
        const char *start = r->json.at;
        mx_json_skip_value(&r->json);
        while (r->json.at > start && (uint8_t)r->json.at[-1] <= ' ') r->json.at--;
        MX_TRY(mx_buffer_append(r->text, start, (size_t)(r->json.at - start)));
    }
    csv->length = r->text->size;
    MX_TRY(mx_buffer_append(r->text, "", 1));
    csv->cell = (char *)r->text->data;
    if (!csv->is_quoted && csv->length == strlen("null") && !strcmp(csv->cell, "null")) {
        csv->length = 0;
        return MX_OK;
    }
    if (r->scan->visit_cell) return MX_OK;
    if (strlen(csv->cell) < csv->length) return mx_json_expected(&r->json, "text with no zero character");
    return csv->is_quoted || is_json_value(csv->cell) ? MX_OK : mx_json_expected(&r->json, "a JSON value");
}

/* Moves to the column that the cell names, which is usually the next one. A new name gets a new column. */
static void find_column(records *r) {
    mxlua_scan *s = r->scan;
    lua_State *L = s->L;
    const int top = lua_gettop(L);
    if (lua_rawgeti(L, r->names, ++s->column + 1) != LUA_TSTRING || strcmp(lua_tostring(L, -1), s->csv.cell) != 0) {
        const bool is_known = lua_getfield(L, r->columns, s->csv.cell) != LUA_TNIL;
        s->column = is_known ? lua_tointeger(L, -1) - 1 : (lua_Integer)lua_rawlen(L, r->names);
        lua_pushinteger(L, s->column + 1);
        lua_setfield(L, r->columns, s->csv.cell);
        lua_pushstring(L, s->csv.cell);
        lua_rawseti(L, r->names, s->column + 1);
    }
    if (lua_rawgeti(L, r->last_rows, s->column + 1) != LUA_TNIL && lua_tointeger(L, -1) == s->row)
        mxlua_refuse_row(s, lua_pushfstring(L, "an object has '%s' twice", s->csv.cell));
    lua_pushinteger(L, s->row);
    lua_rawseti(L, r->last_rows, s->column + 1);
    lua_settop(L, top);
}

static void scan_record(records *r) {
    mxlua_scan *s = r->scan;
    if (!mx_json_take(&r->json, '{')) check_json(r, mx_json_expected(&r->json, "an object"));
    count_lines(r);
    if (mx_json_take(&r->json, '}')) return;
    s->column = -1;
    do {
        check_json(r, mx_json_peek(&r->json) == '"' ? read_json_cell(r) : mx_json_expected(&r->json, "a quoted name"));
        find_column(r);
        check_json(r, mx_json_expect(&r->json, ':'));
        check_json(r, read_json_cell(r));
        if (s->csv.length > 0 && s->visit_cell) s->visit_cell(s, s->csv.cell);
    } while (mx_json_take(&r->json, ','));
    check_json(r, mx_json_expect(&r->json, '}'));
}

void mxlua_scan_json(mxlua_scan *s) {
    lua_State *L = s->L;
    s->path = mxlua_text_field(L, "path", NULL);
    s->csv = (mx_csv){.next = mxlua_text_field(L, "text", NULL)};
    s->line = 1;
    records r = {.scan = s, .json.at = s->csv.next, .text = mxlua_new_buffer(L)};
    luaL_getsubtable(L, 1, "names");
    r.names = lua_gettop(L);
    luaL_getsubtable(L, 1, "columns");
    r.columns = lua_gettop(L);
    lua_newtable(L);
    r.last_rows = lua_gettop(L);
    const bool is_list = mx_json_take(&r.json, '[');
    for (bool has_more = mx_json_peek(&r.json) != (is_list ? ']' : '\0'); has_more;) {
        scan_record(&r);
        count_row(s);
        has_more = is_list ? mx_json_take(&r.json, ',') : mx_json_peek(&r.json) != '\0';
    }
    if (is_list) check_json(&r, mx_json_expect(&r.json, ']'));
    if (mx_json_peek(&r.json)) check_json(&r, mx_json_expected(&r.json, "nothing after the list"));
}
