/* The passes over the cells of CSV text. Which rows and columns hold the table is decided in mx/io/csv_layout.lua.
 * Lua owns all the memory here, the parser's too, so a visitor may raise an error. */
#include <csv.h>
#include <math.h>
#include <string.h>

#include "bindings/c/glue.h"
#include "ndarray/core/number.h"
#include "ndarray/core/scalar.h"
#include "ndarray/io/cell.h"

enum { LONGEST_CELL = 1 << 20, QUOTED_BYTES = 40 };

/* The one argument of each function below is a table with the fields that this reads, and some of its own. */
typedef struct scan {
    lua_State *L;
    const char *path;
    char separator;
    /* Blank rows and empty cells are not visited. */
    void (*visit_cell)(struct scan *, const char *text);
    void (*visit_row)(struct scan *);
    lua_Integer line, row, column; /* The line where the row starts, from 1; the others from 0. */
    bool is_blank, is_between_rows, is_done;
} scan;

static lua_Integer integer_field(lua_State *L, const char *key) {
    lua_getfield(L, 1, key);
    const lua_Integer value = lua_tointeger(L, -1);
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
    const char *shown = lua_pushlstring(L, text, strnlen(text, QUOTED_BYTES));
    mxlua_raise(L, "cannot load '%s': line %I, column %I%s: expected %s, got '%s%s'%s", s->path, s->line, s->column + 1,
                name, expected, shown, text[strlen(shown)] ? "..." : "", advice);
}

static void on_cell(void *text, size_t length, void *data) {
    scan *s = data;
    if (length > 0) {
        s->is_blank = false;
        s->visit_cell(s, text);
    }
    s->column += length > 0 || s->separator != ' '; /* A run of spaces is one separator. */
}

static void on_row(int terminator, void *data) {
    scan *s = data;
    if (!s->is_blank) {
        s->visit_row(s);
        s->row++;
    }
    s->column = 0;
    s->is_blank = s->is_between_rows = true;
}

static void *never_grow(void *buffer, size_t bytes) { return NULL; }

/* Feeds the parser a line at a time, since it does not count them. */
static void run(scan *s) {
    lua_State *L = s->L;
    size_t length;
    const char *text = text_field(L, "text", &length);
    s->path = text_field(L, "path", NULL);
    s->separator = *text_field(L, "separator", NULL);
    s->is_blank = s->is_between_rows = true;

    struct csv_parser parser;
    csv_init(&parser, CSV_APPEND_NULL | CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)s->separator);
    csv_set_realloc_func(&parser, never_grow);
    parser.entry_size = (length < LONGEST_CELL ? length : LONGEST_CELL) + 2;
    parser.entry_buf = lua_newuserdatauv(L, parser.entry_size, 0);

    const lua_Integer first_line = integer_field(L, "first_line");
    if (strncmp(text, "\ufeff", 3) == 0) text += 3;
    for (lua_Integer line = 1; *text && !s->is_done; line++) {
        const size_t content = strcspn(text, "\r\n");
        if (s->is_between_rows) s->line = line;
        s->is_between_rows = line < first_line;
        if (line >= first_line && (csv_parse(&parser, text, content, on_cell, on_row, s) < content ||
                                   csv_parse(&parser, "\n", 1, on_cell, on_row, s) < 1))
            refuse_row(s, "a cell is longer than the limit of 1 MiB; is a quote left open?");
        text += content;
        text += *text == '\r';
        text += *text == '\n';
    }
    if (!s->is_between_rows) refuse_row(s, "a quote is never closed");
}

typedef struct sample {
    scan scan;
    int rows; /* Its place on the stack. The row being read is on top. */
    lua_Integer wanted;
} sample;

static void sample_row(scan *s) {
    const sample *self = (sample *)s;
    lua_State *L = s->L;
    lua_pushinteger(L, s->line);
    lua_setfield(L, -2, "line");
    lua_pushinteger(L, s->column);
    lua_setfield(L, -2, "width");
    lua_rawseti(L, self->rows, s->row + 1);
    s->is_done = s->row + 1 >= self->wanted;
}

static void sample_cell(scan *s, const char *text) {
    if (!lua_istable(s->L, -1)) lua_newtable(s->L);
    lua_pushstring(s->L, text);
    lua_rawseti(s->L, -2, s->column + 1);
}

