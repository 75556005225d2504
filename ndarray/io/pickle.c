#include "ndarray/io/pickle.h"

#include <inttypes.h>

#include "ndarray/base/watch.h"

enum { MOST_PICKLE_BYTES = 16 << 20, LATEST_PROTOCOL = 5, MOST_NAME_BYTES = 255 };

/* Named as in Python's pickletools. */
// clang-format off
enum {
    MARK = '(', EMPTY_TUPLE = ')', STOP = '.', BINBYTES = 'B', SHORT_BINBYTES = 'C', BINFLOAT = 'G', BININT = 'J',
    BININT1 = 'K', BININT2 = 'M', NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T', SHORT_BINSTRING = 'U',
    BINUNICODE = 'X', EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b', GLOBAL = 'c', APPENDS = 'e', BINGET = 'h',
    LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't', SETITEMS = 'u', EMPTY_DICT = '}',
    PROTO = 0x80, NEWOBJ = 0x81, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88, NEWFALSE = 0x89,
    LONG1 = 0x8a, SHORT_BINUNICODE = 0x8c, EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91, STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94, FRAME = 0x95, BYTEARRAY8 = 0x96,
};
// clang-format on

typedef struct machine {
    mx_reader *reader;
    mx_py_heap *heap;
    uint64_t start;     /* The pickle's place in the file. */
    mx_py_value *stack; /* A list, in which NULL is a mark. */
    mx_py_value *memo;  /* A list, in which NULL is an unused slot. */
} machine;

void mx_py_heap_free(mx_py_heap *heap) {
    while (heap->latest) {
        mx_py_value *value = heap->latest;
        heap->latest = value->previous;
        mx_free((void *)value->items);
        mx_free(value);
    }
}

static mx_status damaged(const char *fault) { return mx_fail(MX_ERR_FORMAT, "its pickle is damaged: %s", fault); }

static mx_status make(machine *m, mx_py_kind kind, size_t text_bytes, mx_py_value **out) {
    mx_py_value *value = mx_alloc_zeroed(1, sizeof *value + text_bytes + 1);
    if (!value) return MX_ERR_MEMORY;
    value->kind = kind;
    value->previous = m->heap->latest;
    *out = m->heap->latest = value;
    return MX_OK;
}

static mx_status append(mx_py_value *list, mx_py_value *item) {
    if (!mx_reserve((void *)&list->items, &list->capacity, list->count + 1, sizeof(void *))) return MX_ERR_MEMORY;
    list->items[list->count++] = item;
    return MX_OK;
}

static mx_status push_new(machine *m, mx_py_kind kind, int64_t integer) {
    mx_py_value *value;
    MX_TRY(make(m, kind, 0, &value));
    value->integer = integer;
    return append(m->stack, value);
}

/* Gives the `count` values on top of the stack, which stay there. */
static mx_status peek(const machine *m, size_t count, mx_py_value ***out) {
    for (size_t i = 1; i <= count; i++)
        if (i > m->stack->count || !m->stack->items[m->stack->count - i]) return damaged("an operand is missing");
    *out = m->stack->items + m->stack->count - count;
    return MX_OK;
}

/* Removes the latest mark, and gives the number of values above it. */
static mx_status take_mark(machine *m, size_t *count) {
    mx_py_value **items = m->stack->items;
    size_t above = m->stack->count;
    while (above > 0 && items[above - 1]) above--;
    if (above == 0) return damaged("a mark is missing");
    *count = m->stack->count-- - above;
    memmove((void *)(items + above - 1), (void *)(items + above), *count * sizeof(void *));
    return MX_OK;
}

static mx_status read_unsigned(machine *m, size_t bytes, uint64_t *out) {
    *out = 0;
    return mx_reader_read(m->reader, out, bytes);
}

static mx_status push_integer(machine *m, size_t bytes, bool is_signed) {
    if (bytes > sizeof(int64_t)) {
        MX_TRY(mx_reader_skip(m->reader, bytes));
        return push_new(m, MX_PY_OPAQUE, 0);
    }
    uint64_t bits;
    MX_TRY(read_unsigned(m, bytes, &bits));
    const uint64_t sign = is_signed && bytes ? UINT64_C(1) << (8 * bytes - 1) : 0;
    return push_new(m, MX_PY_INTEGER, (int64_t)((bits ^ sign) - sign));
}

/* The contents follow their length, which takes `length_bytes`. */
static mx_status push_string(machine *m, size_t length_bytes, mx_py_kind kind) {
    uint64_t length;
    MX_TRY(read_unsigned(m, length_bytes, &length));
    MX_TRY(mx_reader_expect(m->reader, length, 1));
    mx_py_value *value;
    MX_TRY(make(m, kind, length, &value));
    MX_TRY(mx_reader_read(m->reader, value->text, length));
    if (kind == MX_PY_OPAQUE || strlen(value->text) < length) {
        value->kind = MX_PY_OPAQUE;
        value->text[0] = '\0';
    }
    return append(m->stack, value);
}

