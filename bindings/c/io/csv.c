/* The passes over the cells of CSV text. Which rows and columns hold the table is decided in mx/io/csv_layout.lua.
 * Lua owns all the memory here, so a visitor may raise an error. */
#include "ndarray/io/csv.h"
#include "bindings/c/io/io.h"

#include <string.h>

#include "ndarray/base/number.h"
#include "ndarray/base/watch.h"

enum { QUOTED_BYTES = 40, ROWS_PER_POLL = 4096 };

typedef enum choice { NOT_GIVEN, YES, NO } choice;

/* The first argument of each pass is an mx.io.CsvSource, with the fields that `run` reads and some of the pass's own.
 */
typedef struct scan {
    lua_State *L;
    void (*visit_cell)(struct scan *, const char *text); /* Not called for an empty cell. */
    void (*visit_row)(struct scan *);
    const char *path;
    mx_csv csv;
    lua_Integer width, extent; /* The table's columns, and how many of them a row of empty cells must have. */
    choice skips_empty;
    lua_Integer line, row, column; /* The line where the row starts, from 1; the others from 0. */
    lua_Integer doubtful_line;     /* A blank one that may be a row, or 0. */
    bool has_integer;              /* Whether a cell so far was digits alone. */
} scan;

static lua_Integer integer_field(lua_State *L, const char *key) {
    lua_getfield(L, 1, key);
    const lua_Integer value = lua_tointeger(L, -1);
    lua_pop(L, 1);
    return value;
}

static choice choice_field(lua_State *L, const char *key) {
    const choice value = lua_getfield(L, 1, key) == LUA_TNIL ? NOT_GIVEN : lua_toboolean(L, -1) ? YES : NO;
    lua_pop(L, 1);
    return value;
}

/* Stays on the stack. */
static const char *text_field(lua_State *L, const char *key, size_t *length) {
    lua_getfield(L, 1, key);
    return luaL_checklstring(L, -1, length);
}

static _Noreturn void refuse_row(const scan *s, const char *reason) {
    mxlua_raise(s->L, "cannot load '%s': line %I: %s", s->path, s->line, reason);
}

static _Noreturn void refuse_cell(const scan *s, const char *text, const char *expected, const char *advice) {
    lua_State *L = s->L;
    lua_getfield(L, 1, "names");
    const bool is_named = lua_istable(L, -1) && lua_rawgeti(L, -1, s->column + 1) == LUA_TSTRING;
    const char *name = is_named ? lua_pushfstring(L, " ('%s')", lua_tostring(L, -1)) : "";
    size_t length = strnlen(text, QUOTED_BYTES);
    while (length > 0 && (text[length] & 0xc0) == 0x80) length--; /* Whole characters only. */
    mxlua_raise(L, "cannot load '%s': line %I, column %I%s: expected %s, got '%s%s'%s", s->path, s->line, s->column + 1,
                name, expected, lua_pushlstring(L, text, length), text[length] ? "..." : "", advice);
}

/* Visits the cells of a row, and says whether any is filled. */
static bool read_cells(scan *s) {
    bool is_filled = false;
    s->line = s->csv.line;
    s->column = 0;
    do {
        if (mx_csv_read_cell(&s->csv) != MX_OK) refuse_row(s, lua_pushstring(s->L, mx_last_error()));
        if (s->csv.length > 0) s->visit_cell(s, s->csv.cell);
        is_filled |= s->csv.length > 0;
        s->has_integer = s->has_integer || (s->csv.length > 0 && strspn(s->csv.cell, "0123456789") == s->csv.length);
        s->column++;
    } while (!s->csv.ends_row);
    return is_filled;
}

/* Whether a line with no filled cell is a row of missing values. Separators or quotes show that it is. With one column,
 * or with spaces as separators, such a row looks like a blank line, and then only the user can tell. */
