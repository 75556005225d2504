/* A backtracking matcher, written as a loop over an explicit stack.
 *
 * `advance` consumes one item of the pattern. An item that could have matched in another way, or that changed the
 * captures, leaves a choice on the stack. When an item fails, `backtrack` undoes choices until one has an alternative,
 * and matching goes on from there. All work is counted, and the VM is polled after so much of it. */
#include "vm/embed/matcher.h"

#include <ctype.h>
#include <string.h>

#include "vm/embed/vm.h"

enum { MOST_CHOICES = 199 }; /* Beyond this, stock Lua also calls a pattern too complex. */

typedef struct choice {
    enum { OPENED, CLOSED, OPTIONAL, GREEDY, LAZY } kind;
    int capture;           /* That was closed. */
    const char *at, *rest; /* Where matching went on, in the subject and in the pattern. */
    union {
        const char *least; /* How far a greedy item may give way. */
        const char *class; /* What a lazy item repeats. */
    };
} choice;

typedef struct attempt {
    mxlua_matcher *m;
    const char *at, *item; /* The places in the subject and in the pattern. */
    int num_choices;
    choice choices[MOST_CHOICES];
} attempt;

static void spend(mxlua_matcher *m, ptrdiff_t work) { mxlua_spend(m->L, &m->work, (size_t)work); }

/* Classes of single bytes. */

/* For what follows a '%'. A capital names the complement, and a letter that names no class stands for itself. */
static bool is_in_named_class(uint8_t byte, uint8_t letter) {
    bool is_in;
    switch (letter | ('a' - 'A')) {
    case 'a': is_in = isalpha(byte); break;
    case 'c': is_in = iscntrl(byte); break;
    case 'd': is_in = isdigit(byte); break;
    case 'g': is_in = isgraph(byte); break;
    case 'l': is_in = islower(byte); break;
    case 'p': is_in = ispunct(byte); break;
    case 's': is_in = isspace(byte); break;
    case 'u': is_in = isupper(byte); break;
    case 'w': is_in = isalnum(byte); break;
    case 'x': is_in = isxdigit(byte); break;
    case 'z': is_in = byte == 0; break;
    default: return byte == letter;
    }
    return is_in == (letter >= 'a');
}

/* The set includes its brackets. */
static bool is_in_set(mxlua_matcher *m, uint8_t byte, const char *set, const char *end) {
    spend(m, end - set);
    const bool is_complement = set[1] == '^';
    const uint8_t *member = (const uint8_t *)set + 1 + is_complement, *closing = (const uint8_t *)end - 1;
    bool is_in = false;
    while (member < closing && !is_in) {
        if (*member == '%') {
            is_in = is_in_named_class(byte, member[1]);
            member += 2;
        } else if (member[1] == '-' && member + 2 < closing) {
            is_in = byte >= member[0] && byte <= member[2];
            member += 3;
        } else {
            is_in = byte == *member++;
        }
    }
    return is_in != is_complement;
}

/* A set's first member may be ']'. */
static const char *end_of_set(mxlua_matcher *m, const char *set) {
    const char *first = set + 1 + (set[1] == '^'), *member = first;
    while (member < m->pattern_end && (*member != ']' || member == first)) member += *member == '%' ? 2 : 1;
    if (member >= m->pattern_end) luaL_error(m->L, "malformed pattern (missing ']')");
    spend(m, member - set);
    return member + 1;
}

static const char *end_of_class(mxlua_matcher *m, const char *class) {
    if (*class == '[') return end_of_set(m, class);
    if (*class != '%') return class + 1;
    if (class + 1 == m->pattern_end) luaL_error(m->L, "malformed pattern (ends with '%%')");
    return class + 2;
}

static inline bool class_takes(mxlua_matcher *m, const char *class, const char *end, const char *at) {
    if (at == m->subject_end) return false;
    if (*class == '%') return is_in_named_class((uint8_t)*at, (uint8_t) class[1]);
    return *class == '[' ? is_in_set(m, (uint8_t)*at, class, end) : *class == '.' || *class == *at;
}

/* Items. Each says whether it matched, and if so has moved both places past itself. */

/* Adds the present places to the choice. */
static bool remember(attempt *a, choice made) {
    if (a->num_choices == MOST_CHOICES) luaL_error(a->m->L, "pattern too complex");
    made.at = a->at;
    made.rest = a->item;
    a->choices[a->num_choices++] = made;
    return true;
}

static bool open_capture(attempt *a) {
    mxlua_matcher *m = a->m;
    const bool is_position = a->item[1] == ')';
    if (m->num_captures == MXLUA_MOST_CAPTURES) luaL_error(m->L, "too many captures");
    m->captures[m->num_captures++] =
        (struct mxlua_capture){a->at, is_position ? MXLUA_CAPTURE_POSITION : MXLUA_CAPTURE_OPEN};
    a->item += 1 + is_position;
    return remember(a, (choice){.kind = OPENED});
}

