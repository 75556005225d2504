/* The functions of Lua's string library that could run for any length of time, in versions that poll the VM. Their
 * results and errors are those of the stock ones. */
#include <string.h>

#include "vm/embed/matcher.h"
#include "vm/embed/vm.h"

enum { SUBJECT = 1, PATTERN };

static void read_arguments(lua_State *L, mxlua_matcher *m) {
    size_t size;
    m->L = L;
    m->work = 0;
    m->subject = luaL_checklstring(L, SUBJECT, &size);
    m->subject_end = m->subject + size;
    m->pattern = luaL_checklstring(L, PATTERN, &size);
    m->pattern_end = m->pattern + size;
}

/* Where an optional argument says to start, or NULL if that is past the end. */
static const char *read_start(const mxlua_matcher *m, int index) {
    const lua_Integer size = m->subject_end - m->subject, place = luaL_optinteger(m->L, index, 1);
    if (place > 0) return place - 1 <= size ? m->subject + (place - 1) : NULL;
    return place == 0 || place < -size ? m->subject : m->subject_end + place;
}

static bool take_anchor(mxlua_matcher *m) {
    const bool is_anchored = *m->pattern == '^';
    m->pattern += is_anchored;
    return is_anchored;
}

typedef struct span {
    const char *start, *end;
} span;

/* The first match that starts at `from` or later, and does not end at `previous_end`. Its end is NULL if there is none.
 */
static span search(mxlua_matcher *m, const char *from, bool is_anchored, const char *previous_end) {
    for (;; from++) {
        const char *end = mxlua_match(m, from);
        if (end && end != previous_end) return (span){from, end};
        if (is_anchored || from == m->subject_end) return (span){0};
    }
}

/* Captures. In a pattern that has none, the whole match is the first. */

static struct mxlua_capture capture_at(const mxlua_matcher *m, int index, span whole) {
    if (index == 0 && m->num_captures == 0) return (struct mxlua_capture){whole.start, whole.end - whole.start};
    if (index >= m->num_captures) luaL_error(m->L, "invalid capture index %%%d", index + 1);
    if (m->captures[index].size == MXLUA_CAPTURE_OPEN) luaL_error(m->L, "unfinished capture");
    return m->captures[index];
}

static void push_capture(mxlua_matcher *m, struct mxlua_capture capture) {
    if (capture.size == MXLUA_CAPTURE_POSITION) {
        lua_pushinteger(m->L, capture.start - m->subject + 1);
    } else {
        mxlua_spend(m->L, &m->work, (size_t)capture.size);
        lua_pushlstring(m->L, capture.start, (size_t)capture.size);
    }
}

static int push_captures(mxlua_matcher *m, span whole) {
    const int count = m->num_captures ? m->num_captures : 1;
    luaL_checkstack(m->L, count, "too many captures");
    for (int i = 0; i < count; i++) push_capture(m, capture_at(m, i, whole));
    return count;
}

/* Searching. */

static int push_failure(lua_State *L) {
    luaL_pushfail(L);
    return 1;
}

static bool is_plain(const mxlua_matcher *m) {
    const char *at = m->pattern;
    while (at < m->pattern_end && !*(at += strcspn(at, "$%(*+-.?[^"))) at++;
    return at >= m->pattern_end;
}

/* memmem takes linear time. */
static span search_plain(mxlua_matcher *m, const char *from) {
    const size_t size = (size_t)(m->pattern_end - m->pattern);
    const char *start = memmem(from, (size_t)(m->subject_end - from), m->pattern, size);
    m->num_captures = 0;
    return (span){start, start ? start + size : NULL};
}

static int l_find(lua_State *L) {
    enum { START = 3, PLAIN };
    mxlua_matcher m;
    read_arguments(L, &m);
    const char *from = read_start(&m, START);
    if (!from) return push_failure(L);
    const span found =
        lua_toboolean(L, PLAIN) || is_plain(&m) ? search_plain(&m, from) : search(&m, from, take_anchor(&m), NULL);
    if (!found.end) return push_failure(L);
    lua_pushinteger(L, found.start - m.subject + 1);
    lua_pushinteger(L, found.end - m.subject);
    return 2 + (m.num_captures ? push_captures(&m, found) : 0);
}

static int l_match(lua_State *L) {
    mxlua_matcher m;
    read_arguments(L, &m);
    const char *from = read_start(&m, 3);
    const span found = from ? search(&m, from, take_anchor(&m), NULL) : (span){0};
    return found.end ? push_captures(&m, found) : push_failure(L);
}

/* The third upvalue of gmatch's iterator. The first two keep its strings alive. */
typedef struct iteration {
    mxlua_matcher m;
    const char *from, *previous_end;
} iteration;

static int next_match(lua_State *L) {
    iteration *it = lua_touserdata(L, lua_upvalueindex(3));
    it->m.L = L;
    const span found = it->from ? search(&it->m, it->from, false, it->previous_end) : (span){0};
    if (!found.end) return 0;
    it->from = it->previous_end = found.end;
    return push_captures(&it->m, found);
}

static int l_gmatch(lua_State *L) {
    iteration it = {0};
    read_arguments(L, &it.m);
    it.from = read_start(&it.m, 3);
    lua_settop(L, PATTERN);
    *(iteration *)lua_newuserdatauv(L, sizeof it, 0) = it;
    lua_pushcclosure(L, next_match, 3);
    return 1;
}