static bool is_empty_row(scan *s, const char *start) {
    if (s->skips_empty == YES) return false;
    if (s->column > 1 || s->csv.is_quoted) return s->csv.is_quoted || s->column >= s->extent;
    if (s->width > 1 && (s->csv.separator != ' ' || (lua_Integer)strspn(start, " ") != s->width - 1)) return false;
    if (s->skips_empty == NOT_GIVEN && !s->doubtful_line) s->doubtful_line = s->line;
    s->column = s->width;
    return s->skips_empty == NO;
}

/* Files with tabs often have no quoting at all, and two stray quotes in one would join the rows between them. The sign
 * is a row of several lines, with enough tabs for a row on each. */
static void check_joined_lines(const scan *s, const char *start) {
    const lua_Integer lines = s->csv.line - s->line;
    if (lines == 1 || s->csv.separator != '\t' || s->width < 2 || choice_field(s->L, "quote") == YES) return;
    lua_Integer tabs = 0;
    for (const char *at = start; at < s->csv.next; at++) tabs += *at == '\t';
    if (tabs == lines * (s->width - 1))
        refuse_row(s, lua_pushfstring(s->L, "quotes join %I lines that could each be a row; give quote = true or false",
                                      lines));
}

static void open_text(scan *s) {
    lua_State *L = s->L;
    size_t length;
    s->path = text_field(L, "path", NULL);
    s->csv = (mx_csv){.next = text_field(L, "text", &length), .line = 1, .has_quotes = choice_field(L, "quote") != NO};
    s->csv.keeps_blanks = choice_field(L, "keeps_blanks") == YES;
    s->csv.separator = *text_field(L, "separator", NULL);
    s->csv.cell = lua_newuserdatauv(L, (length < MX_CSV_LONGEST_CELL ? length : MX_CSV_LONGEST_CELL) + 1, 0);
    const lua_Integer first_line = integer_field(L, "first_line");
    while (s->csv.line < first_line && *s->csv.next) mx_csv_skip_line(&s->csv);
}

static _Noreturn void ask_about_empty_rows(scan *s, lua_Integer line, const char *what) {
    s->line = line;
    refuse_row(s, lua_pushfstring(s->L, "%s may be missing values; give skip_empty = false if so, or else true", what));
}

/* Visits the rows of the table. Several rows of bare separators at its end are what a spreadsheet leaves of cells that
 * were once used, but also what pandas writes for NaN. They are left out of the count if they are the only empty rows
 * and the table has an integer, which pandas would have written as 1.0 in a column with NaN. */
static void run(scan *s) {
    open_text(s);
    s->extent = integer_field(s->L, "extent");
    s->skips_empty = choice_field(s->L, "skip_empty");
    lua_Integer empty_rows = 0, bare_rows = 0, first_bare_line = 0;
    while (*s->csv.next) {
        const char *start = s->csv.next;
        const bool is_filled = read_cells(s);
        if (!is_filled && !is_empty_row(s, start)) continue;
        if (s->doubtful_line) ask_about_empty_rows(s, s->doubtful_line, "a blank line");
        empty_rows += !is_filled;
        bare_rows = is_filled || s->csv.is_quoted ? 0 : bare_rows + 1;
        if (bare_rows == 1) first_bare_line = s->line;
        check_joined_lines(s, start);
        s->visit_row(s);
        if (++s->row % ROWS_PER_POLL == 0) mxlua_check(s->L, mx_check_interrupt());
    }
    if (bare_rows < 2 || s->skips_empty != NOT_GIVEN) return;
    if (!s->has_integer || empty_rows > bare_rows)
        ask_about_empty_rows(s, first_bare_line, "the empty rows from here to the end");
    s->row -= bare_rows;
}

static void set_integer(lua_State *L, const char *key, lua_Integer value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, key);
}

static void set_boolean(lua_State *L, const char *key, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, key);
}

/* The row is on top of the stack from its first filled cell on. */
static void sample_cell(scan *s, const char *text) {
    if (!lua_istable(s->L, -1)) lua_newtable(s->L);
    lua_pushstring(s->L, text);
    lua_rawseti(s->L, -2, s->column + 1);
}