static bool close_capture(attempt *a) {
    mxlua_matcher *m = a->m;
    int index = m->num_captures - 1;
    while (index >= 0 && m->captures[index].size != MXLUA_CAPTURE_OPEN) index--;
    if (index < 0) return luaL_error(m->L, "invalid pattern capture");
    m->captures[index].size = a->at - m->captures[index].start;
    a->item++;
    return remember(a, (choice){.kind = CLOSED, .capture = index});
}

/* %bxy */
static bool take_balanced(attempt *a) {
    mxlua_matcher *m = a->m;
    if (m->pattern_end - a->item < 4) luaL_error(m->L, "malformed pattern (missing arguments to '%%b')");
    const char opening = a->item[2], closing = a->item[3], *start = a->at;
    if (start == m->subject_end || *start != opening) return false;
    ptrdiff_t depth = 1;
    for (a->at++; depth > 0 && a->at < m->subject_end; a->at++) depth += *a->at == closing ? -1 : *a->at == opening;
    spend(m, a->at - start);
    a->item += 4;
    return depth == 0;
}

/* %f[set]. The subject counts as having a zero byte at each end. */
static bool take_frontier(attempt *a) {
    mxlua_matcher *m = a->m;
    const char *set = a->item + 2;
    if (*set != '[') luaL_error(m->L, "missing '[' after '%%f' in pattern");
    a->item = end_of_set(m, set);
    const uint8_t before = a->at == m->subject ? 0 : (uint8_t)a->at[-1];
    return !is_in_set(m, before, set, a->item) && is_in_set(m, (uint8_t)*a->at, set, a->item);
}

/* %1 to %9 */
static bool take_backreference(attempt *a) {
    mxlua_matcher *m = a->m;
    const int number = a->item[1] - '0';
    if (number == 0 || number > m->num_captures || m->captures[number - 1].size == MXLUA_CAPTURE_OPEN)
        return luaL_error(m->L, "invalid capture index %%%d", number);
    const struct mxlua_capture *earlier = &m->captures[number - 1];
    if (earlier->size == MXLUA_CAPTURE_POSITION || earlier->size > m->subject_end - a->at) return false;
    spend(m, earlier->size);
    if (memcmp(earlier->start, a->at, (size_t)earlier->size) != 0) return false;
    a->at += earlier->size;
    a->item += 2;
    return true;
}

/* A class, with any of the suffixes ?, *, + and -. */
static bool take_class(attempt *a) {
    mxlua_matcher *m = a->m;
    const char *class = a->item, *end = end_of_class(m, class), *start = a->at, suffix = *end;
    const bool may_be_absent = suffix == '?' || suffix == '*' || suffix == '-';
    a->item = end + (may_be_absent || suffix == '+');
    if (!class_takes(m, class, end, start)) return may_be_absent;
    if (suffix == '-') return remember(a, (choice){.kind = LAZY, .class = class});
    a->at++;
    if (suffix == '?') return remember(a, (choice){.kind = OPTIONAL});
    if (suffix != '*' && suffix != '+') return true;
    const char *at = *class == '.' ? m->subject_end : a->at;
    for (; class_takes(m, class, end, at); at++) spend(m, 1);
    a->at = at;
    return remember(a, (choice){.kind = GREEDY, .least = start + (suffix == '+')});
}

static bool advance(attempt *a) {
    const char first = a->item[0], second = a->item[1];
    if (first == '(') return open_capture(a);
    if (first == ')') return close_capture(a);
    if (first == '$' && a->item + 1 == a->m->pattern_end) {
        a->item++;
        return a->at == a->m->subject_end;
    }
    if (first == '%' && second == 'b') return take_balanced(a);
    if (first == '%' && second == 'f') return take_frontier(a);
    return first == '%' && second >= '0' && second <= '9' ? take_backreference(a) : take_class(a);
}

static bool resume(attempt *a, const choice *c, const char *at) {
    a->at = at;
    a->item = c->rest;
    return true;
}

/* False once no alternative is left. */
static bool backtrack(attempt *a) {
    for (; a->num_choices > 0; a->num_choices--) {
        choice *c = &a->choices[a->num_choices - 1];
        switch (c->kind) {
        case OPENED: a->m->num_captures--; break;
        case CLOSED: a->m->captures[c->capture].size = MXLUA_CAPTURE_OPEN; break;
        case OPTIONAL: a->num_choices--; return resume(a, c, c->at - 1);
        case GREEDY:
            if (c->at > c->least) return resume(a, c, --c->at);
            break;
        case LAZY:
            if (class_takes(a->m, c->class, c->rest - 1, c->at)) return resume(a, c, ++c->at);
            break;
        }
    }
    return false;
}

/* Never inlined, so that the choices are off the C stack while gsub calls a function, which may call gsub. */
__attribute__((noinline)) const char *mxlua_match(mxlua_matcher *m, const char *start) {
    attempt a; /* Zeroing its choices would take longer than most matches. */
    a.m = m;
    a.at = start;
    a.item = m->pattern;
    a.num_choices = m->num_captures = 0;
    for (;;) {
        spend(m, 1);
        if (a.item == m->pattern_end) return a.at;
        if (!advance(&a) && !backtrack(&a)) return NULL;
    }
}