/* csv_sample{count}: the first rows, each with its `line`, its `width` and its cells that are not empty. */
static int l_sample(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_newtable(L);
    sample self = {{L, .visit_cell = sample_cell, .visit_row = sample_row}, lua_gettop(L), integer_field(L, "count")};
    run(&self.scan);
    lua_pushvalue(L, self.rows);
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

/* The field `uses` has one of these letters for each column of the file. */
enum { UNUSED = '-', NUMBERS = 'n', CATEGORIES = 'c' };

typedef struct survey {
    scan scan;
    const char *uses;
    size_t width;
    char *is_filled;
    char decimal; /* Known from the first number that has only one reading. */
} survey;

static void survey_cell(scan *s, const char *text) {
    survey *self = (survey *)s;
    if ((size_t)s->column >= self->width)
        refuse_cell(s, text, lua_pushfstring(s->L, "only %I columns", (lua_Integer)self->width), "");
    self->is_filled[s->column] = 1;
    if (self->decimal || self->uses[s->column] != NUMBERS || !strpbrk(text, ".,")) return;
    const bool with_point = mx_cell_is_number(mx_cell_read(text, '.'));
    if (with_point != mx_cell_is_number(mx_cell_read(text, ','))) self->decimal = with_point ? '.' : ',';
}

static void survey_row(scan *s) {}

/* csv_survey{uses}: the number of rows; a byte for each column, 0 if it is empty; the decimal mark, if any shows. */
static int l_survey(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    survey self = {.scan = {L, .visit_cell = survey_cell, .visit_row = survey_row}};
    self.uses = text_field(L, "uses", &self.width);
    self.is_filled = mxlua_new_room(L, self.width, 1);
    run(&self.scan);
    lua_pushinteger(L, self.scan.row);
    lua_pushlstring(L, self.is_filled, self.width);
    if (self.decimal) lua_pushlstring(L, &self.decimal, 1);
    return self.decimal ? 3 : 2;
}

typedef struct fill {
    scan scan;
    const char *uses;
    size_t width;
    char decimal;
    bool is_decimal_presumed;
    int levels;           /* Its place on the stack. */
    lua_Integer required; /* Cells in a row. */
    mx_cell missing;
    mx_cell *cells;         /* The row being read. Those not yet met are missing. */
    const int64_t *sources; /* For each column of the result, its column in the file. */
    mx_ndarray *result;
} fill;

/* Numbers the texts of a column in the order in which they first appear. */
static mx_cell category(const fill *self, const char *text) {
    lua_State *L = self->scan.L;
    luaL_argcheck(L, lua_geti(L, self->levels, self->scan.column + 1) == LUA_TTABLE, 1, "a column has no levels");
    const lua_Integer count = (lua_Integer)lua_rawlen(L, -1);
    const lua_Integer level = lua_getfield(L, -1, text) == LUA_TNIL ? count : lua_tointeger(L, -1);
    if (level == count) {
        lua_pushinteger(L, level);
        lua_setfield(L, -3, text);
        lua_pushstring(L, text);
        lua_rawseti(L, -3, count + 1);
    }
    lua_pop(L, 2);
    return (mx_cell){MX_CELL_INTEGER, (double)level, level};
}

static mx_cell number(const fill *self, const char *text) {
    const scan *s = &self->scan;
    const char other = self->decimal == '.' ? ',' : '.';
    const mx_cell cell = mx_cell_read(text, self->decimal);
    if (cell.kind == MX_CELL_TEXT && mx_cell_is_number(mx_cell_read(text, other)))
        refuse_cell(s, text, other == ',' ? "a decimal point" : "a decimal comma", "; a file has one decimal mark");
    if (cell.kind == MX_CELL_TEXT)
        refuse_cell(s, text, "a number",
                    s->row > 0 ? "" : "; see the options columns, categories, header, skip_rows and separator");
    if (self->is_decimal_presumed && mx_cell_is_number(cell) && strchr(text, other))
        refuse_cell(s, text, "a number with one reading", "; give decimal = '.' or decimal = ','");
    return cell;
}

static void fill_cell(scan *s, const char *text) {
    const fill *self = (fill *)s;
    if ((size_t)s->column >= self->width || self->uses[s->column] == UNUSED) return;
    self->cells[s->column] = self->uses[s->column] == NUMBERS ? number(self, text) : category(self, text);
}

static void store(const scan *s, mx_cell cell, mx_dtype dtype, void *to) {
    if (mx_dtype_is_float(dtype)) {
        mx_convert(to, dtype, &cell.real, MX_FLOAT64, 1);
        return;
    }
    const int64_t integer = cell.kind == MX_CELL_INTEGER ? cell.integer : mx_to_int64(cell.real);
    int64_t kept;
    mx_convert(to, dtype, &integer, MX_INT64, 1);
    mx_convert(&kept, MX_INT64, to, dtype, 1);
    if (kept == integer && (cell.kind == MX_CELL_INTEGER || (fabs(cell.real) <= 0x1p53 && cell.real == (double)kept)))
        return;
    const char *expected = lua_pushfstring(s->L, "a whole number that %s holds", mx_dtype_name(dtype));
    if (cell.kind == MX_CELL_MISSING) refuse_cell(s, "", expected, "; the option `missing` fills empty cells");
    refuse_cell(s, MX_NUMBER_TEXT(cell.real), expected, "");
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
        store(s, cell.kind == MX_CELL_MISSING ? self->missing : cell, result->dtype, to);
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

/* csv_fill{uses, sources, rows, required, dtype, decimal, is_decimal_presumed, missing, levels, names}: the array. */
static int l_fill(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkstack(L, LUA_MINSTACK * 2, NULL);
    fill self = {.scan = {L, .visit_cell = fill_cell, .visit_row = fill_row}, .required = integer_field(L, "required")};
    self.uses = text_field(L, "uses", &self.width);
    self.decimal = *text_field(L, "decimal", NULL);
    self.missing = mx_cell_read(text_field(L, "missing", NULL), '.');
    lua_getfield(L, 1, "is_decimal_presumed");
    self.is_decimal_presumed = lua_toboolean(L, -1);
    lua_getfield(L, 1, "levels");
    self.levels = lua_gettop(L);
    self.cells = mxlua_new_room(L, self.width, sizeof *self.cells);
    for (size_t i = 0; i < self.width; i++) self.cells[i].kind = MX_CELL_MISSING;

    int64_t dims[] = {integer_field(L, "rows"), 0};
    self.sources = read_sources(L, self.width, &dims[1]);
    mx_shape shape;
    mxlua_check(L, mx_shape_make(dims, 2, &shape));
    lua_getfield(L, 1, "dtype");
    self.result = mxlua_push_empty(L, &shape, mxlua_opt_dtype(L, -1, MX_FLOAT32, "read_csv"), MX_HOST, "read_csv");
    const int result = lua_gettop(L);
    run(&self.scan);
    lua_pushvalue(L, result);
    return 1;
}

void mxlua_open_csv(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"csv_sample", l_sample}, {"csv_kind", l_kind}, {"csv_survey", l_survey}, {"csv_fill", l_fill}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