/* csv_sample(source, count): the first rows that have a filled cell, each an mx.io.CsvRow. */
static int l_sample(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const lua_Integer count = luaL_checkinteger(L, 2);
    lua_newtable(L);
    const int rows = lua_gettop(L);
    scan s = {L, .visit_cell = sample_cell};
    open_text(&s);
    for (bool follows_blank_line = false; *s.csv.next && s.row < count;) {
        const bool starts_with_quote = *s.csv.next == '"';
        if (!read_cells(&s)) {
            follows_blank_line = s.column == 1 && !s.csv.is_quoted;
            continue;
        }
        set_integer(L, "line", s.line);
        set_integer(L, "next_line", s.csv.line);
        set_integer(L, "width", s.column);
        set_boolean(L, "starts_with_quote", starts_with_quote);
        set_boolean(L, "follows_blank_line", follows_blank_line);
        follows_blank_line = false;
        lua_rawseti(L, rows, ++s.row);
    }
    lua_pushvalue(L, rows);
    return 1;
}

/* csv_kind(text): "number", in either convention, "missing" or "text". */
static int l_kind(lua_State *L) {
    const char *text = luaL_checkstring(L, 1);
    const mx_cell cell = mx_cell_read(text, '.');
    const bool is_number = mx_cell_is_number(cell) || mx_cell_is_number(mx_cell_read(text, ','));
    lua_pushstring(L, is_number ? "number" : cell.kind == MX_CELL_MISSING ? "missing" : "text");
    return 1;
}

/* The field `uses` has one of these letters for each column of the file. A column of categories has a table in the
 * field `codes`, which maps its texts to numbers. */
enum { UNUSED = '-', NUMBERS = 'n', CATEGORIES = 'c' };

/* The survey finds one of these for each column. In the last, some number shows that spaces group thousands. */
enum { EMPTY = '-', FILLED = 'f', SPACED = 's' };

/* What the two passes over the whole table share. */
typedef struct table_scan {
    scan scan;
    const char *uses;
    int codes; /* Its place on the stack. */
} table_scan;

static void prepare(table_scan *self) {
    lua_State *L = self->scan.L;
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkstack(L, LUA_MINSTACK * 2, NULL);
    size_t width;
    self->uses = text_field(L, "uses", &width);
    self->scan.width = (lua_Integer)width;
    lua_getfield(L, 1, "codes");
    self->codes = lua_gettop(L);
}

static void push_codes(const table_scan *self) {
    lua_State *L = self->scan.L;
    luaL_argcheck(L, lua_geti(L, self->codes, self->scan.column + 1) == LUA_TTABLE, 1, "a column has no codes");
}

typedef struct survey {
    table_scan table;
    char *findings;
    char decimal; /* Known from the first number that has only one reading. */
} survey;

static void survey_number(survey *self, const char *text) {
    const bool is_open = (!self->decimal && strpbrk(text, ".,")) ||
                         (self->findings[self->table.scan.column] != SPACED && strchr(text, ' '));
    if (!is_open) return;
    const mx_cell with_point = mx_cell_read(text, '.'), with_comma = mx_cell_read(text, ',');
    if (!self->decimal && mx_cell_is_number(with_point) != mx_cell_is_number(with_comma))
        self->decimal = mx_cell_is_number(with_point) ? '.' : ',';
    if (with_point.spacing == MX_CELL_SPACED || with_comma.spacing == MX_CELL_SPACED)
        self->findings[self->table.scan.column] = SPACED;
}

static void survey_cell(scan *s, const char *text) {
    survey *self = (survey *)s;
    if (s->column >= s->width) refuse_cell(s, text, lua_pushfstring(s->L, "only %I columns", s->width), "");
    if (self->findings[s->column] == EMPTY) self->findings[s->column] = FILLED;
    if (self->table.uses[s->column] == NUMBERS) survey_number(self, text);
    if (self->table.uses[s->column] != CATEGORIES) return;
    push_codes(&self->table);
    if (lua_getfield(s->L, -1, text) == LUA_TNIL) {
        lua_pushboolean(s->L, true);
        lua_setfield(s->L, -3, text);
        lua_pushstring(s->L, text);
        lua_rawseti(s->L, -3, (lua_Integer)lua_rawlen(s->L, -3) + 1);
    }
    lua_pop(s->L, 2);
}