static mx_status push_global(machine *m, const char *module, const char *name) {
    const size_t module_bytes = strnlen(module, MOST_NAME_BYTES + 1), name_bytes = strnlen(name, MOST_NAME_BYTES + 1);
    if (module_bytes > MOST_NAME_BYTES || name_bytes > MOST_NAME_BYTES) return damaged("a name is too long");
    mx_py_value *value;
    MX_TRY(make(m, MX_PY_GLOBAL, module_bytes + 1 + name_bytes, &value));
    snprintf(value->text, module_bytes + name_bytes + 2, "%s.%s", module, name);
    return append(m->stack, value);
}

static mx_status read_global(machine *m) {
    char lines[2][MOST_NAME_BYTES + 1];
    for (int line = 0, at = 0; line < 2; at++) {
        if (at > MOST_NAME_BYTES) return damaged("a name is too long");
        MX_TRY(mx_reader_read(m->reader, &lines[line][at], 1));
        if (lines[line][at] != '\n') continue;
        lines[line++][at] = '\0';
        at = -1;
    }
    return push_global(m, lines[0], lines[1]);
}

static mx_status take_global(machine *m) {
    mx_py_value **names;
    MX_TRY(peek(m, 2, &names));
    m->stack->count -= 2;
    return push_global(m, names[0]->text, names[1]->text);
}

/* Replaces the top `count` values with one that has them as its items. */
static mx_status collect(machine *m, mx_py_kind kind, size_t count) {
    mx_py_value *holder, **items = NULL;
    if (count) MX_TRY(peek(m, count, &items));
    MX_TRY(make(m, kind, 0, &holder));
    for (size_t i = 0; i < count; i++) MX_TRY(append(holder, items[i]));
    m->stack->count -= count;
    return append(m->stack, holder);
}

/* Moves the top `count` values into the list or dict below them. */
static mx_status add_items(machine *m, mx_py_kind kind, size_t count) {
    mx_py_value **values;
    MX_TRY(peek(m, count + 1, &values));
    m->stack->count -= count;
    if (values[0]->kind == MX_PY_CALL) return MX_OK;
    if (values[0]->kind != kind || (kind == MX_PY_DICT && count % 2)) return damaged("items do not fit their holder");
    for (size_t i = 1; i <= count; i++) MX_TRY(append(values[0], values[i]));
    return MX_OK;
}

/* An OrderedDict or a defaultdict becomes a dict, whose items are added later. Python 2 passes those of an OrderedDict
 * as a list of pairs, which is used up so that a short pickle cannot copy a long list many times. */
static mx_status record_call(machine *m) {
    mx_py_value **operands, *dict;
    MX_TRY(peek(m, 2, &operands));
    const mx_py_value *callee = operands[0], *arguments = operands[1];
    if (callee->kind != MX_PY_GLOBAL || arguments->kind != MX_PY_LIST) return damaged("a call has no function");
    const bool is_ordered = strcmp(callee->text, "collections.OrderedDict") == 0;
    if (!is_ordered && strcmp(callee->text, "collections.defaultdict") != 0) return collect(m, MX_PY_CALL, 2);
    m->stack->count -= 2;
    MX_TRY(make(m, MX_PY_DICT, 0, &dict));
    if (is_ordered && arguments->count) {
        mx_py_value *pairs = arguments->items[0];
        if (pairs->kind != MX_PY_LIST) return damaged("expected a list of keys and values");
        for (size_t i = 0; i < pairs->count; i++) {
            if (pairs->items[i]->count != 2) return damaged("expected a key and a value");
            MX_TRY(append(dict, pairs->items[i]->items[0]));
            MX_TRY(append(dict, pairs->items[i]->items[1]));
        }
        pairs->count = 0;
    }
    return append(m->stack, dict);
}

static mx_status drop_state(machine *m) {
    mx_py_value **operands;
    MX_TRY(peek(m, 2, &operands));
    m->stack->count--;
    return MX_OK;
}

/* Slots are numbered in order of use, so a number past the bytes so far is false. */
static mx_status remember(machine *m, uint64_t slot) {
    mx_py_value **top;
    MX_TRY(peek(m, 1, &top));
    if (slot > m->reader->position - m->start) return damaged("it skips slots of its memo");
    while (m->memo->count <= slot) MX_TRY(append(m->memo, NULL));
    m->memo->items[slot] = *top;
    return MX_OK;
}