/* Replacing. */

enum { REPLACEMENT = 3, MOST_REPLACEMENTS };

static void add_span(mxlua_matcher *m, luaL_Buffer *result, const char *start, const char *end) {
    mxlua_spend(m->L, &m->work, 1 + (size_t)(end - start));
    luaL_addlstring(result, start, (size_t)(end - start));
}

/* For what follows a '%' in a replacement. */
static void add_escape(mxlua_matcher *m, luaL_Buffer *result, const char *letter, span whole) {
    if (*letter == '%') {
        luaL_addchar(result, '%');
    } else if (*letter == '0') {
        add_span(m, result, whole.start, whole.end);
    } else if (*letter >= '1' && *letter <= '9') {
        const struct mxlua_capture capture = capture_at(m, *letter - '1', whole);
        if (capture.size == MXLUA_CAPTURE_POSITION) {
            push_capture(m, capture);
            luaL_addvalue(result);
        } else {
            add_span(m, result, capture.start, capture.start + capture.size);
        }
    } else {
        luaL_error(m->L, "invalid use of '%%' in replacement string");
    }
}

static void add_template(mxlua_matcher *m, luaL_Buffer *result, span whole) {
    size_t size;
    const char *at = lua_tolstring(m->L, REPLACEMENT, &size), *end = at + size;
    for (const char *escape; (escape = memchr(at, '%', (size_t)(end - at))); at = escape + 2) {
        add_span(m, result, at, escape);
        add_escape(m, result, escape + 1, whole);
    }
    add_span(m, result, at, end);
}

/* Adds what the table or function gives for a match. */
static void add_looked_up(mxlua_matcher *m, luaL_Buffer *result, span whole) {
    lua_State *L = m->L;
    if (lua_istable(L, REPLACEMENT)) {
        push_capture(m, capture_at(m, 0, whole));
        lua_gettable(L, REPLACEMENT);
    } else {
        lua_pushvalue(L, REPLACEMENT);
        lua_call(L, push_captures(m, whole), 1);
    }
    if (lua_isstring(L, -1)) {
        mxlua_spend(L, &m->work, lua_rawlen(L, -1));
        luaL_addvalue(result);
        return;
    }
    if (lua_toboolean(L, -1)) luaL_error(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
    lua_pop(L, 1);
    add_span(m, result, whole.start, whole.end);
}

static int l_gsub(lua_State *L) {
    mxlua_matcher m;
    read_arguments(L, &m);
    const lua_Integer most = luaL_optinteger(L, MOST_REPLACEMENTS, LUA_MAXINTEGER);
    const bool is_template = lua_isstring(L, REPLACEMENT), is_anchored = take_anchor(&m);
    luaL_argexpected(L, is_template || lua_istable(L, REPLACEMENT) || lua_isfunction(L, REPLACEMENT), REPLACEMENT,
                     "string/function/table");
    luaL_Buffer result;
    luaL_buffinit(L, &result);
    const char *copied = m.subject;
    lua_Integer count = 0;
    for (; count < most && !(is_anchored && count); count++) {
        const span found = search(&m, copied, is_anchored, count ? copied : NULL);
        if (!found.end) break;
        add_span(&m, &result, copied, found.start);
        (is_template ? add_template : add_looked_up)(&m, &result, found);
        copied = found.end;
    }
    if (count) {
        add_span(&m, &result, copied, m.subject_end);
        luaL_pushresult(&result);
    } else {
        lua_pushvalue(L, SUBJECT);
    }
    lua_pushinteger(L, count);
    return 2;
}

/* Writes the text and the separator once, and then copies what it has written, in runs that double up to a bound. */
static int l_rep(lua_State *L) {
    enum { LONG_RUN = 1 << 16 };
    size_t size, gap, work = 0;
    const char *text = luaL_checklstring(L, 1, &size);
    const lua_Integer count = luaL_checkinteger(L, 2);
    const char *separator = luaL_optlstring(L, 3, "", &gap);
    if (count > 0 && size + gap > INT_MAX / (size_t)count) return luaL_error(L, "resulting string too large");
    const size_t total = count > 0 ? (size_t)count * (size + gap) - gap : 0;
    luaL_Buffer result;
    char *out = luaL_buffinitsize(L, &result, total);
    if (count > 0) memcpy(out, text, size);
    if (count > 1) memcpy(out + size, separator, gap);
    for (size_t filled = size + gap, run = filled; filled < total; run = run < LONG_RUN ? filled : run) {
        memcpy(out + filled, out, run < total - filled ? run : total - filled);
        filled += run;
        mxlua_spend(L, &work, run);
    }
    luaL_pushresultsize(&result, total);
    return 1;
}

void mxlua_guard_strings(lua_State *L) {
    static const luaL_Reg functions[] = {{"find", l_find}, {"match", l_match}, {"gmatch", l_gmatch},
                                         {"gsub", l_gsub}, {"rep", l_rep},     {NULL, NULL}};
    lua_getglobal(L, "string");
    luaL_setfuncs(L, functions, 0);
    lua_pop(L, 1);
}