static void survey_row(scan *s) {}

/* csv_survey{uses, codes}: the number of rows, the findings, and the decimal mark if any shows. Each new text of a
 * column of categories becomes a key of its codes, and their next item. */
static int l_survey(lua_State *L) {
    survey self = {.table.scan = {L, .visit_cell = survey_cell, .visit_row = survey_row}};
    prepare(&self.table);
    const size_t width = (size_t)self.table.scan.width;
    self.findings = memset(mxlua_new_room(L, width, 1), EMPTY, width);
    run(&self.table.scan);
    lua_pushinteger(L, self.table.scan.row);
    lua_pushlstring(L, self.findings, width);
    if (self.decimal) lua_pushlstring(L, &self.decimal, 1);
    return self.decimal ? 3 : 2;
}

typedef struct fill {
    table_scan table;
    const char *findings;
    char decimal;
    bool is_decimal_presumed, is_dtype_requested;
    lua_Integer required; /* Cells in a row. */
    mx_cell missing;
    mx_cell *cells;         /* The row being read. Those not yet met are missing. */
    const int64_t *sources; /* For each column of the result, its column in the file. */
    mx_ndarray *result;
} fill;

static mx_cell category(const fill *self, const char *text) {
    const scan *s = &self->table.scan;
    push_codes(&self->table);
    if (lua_getfield(s->L, -1, text) == LUA_TNIL) refuse_cell(s, text, "one of the given levels", "");
    const mx_cell code = mx_cell_of_integer(lua_tointeger(s->L, -1));
    lua_pop(s->L, 2);
    return code;
}

/* Text in the first row is seldom a stray value. */
static const char *first_row_advice(const scan *s) {
    if (lua_getfield(s->L, 1, "names") == LUA_TNIL)
        return "; see the options columns, categories, header and separator";
    return lua_pushfstring(s->L,
                           "; for a column of text see the options columns and categories, for names on this line give "
                           "skip_rows = %I, and for units see header_rows",
                           s->line - 1);
}

static mx_cell number(const fill *self, const char *text) {
    const scan *s = &self->table.scan;
    const char other = self->decimal == '.' ? ',' : '.';
    const mx_cell cell = mx_cell_read(text, self->decimal);
    if (cell.kind == MX_CELL_TEXT && mx_cell_is_number(mx_cell_read(text, other)))
        refuse_cell(s, text, other == ',' ? "a decimal point" : "a decimal comma", "; a file has one decimal mark");
    if (cell.kind == MX_CELL_TEXT) refuse_cell(s, text, "a number", s->row > 0 ? "" : first_row_advice(s));
    if (self->is_decimal_presumed && mx_cell_is_number(cell) && strchr(text, other))
        refuse_cell(s, text, "a number with one reading", "; give decimal = '.' or decimal = ','");
    if (cell.spacing == MX_CELL_MAYBE_A_LIST && self->findings[s->column] != SPACED)
        refuse_cell(s, text, "one number", "; if its spaces group thousands, give thousands = ' '");
    return cell;
}

static void fill_cell(scan *s, const char *text) {
    const fill *self = (fill *)s;
    if (s->column >= s->width || self->table.uses[s->column] == UNUSED) return;
    self->cells[s->column] = self->table.uses[s->column] == NUMBERS ? number(self, text) : category(self, text);
}