static mx_status recall(machine *m, uint64_t slot) {
    if (slot >= m->memo->count || !m->memo->items[slot]) return damaged("it reads an empty slot of its memo");
    return append(m->stack, m->memo->items[slot]);
}

static mx_status execute(machine *m, uint8_t opcode) {
    uint64_t operand;
    size_t count;
    switch (opcode) {
    case PROTO:
        MX_TRY(read_unsigned(m, 1, &operand));
        if (operand <= LATEST_PROTOCOL) return MX_OK;
        return mx_fail(MX_ERR_FORMAT, "expected a pickle of protocol 2 to %d, got %" PRIu64, LATEST_PROTOCOL, operand);
    case FRAME: return read_unsigned(m, 8, &operand);
    case MARK: return append(m->stack, NULL);

    case NONE: return push_new(m, MX_PY_NONE, 0);
    case NEWFALSE:
    case NEWTRUE: return push_new(m, MX_PY_BOOL, opcode == NEWTRUE);
    case BININT1: return push_integer(m, 1, false);
    case BININT2: return push_integer(m, 2, false);
    case BININT: return push_integer(m, 4, true);
    case LONG1: MX_TRY(read_unsigned(m, 1, &operand)); return push_integer(m, operand, true);
    case BINFLOAT: /* Its bits, which are big-endian. */
        MX_TRY(read_unsigned(m, 8, &operand));
        return push_new(m, MX_PY_FLOAT, (int64_t)__builtin_bswap64(operand));
    case SHORT_BINUNICODE:
    case SHORT_BINSTRING: return push_string(m, 1, MX_PY_TEXT);
    case BINUNICODE:
    case BINSTRING: return push_string(m, 4, MX_PY_TEXT);
    case SHORT_BINBYTES: return push_string(m, 1, MX_PY_OPAQUE);
    case BINBYTES: return push_string(m, 4, MX_PY_OPAQUE);
    case BYTEARRAY8: return push_string(m, 8, MX_PY_OPAQUE);

    case EMPTY_DICT: return collect(m, MX_PY_DICT, 0);
    case EMPTY_LIST:
    case EMPTY_SET:
    case EMPTY_TUPLE: return collect(m, MX_PY_LIST, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return collect(m, MX_PY_LIST, (size_t)(opcode - TUPLE1) + 1);
    case TUPLE:
    case FROZENSET: MX_TRY(take_mark(m, &count)); return collect(m, MX_PY_LIST, count);
    case APPEND: return add_items(m, MX_PY_LIST, 1);
    case APPENDS:
    case ADDITEMS: MX_TRY(take_mark(m, &count)); return add_items(m, MX_PY_LIST, count);
    case SETITEM: return add_items(m, MX_PY_DICT, 2);
    case SETITEMS: MX_TRY(take_mark(m, &count)); return add_items(m, MX_PY_DICT, count);

    case GLOBAL: return read_global(m);
    case STACK_GLOBAL: return take_global(m);
    case REDUCE:
    case NEWOBJ: return record_call(m);
    case BUILD: return drop_state(m);
    case BINPERSID: return collect(m, MX_PY_PERSISTENT, 1);

    case MEMOIZE: return remember(m, m->memo->count);
    case BINPUT:
    case LONG_BINPUT: MX_TRY(read_unsigned(m, opcode == BINPUT ? 1 : 4, &operand)); return remember(m, operand);
    case BINGET:
    case LONG_BINGET: MX_TRY(read_unsigned(m, opcode == BINGET ? 1 : 4, &operand)); return recall(m, operand);
    default: return mx_fail(MX_ERR_FORMAT, "its pickle has the opcode 0x%02x, which tensors do not need", opcode);
    }
}

mx_status mx_pickle_read(mx_reader *reader, mx_py_heap *heap, const mx_py_value **out) {
    machine m = {.reader = reader, .heap = heap, .start = reader->position};
    MX_TRY(make(&m, MX_PY_OPAQUE, 0, &m.stack));
    MX_TRY(make(&m, MX_PY_OPAQUE, 0, &m.memo));
    for (;;) {
        uint8_t opcode;
        if (reader->position - m.start >= MOST_PICKLE_BYTES)
            return mx_fail(MX_ERR_FORMAT, "all but its tensors' elements takes at most %d MiB",
                           MOST_PICKLE_BYTES >> 20);
        MX_TRY(mx_check_interrupt());
        MX_TRY(mx_reader_read(reader, &opcode, 1));
        if (opcode == STOP) break;
        MX_TRY(execute(&m, opcode));
    }
    mx_py_value **top;
    MX_TRY(peek(&m, 1, &top));
    *out = *top;
    return MX_OK;
}
