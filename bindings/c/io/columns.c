/* The two passes of read_table. The survey counts what each column's cells look like; from that mx/io/table/typing.lua
 * decides how each is to be read, or asks; and the second pass fills the columns. */
#include "bindings/c/io/scan.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "ndarray/io/date.h"
#include "ndarray/io/dictionary.h"

/* What both passes share. */
typedef struct pass {
    mxlua_scan scan;
    bool is_json;
    const char *gaps, *gaps_end; /* The words for a missing value, in any case, each followed by a zero byte. */
    uint32_t gap_lengths[256];   /* By first byte, a bit for the length of each, modulo 32. */
    lua_Integer required;        /* Cells in a row. */
} pass;

static void prepare(pass *p) {
    lua_State *L = p->scan.L;
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkstack(L, LUA_MINSTACK * 2, NULL);
    p->is_json = mxlua_choice_field(L, "is_json") == MXLUA_YES;
    p->scan.width = mxlua_integer_field(L, "width");
    p->required = mxlua_integer_field(L, "required");
    size_t size;
    p->gaps = mxlua_text_field(L, "gaps", &size);
    p->gaps_end = p->gaps + size;
    p->gap_lengths[' '] = UINT32_MAX; /* Blanks may lead to any. */
    for (const char *gap = p->gaps; gap < p->gaps_end; gap += strlen(gap) + 1)
        p->gap_lengths[(uint8_t)*gap | 0x20] |= 1U << strlen(gap) % 32;
}

static void run(pass *p) { (p->is_json ? mxlua_scan_json : mxlua_scan_csv)(&p->scan); }

static bool matches_gap(const pass *p, const char *text) {
    size_t length = p->scan.csv.length;
    while (length > 0 && text[length - 1] == ' ') length--;
    for (; length > 0 && *text == ' '; length--) text++;
    if (length == 0) return true;
    if (!(p->gap_lengths[(uint8_t)*text | 0x20] >> length % 32 & 1)) return false;
    for (const char *gap = p->gaps; gap < p->gaps_end; gap += strlen(gap) + 1)
        if (strncasecmp(text, gap, length) == 0 && !gap[length]) return true;
    return false;
}