static void store(const fill *self, mx_cell cell, void *to) {
    const scan *s = &self->table.scan;
    const mx_dtype dtype = self->result->dtype;
    const bool may_round = self->is_dtype_requested && self->table.uses[s->column] == NUMBERS;
    if (mx_cell_store(cell, dtype, may_round, to)) return;
    const char *expected = lua_pushfstring(s->L, "a %snumber that %s holds", mx_dtype_is_float(dtype) ? "" : "whole ",
                                           mx_dtype_name(dtype));
    if (cell.kind == MX_CELL_MISSING) refuse_cell(s, "", expected, "; the option `missing` fills empty cells");
    const char *shown = cell.kind == MX_CELL_INTEGER ? lua_pushfstring(s->L, "%I", (lua_Integer)cell.integer)
                                                     : lua_pushstring(s->L, MX_NUMBER_TEXT(cell.real));
    refuse_cell(s, shown, expected, mx_cell_advice(dtype, self->is_dtype_requested));
}

static void fill_row(scan *s) {
    const fill *self = (fill *)s;
    const mx_ndarray *result = self->result;
    if (s->column < self->required)
        refuse_row(s, lua_pushfstring(s->L, "expected %I cells, got %I", self->required, s->column));
    const int64_t columns = result->shape.dims[1];
    const size_t size = mx_dtype_size(result->dtype);
    for (int64_t i = 0; i < columns && s->row < result->shape.dims[0]; i++) {
        s->column = self->sources[i];
        const mx_cell cell = self->cells[s->column];
        char *to = (char *)mx_array_data(result) + (size_t)(s->row * columns + i) * size;
        store(self, cell.kind == MX_CELL_MISSING ? self->missing : cell, to);
    }
    for (int64_t i = 0; i < columns; i++) self->cells[self->sources[i]].kind = MX_CELL_MISSING;
}

static const int64_t *read_sources(lua_State *L, size_t width, int64_t *count) {
    lua_getfield(L, 1, "sources");
    const int list = lua_gettop(L);
    *count = luaL_len(L, list);
    int64_t *sources = mxlua_new_room(L, (size_t)*count, sizeof *sources);
    for (int64_t i = 0; i < *count; i++, lua_pop(L, 1)) {
        lua_geti(L, list, i + 1);
        sources[i] = lua_tointeger(L, -1) - 1;
        luaL_argcheck(L, (uint64_t)sources[i] < width, 1, "no such column");
    }
    return sources;
}

/* csv_fill{uses, codes, findings, sources, rows, required, dtype, decimal, is_decimal_presumed, missing}: the array. */
static int l_fill(lua_State *L) {
    fill self = {.table.scan = {L, .visit_cell = fill_cell, .visit_row = fill_row}};
    prepare(&self.table);
    size_t width;
    self.findings = text_field(L, "findings", &width);
    luaL_argcheck(L, (lua_Integer)width == self.table.scan.width, 1, "the findings are of another table");
    self.required = integer_field(L, "required");
    self.decimal = *text_field(L, "decimal", NULL);
    self.is_decimal_presumed = choice_field(L, "is_decimal_presumed") == YES;
    lua_getfield(L, 1, "missing");
    self.missing = mxlua_to_cell(L, -1);
    self.cells = mxlua_new_room(L, width, sizeof *self.cells);
    for (size_t i = 0; i < width; i++) self.cells[i].kind = MX_CELL_MISSING;

    int64_t dims[] = {integer_field(L, "rows"), 0};
    self.sources = read_sources(L, width, &dims[1]);
    mx_shape shape;
    mxlua_check(L, mx_shape_make(dims, 2, &shape));
    self.is_dtype_requested = lua_getfield(L, 1, "dtype") != LUA_TNIL;
    self.result = mxlua_push_empty(L, &shape, mxlua_opt_dtype(L, -1, MX_FLOAT32, "read_csv"), MX_HOST, "read_csv");
    const int result = lua_gettop(L);
    run(&self.table.scan);
    lua_pushvalue(L, result);
    return 1;
}

void mxlua_open_csv(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"csv_sample", l_sample}, {"csv_kind", l_kind}, {"csv_survey", l_survey}, {"csv_fill", l_fill}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