static inline bool is_gap(const pass *p, const char *text) {
    return p->gap_lengths[(uint8_t)*text | 0x20] && matches_gap(p, text);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* The survey. A cell is one of the first five, and may have any of the other traits. */

// clang-format off
#define TRAITS(X) \
    X(gap) X(word) X(boolean) X(number) X(date) \
    X(bare)                             /* Neither a gap nor quoted. */ \
    X(overquoted)                       /* Quoted, although no writer would need to. */ \
    X(code)                             /* Two capitals, beside which NA is no gap. */ \
    X(digits)                           /* Digits alone, perhaps after a plus sign. */ \
    X(padded)                           /* Such digits, whose leading zero or plus sign a number would lose. */ \
    X(other_length)                     /* Such digits, but not as many as the first. */ \
    X(huge) X(wide)                     /* A whole number beyond int64, and one beyond 2^53. */ \
    X(point) X(comma)                   /* It shows the decimal mark. */ \
    X(either_point) X(either_comma)     /* Its mark may as well group thousands. */ \
    X(point_fraction) X(comma_fraction) /* With that decimal mark, it is no integer. */ \
    X(spaced) X(maybe_a_list)           /* As in mx_cell. */ \
    X(percentage) X(above_one)          /* The second has no percent sign, and is no share either. */ \
    X(currency) X(other_currency)       /* The second differs from the column's first. */ \
    X(not_dmy) X(not_mdy) X(not_ymd)    /* A date of three numbers that does not fit that order. */ \
    X(day_or_month) X(dashes)           /* One whose day and month could change places, and one with dashes. */ \
    X(first_open) X(last_open)          /* A short year there would be in another century for Excel than for POSIX. */
// clang-format on

#define X(name) TRAIT_##name,
enum { TRAITS(X) NUM_TRAITS };
#undef X

#define X(name) #name,
static const char *const trait_names[] = {TRAITS(X)};
#undef X

#define TRAIT(name, condition) ((uint64_t)(bool)(condition) << TRAIT_##name)
#define HAS_SEEN(findings, name) ((findings)->seen & TRAIT(name, true))

enum { FEW_WORDS = 4, FIRST_OPEN_YEAR = 30, LAST_OPEN_YEAR = 68, PHONE_DIGITS = 9 };
enum { LETTERS_IN_AMOUNT = 3 /* USD */, LETTERS_IN_CONSTANT = 8 /* infinity */ };

typedef struct findings {
    lua_Integer counts[NUM_TRAITS];
    lua_Integer run; /* Cells in a row that have had the `last` traits, and are yet to be counted. */
    uint64_t last, seen;
    uint64_t words[FEW_WORDS]; /* Checksums of the first different ones. */
    int num_words, currency;
    size_t length; /* Of the first cell of digits. */
} findings;

typedef struct survey {
    pass pass;
    uint64_t classes[256];
    findings *columns;
    int results; /* Their place on the stack. */
} survey;

static uint64_t word_traits(findings *f, const char *text) {
    if (f->num_words < FEW_WORDS) {
        int known = 0;
        const uint64_t checksum = crc32_z(0, (const uint8_t *)text, strlen(text));
        while (known < f->num_words && f->words[known] != checksum) known++;
        if (known == f->num_words) f->words[f->num_words++] = checksum;
    }
    const bool is_code = text[0] >= 'A' && text[0] <= 'Z' && text[1] >= 'A' && text[1] <= 'Z' && !text[2];
    return TRAIT(word, true) | TRAIT(code, is_code);
}

static bool is_open_year(int year) { return year >= FIRST_OPEN_YEAR && year <= LAST_OPEN_YEAR; }

static uint64_t date_traits(const mx_date *date) {
    const int *parts = date->parts;
    const bool is_short = date->has_short_year, is_first_open = is_short && is_open_year(parts[0]);
    if (date->is_settled) return TRAIT(date, true) | TRAIT(first_open, is_first_open) | TRAIT(last_open, is_first_open);
    const bool is_dmy = date->orders >> MX_DMY & 1, is_mdy = date->orders >> MX_MDY & 1;
    return TRAIT(date, true) | TRAIT(not_dmy, !is_dmy) | TRAIT(not_mdy, !is_mdy) |
           TRAIT(not_ymd, !(date->orders >> MX_YMD & 1)) |
           TRAIT(day_or_month, is_dmy && is_mdy && parts[0] != parts[1]) | TRAIT(dashes, date->has_dashes) |
           TRAIT(first_open, is_first_open) | TRAIT(last_open, is_short && is_open_year(parts[2]));
}

/* How many characters of each class a cell has. */
typedef struct spelling {
    unsigned digits, letters, points;
    unsigned others; /* Than digits, a sign in front and one point. */
} spelling;

/* A class has 16 bits of the sum, so that all are counted at once, in a loop with no branches. */
enum { DIGIT = 0, LETTER = 16, POINT = 32, LONGEST_VALUE = 1000 };

static void list_classes(uint64_t *classes) {
    for (int c = '0'; c <= '9'; c++) classes[c] = 1ULL << DIGIT;
    for (int c = 'A'; c <= 'Z'; c++) classes[c] = classes[c | 0x20] = 1ULL << LETTER;
    classes['.'] = 1ULL << POINT;
}

static spelling spelling_of(const uint64_t *classes, const char *text, size_t length) {
    uint64_t sum = 0;
    for (const char *at = text; *at; at++) sum += classes[(uint8_t)*at];
    spelling s = {(uint16_t)(sum >> DIGIT), (uint16_t)(sum >> LETTER), (uint16_t)(sum >> POINT), 0};
    s.others = (unsigned)length - s.digits - (*text == '-' || *text == '+') - (s.points > 0);
    return s;
}

static uint64_t digit_traits(findings *f, const char *text, spelling s) {
    if (s.others || s.points || *text == '-') return 0;
    if (!f->length) f->length = s.digits;
    const bool is_padded = (*text == '0' && s.digits > 1) || (*text == '+' && s.digits >= PHONE_DIGITS);
    return TRAIT(digits, true) | TRAIT(padded, is_padded) | TRAIT(other_length, s.digits != f->length);
}

static bool starts_with_group(const char *text) {
    return is_digit(text[0]) && is_digit(text[1]) && is_digit(text[2]) && !is_digit(text[3]);
}

/* 0 if it is no number. Only a last mark before three digits can be either a decimal mark or one of thousands. */
static uint64_t number_traits(findings *f, const char *text, spelling s, bool is_literal) {
    int currency;
    const char *const point = strrchr(text, '.'), *const comma = strrchr(text, ',');
    const char *const mark = !point || (comma && comma > point) ? comma : point;
    const mx_cell with_point = mx_cell_read_amount(text, '.', &currency);
    const bool has_point = mx_cell_is_number(with_point);
    const bool may_differ = mark && !is_literal && (!has_point || starts_with_group(mark + 1));
    const mx_cell with_comma = may_differ ? mx_cell_read_amount(text, ',', &currency) : with_point;
    const bool is_pointed = has_point && currency && currency <= MX_LAST_POINT_CURRENCY;
    const bool has_comma = may_differ && mx_cell_is_number(with_comma) && !is_pointed;
    if (!has_point && !has_comma) return 0;

    const bool is_percentage = s.others && strchr(text, '%');
    const mx_cell cell = has_point ? with_point : with_comma;
    const bool is_either = has_point && has_comma;
    if (!f->currency) f->currency = currency;
    return TRAIT(number, true) | digit_traits(f, text, s) | TRAIT(huge, cell.kind == MX_CELL_HUGE_INTEGER) |
           TRAIT(wide, cell.kind == MX_CELL_INTEGER && (cell.integer > (1LL << 53) || cell.integer < -(1LL << 53))) |
           TRAIT(point, mark && !has_comma) | TRAIT(comma, !has_point) |
           TRAIT(either_point, is_either && *mark == '.') | TRAIT(either_comma, is_either && *mark == ',') |
           TRAIT(point_fraction, with_point.kind == MX_CELL_REAL) |
           TRAIT(comma_fraction, with_comma.kind == MX_CELL_REAL) | TRAIT(spaced, cell.spacing == MX_CELL_SPACED) |
           TRAIT(maybe_a_list, cell.spacing == MX_CELL_MAYBE_A_LIST) | TRAIT(percentage, is_percentage) |
           TRAIT(above_one, !is_percentage && fabs(cell.real) > 1) | TRAIT(currency, currency) |
           TRAIT(other_currency, currency && currency != f->currency);
}

/* Whether digits and a point show all their traits without being read. Some count only the first time. */
static bool is_plain(const findings *f, const char *text, spelling s) {
    if (s.others || !s.digits || !(HAS_SEEN(f, above_one) || (text[0] == '0' && text[1] == '.'))) return false;
    return s.points ? HAS_SEEN(f, point) && HAS_SEEN(f, point_fraction) : s.digits <= DBL_DIG;
}

/* Most cells show by their characters alone what they cannot be, which saves trying. */
static uint64_t kind_traits(const survey *self, findings *f, const char *text) {
    const pass *p = &self->pass;
    if (p->scan.csv.length > LONGEST_VALUE) return word_traits(f, text);
    const spelling s = spelling_of(self->classes, text, p->scan.csv.length);
    if (is_plain(f, text, s)) return TRAIT(number, true) | TRAIT(point, s.points) | digit_traits(f, text, s);
    mx_date date;
    if (s.digits && s.others && mx_date_read(text, false, &date)) return date_traits(&date);
    if (s.letters > (s.digits ? LETTERS_IN_AMOUNT : LETTERS_IN_CONSTANT)) return word_traits(f, text);
    if (!s.digits && s.letters) {
        const mx_cell cell = mx_cell_read(text, '.');
        if (cell.kind != MX_CELL_REAL)
            return cell.kind == MX_CELL_INTEGER ? TRAIT(boolean, true) : word_traits(f, text);
    }
    const uint64_t traits = number_traits(f, text, s, p->is_json && !p->scan.csv.is_quoted);
    return traits ? traits : word_traits(f, text);
}

static void note_first(const survey *self, int trait, const char *text) {
    const mxlua_scan *s = &self->pass.scan;
    lua_State *L = s->L;
    lua_rawgeti(L, self->results, s->column + 1);
    lua_createtable(L, 0, 3);
    lua_pushinteger(L, s->line);
    lua_setfield(L, -2, "line");
    mxlua_set_text(L, "text", text);
    lua_setfield(L, -2, trait_names[trait]);
    lua_pop(L, 1);
}

static void end_run(findings *f) {
    for (uint64_t traits = f->last; traits; traits &= traits - 1) f->counts[__builtin_ctzll(traits)] += f->run;
    f->run = 0;
}

static void survey_cell(mxlua_scan *s, const char *text) {
    survey *self = (survey *)s;
    if (s->column >= s->width) mxlua_refuse_column(s, text);
    findings *f = &self->columns[s->column];
    const bool is_quoted = s->csv.is_quoted;
    uint64_t traits =
        is_gap(&self->pass, text) ? TRAIT(gap, true) : kind_traits(self, f, text) | TRAIT(bare, !is_quoted);
    traits |= TRAIT(overquoted, is_quoted && !HAS_SEEN(f, overquoted) && !strpbrk(text, " \t\n\",;|"));
    for (uint64_t news = traits & ~f->seen; news; news &= news - 1) note_first(self, __builtin_ctzll(news), text);
    f->seen |= traits;
    if (traits != f->last) end_run(f);
    f->last = traits;
    f->run++;
}

static void add_counts(lua_State *L, findings *f) {
    end_run(f);
    for (int trait = 0; trait < NUM_TRAITS; trait++) {
        if (f->counts[trait] == 0) continue;
        lua_getfield(L, -1, trait_names[trait]);
        lua_pushinteger(L, f->counts[trait]);
        lua_setfield(L, -2, "count");
        lua_pop(L, 1);
    }
    lua_pushinteger(L, f->num_words);
    lua_setfield(L, -2, "different_words");
}

/* survey_columns{width, gaps, is_json}: the number of rows, and an mx.io.Findings for each column. */
static int l_survey(lua_State *L) {
    survey self = {.pass.scan = {L, .visit_cell = survey_cell}};
    prepare(&self.pass);
    list_classes(self.classes);
    const lua_Integer width = self.pass.scan.width;
    self.columns = mxlua_new_room(L, (size_t)width, sizeof *self.columns);
    lua_newtable(L);
    self.results = lua_gettop(L);
    for (lua_Integer column = 1; column <= width; column++) {
        lua_newtable(L);
        lua_rawseti(L, self.results, column);
    }
    run(&self.pass);
    for (lua_Integer column = 1; column <= width; column++, lua_pop(L, 1)) {
        lua_rawgeti(L, self.results, column);
        add_counts(L, &self.columns[column - 1]);
    }
    lua_pushinteger(L, self.pass.scan.row);
    lua_pushvalue(L, self.results);
    return 2;
}

/* Filling. */

#define COLUMNS "mx.Columns"

typedef enum column_type { UNUSED, INTEGER, NUMBER, BOOLEAN, DATE, TEXT } column_type;

typedef struct column {
    column_type type;
    mx_dtype dtype; /* int32 for the codes of text, where 0 is a gap; float64 with NaN; or int64 if there is no gap. */
    void *values;
    char decimal;
    mx_date_order order;
    int first_year;
    bool is_verbatim; /* Whether only bare cells are gaps. */
    size_t gap_bytes; /* Of the dictionary's reserved texts, which are the gaps. */
    mx_dictionary dictionary;
} column;

typedef struct column_list {
    lua_Integer count;
    column items[];
} column_list;

typedef struct fill {
    pass pass;
    lua_Integer rows;
    column_list *columns;
} fill;

static int free_columns(lua_State *L) {
    column_list *columns = luaL_checkudata(L, 1, COLUMNS);
    for (lua_Integer i = 0; i < columns->count; i++) mx_dictionary_free(&columns->items[i].dictionary);
    return 0;
}

/* An apostrophe keeps a spreadsheet from running a cell that starts like a formula, and is no part of its text. */
static const char *without_guard(const char *text) {
    if (*text != '\'') return text;
    const char first = text[strspn(text, "'")];
    return text + (first && strchr("=+-@\t\n", first));
}

static void fill_text(const fill *self, column *c, const char *text) {
    const mxlua_scan *s = &self->pass.scan;
    if (c->is_verbatim && !s->csv.is_quoted) return;
    const char *own = self->pass.is_json ? text : without_guard(text);
    int32_t code;
    mxlua_check(s->L, mx_dictionary_code(&c->dictionary, own, s->csv.length - (size_t)(own - text), &code));
    const int32_t gaps = (int32_t)c->dictionary.reserved;
    ((int32_t *)c->values)[s->row] = code < gaps ? 0 : code - gaps + 1;
}

#define STRAY "; the option `missing` lists words for a missing value, and `types` can make the column text"

/* A spreadsheet counts days from 1900. Only serial numbers of five digits are taken, as a smaller one may be a year. */
enum { FIRST_SERIAL = 10000, SERIAL_OF_1970 = 25569, DAY = 86400 };

static mx_cell read_date(const mxlua_scan *s, const column *c, const char *text) {
    static const char *const expected[] = {"a date with the day first", "a date with the month first",
                                           "a date with the year first"};
    mx_date date;
    if (!mx_date_read(text, true, &date)) {
        const double serial = mx_cell_read(text, strchr(text, ',') ? ',' : '.').real;
        if (!(serial >= FIRST_SERIAL && serial < 10 * FIRST_SERIAL)) mxlua_refuse_cell(s, text, "a date", STRAY);
        return (mx_cell){.kind = MX_CELL_REAL, .real = round((serial - SERIAL_OF_1970) * DAY)};
    }
    const double seconds = mx_date_seconds(&date, c->order, c->first_year);
    if (isnan(seconds)) mxlua_refuse_cell(s, text, expected[c->order], "; see the option date_order");
    return (mx_cell){.kind = MX_CELL_REAL, .real = seconds};
}

static mx_cell read_number(const fill *self, const column *c, const char *text) {
    const mxlua_scan *s = &self->pass.scan;
    int currency;
    const char decimal = self->pass.is_json && !s->csv.is_quoted ? '.' : c->decimal;
    mx_cell cell = mx_cell_read(text, decimal);
    if (!mx_cell_is_number(cell)) cell = mx_cell_read_amount(text, decimal, &currency);
    if (!mx_cell_is_number(cell)) {
        if (mx_cell_is_number(mx_cell_read_amount(text, decimal == '.' ? ',' : '.', &currency)))
            mxlua_refuse_cell(s, text, decimal == '.' ? "a decimal point" : "a decimal comma",
                              "; see the option decimal");
        mxlua_refuse_cell(s, text, c->type == BOOLEAN ? "true or false" : "a number", STRAY);
    }
    if (c->type == BOOLEAN && cell.real != 0 && cell.real != 1) mxlua_refuse_cell(s, text, "true or false", STRAY);
    if (c->type == INTEGER && cell.kind != MX_CELL_INTEGER && !mx_cell_store(cell, MX_INT64, true, &(int64_t){0}))
        mxlua_refuse_cell(s, text, "a whole number that int64 holds", STRAY);
    if (cell.kind != MX_CELL_INTEGER && isinf(cell.real) && strpbrk(text, "0123456789"))
        mxlua_refuse_cell(s, text, "a number that float64 holds", STRAY);
    return cell;
}

static void fill_cell(mxlua_scan *s, const char *text) {
    const fill *self = (fill *)s;
    if (s->column >= s->width || s->row >= self->rows) return;
    column *c = &self->columns->items[s->column];
    if (c->type == TEXT) fill_text(self, c, text);
    if (c->type == UNUSED || c->type == TEXT || is_gap(&self->pass, text)) return;
    const mx_cell cell = c->type == DATE ? read_date(s, c, text) : read_number(self, c, text);
    if (c->dtype == MX_INT64)
        ((int64_t *)c->values)[s->row] = cell.kind == MX_CELL_INTEGER ? cell.integer : (int64_t)cell.real;
    else
        ((double *)c->values)[s->row] = cell.real;
}

static void fill_row(mxlua_scan *s) { mxlua_check_row(s, ((pass *)s)->required); }

static int option_field(lua_State *L, int plan, const char *key, const char *const *names) {
    lua_getfield(L, plan, key);
    return luaL_checkoption(L, -1, names[0], names);
}

/* Reads the mx.io.ColumnPlan on top of the stack, and gives it its `values`, which are all gaps so far. */
static void open_column(lua_State *L, column *c, lua_Integer rows) {
    static const char *const types[] = {"unused", "integer", "number", "boolean", "date", "text", NULL};
    static const char *const orders[] = {"dmy", "mdy", "ymd", NULL}, *const marks[] = {".", ",", NULL};
    const int plan = lua_gettop(L);
    c->type = (column_type)option_field(L, plan, "type", types);
    c->order = (mx_date_order)option_field(L, plan, "date_order", orders);
    c->decimal = *marks[option_field(L, plan, "decimal", marks)];
    lua_getfield(L, plan, "first_year");
    c->first_year = (int)lua_tointeger(L, -1);
    lua_getfield(L, plan, "is_verbatim");
    c->is_verbatim = lua_toboolean(L, -1);
    const bool is_whole = lua_getfield(L, plan, "is_whole") != LUA_TNIL && lua_toboolean(L, -1);
    c->dtype = c->type == TEXT ? MX_INT32 : is_whole ? MX_INT64 : MX_FLOAT64;

    const int gaps = lua_getfield(L, plan, "gaps") == LUA_TTABLE ? lua_gettop(L) : 0;
    for (lua_Integer i = 1; gaps && lua_rawgeti(L, gaps, i) == LUA_TSTRING; i++, lua_pop(L, 1))
        mxlua_check(L, mx_dictionary_code(&c->dictionary, lua_tostring(L, -1), lua_rawlen(L, -1), &(int32_t){0}));
    c->dictionary.reserved = c->dictionary.count;
    c->gap_bytes = c->dictionary.texts.size;
    if (c->type == UNUSED) return;

    c->values = mx_array_data(mxlua_push_empty(L, &MX_SHAPE(rows), c->dtype, MX_HOST, "read_table"));
    lua_setfield(L, plan, "values");
    if (c->dtype != MX_FLOAT64 && rows > 0) memset(c->values, 0, (size_t)rows * mx_dtype_size(c->dtype));
    for (lua_Integer row = 0; c->dtype == MX_FLOAT64 && row < rows; row++) ((double *)c->values)[row] = NAN;
}

/* fill_columns({width, gaps, is_json, required, rows}, plans): gives each plan its `values`, and one of text a
 * buffer of its `texts`, each followed by a zero byte. */
static int l_fill(lua_State *L) {
    fill self = {.pass.scan = {L, .visit_cell = fill_cell, .visit_row = fill_row}};
    luaL_checktype(L, 2, LUA_TTABLE);
    prepare(&self.pass);
    const lua_Integer width = self.pass.scan.width;
    luaL_argcheck(L, width == luaL_len(L, 2), 2, "expected a plan for each column");
    self.rows = mxlua_integer_field(L, "rows");
    self.columns = mxlua_new_room(L, sizeof *self.columns + (size_t)width * sizeof(column), 1);
    self.columns->count = width;
    luaL_setmetatable(L, COLUMNS);
    lua_toclose(L, -1);
    const int top = lua_gettop(L);
    for (lua_Integer i = 0; i < width; i++, lua_settop(L, top)) {
        lua_rawgeti(L, 2, i + 1);
        open_column(L, &self.columns->items[i], self.rows);
    }
    run(&self.pass);
    for (lua_Integer i = 0; i < width; i++, lua_settop(L, top)) {
        column *c = &self.columns->items[i];
        if (c->type != TEXT) continue;
        lua_rawgeti(L, 2, i + 1);
        mx_buffer *texts = mxlua_new_buffer(L); /* It takes the bytes over, as a string would need a copy. */
        *texts = c->dictionary.texts;
        c->dictionary.texts = (mx_buffer){0};
        texts->size -= c->gap_bytes;
        if (texts->size > 0) memmove(texts->data, texts->data + c->gap_bytes, texts->size);
        lua_setfield(L, -2, "texts");
        mx_dictionary_free(&c->dictionary);
    }
    return 0;
}

/* name_columns{path, text}: finds the `names` of JSON records. */
static int l_name(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    mxlua_scan_json(&(mxlua_scan){.L = L});
    return 0;
}

void mxlua_open_columns(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"name_columns", l_name}, {"survey_columns", l_survey}, {"fill_columns", l_fill}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, COLUMNS,
                          (const luaL_Reg[]){{"__gc", free_columns}, {"__close", free_columns}, {NULL, NULL}});
}
