/* JSON as a tree of values. A document owns the tree, and takes all its memory from mx_alloc. It is either parsed from
 * text or built value by value. */
#pragma once

#include "ndarray/io/reader.h"

enum { MX_JSON_MOST_DEPTH = 256 };

typedef enum mx_json_kind {
    MX_JSON_NULL,
    MX_JSON_BOOLEAN,
    MX_JSON_INTEGER,
    MX_JSON_FLOAT,
    MX_JSON_STRING,
    MX_JSON_LIST,
    MX_JSON_OBJECT,
} mx_json_kind;

typedef struct mx_json {
    mx_json_kind kind;
    uint32_t size;   /* The bytes of a string, or the items of a list or object. */
    const char *key; /* If it is a member of an object. */
    union {
        int64_t integer; /* Or a boolean. */
        double number;
        const char *text;            /* A zero byte follows it. */
        const struct mx_json *items; /* In order. */
    };
} mx_json;

/* Reading. Each takes NULL or a value of another kind, and then gives NULL, 0 or nothing. */

static inline bool mx_json_is(const mx_json *value, mx_json_kind kind) { return value && value->kind == kind; }
static inline int64_t mx_json_integer(const mx_json *v) { return mx_json_is(v, MX_JSON_INTEGER) ? v->integer : 0; }
static inline const char *mx_json_text(const mx_json *v) { return mx_json_is(v, MX_JSON_STRING) ? v->text : NULL; }
static inline size_t mx_json_length(const mx_json *list) { return mx_json_is(list, MX_JSON_LIST) ? list->size : 0; }
static inline size_t mx_json_count_members(const mx_json *v) { return mx_json_is(v, MX_JSON_OBJECT) ? v->size : 0; }

static inline const mx_json *mx_json_at(const mx_json *list, size_t index) {
    return index < mx_json_length(list) ? &list->items[index] : NULL;
}

const mx_json *mx_json_get(const mx_json *object, const char *key); /* In constant time. */

/* Zeroed, it is empty. Its owner frees it, also after a failure. */
typedef struct mx_json_document {
    mx_status status;     /* The first failure in building it. From then on, building does nothing. */
    bool has_unique_keys; /* A repeated key is then a failure. Otherwise its last value takes the place of its first. */
    mx_json *stack;       /* Each container that is still open, followed by its items so far. */
    size_t stack_size, stack_capacity;
    size_t first_item;           /* In the stack, of the innermost open container. */
    struct mx_json_block *block; /* The newest of those that hold texts and the items of closed containers. */
} mx_json_document;

/* Once the outermost value is whole. */
static inline const mx_json *mx_json_root(const mx_json_document *document) { return document->stack; }

void mx_json_free(mx_json_document *document);

/* Building. A value goes into the innermost open container, and has a key only if that is an object. Keys and strings
 * are copied. A container that is added whole is borrowed from its document. */
void mx_json_add(mx_json_document *document, const char *key, mx_json value);
void mx_json_add_text(mx_json_document *document, const char *key, const char *text);
void mx_json_add_integer(mx_json_document *document, const char *key, int64_t integer);
void mx_json_open(mx_json_document *document, const char *key, mx_json_kind kind);
void mx_json_close(mx_json_document *document);
void mx_json_close_or_omit(mx_json_document *document); /* Leaves the container out if it is empty. */

/* Parsing, in json_parse.c. It is RFC 8259 with any value as the root, after an optional byte-order mark. Unpaired
 * surrogates, numbers too large for a double and \u0000 in a key are refused. */

enum {
    MX_JSON_UNIQUE_KEYS = 1,
    MX_JSON_ZERO_BYTES = 2,     /* A string that is not a key may hold \u0000. */
    MX_JSON_PYTHON_NUMBERS = 4, /* NaN and Infinity are numbers, and an integer beyond 64 bits is the nearest float. */
};

/* Fills an empty document. A zero byte follows the text. */
mx_status mx_json_parse(const char *text, size_t size, int flags, mx_json_document *document);

/* The same, from a file's next `size` bytes. */
mx_status mx_json_read(mx_reader *reader, size_t size, int flags, mx_json_document *document);

/* Writing, in json_format.c. */

/* Appends a tree that has no floats. With an `indent`, each item has a line. MX_ERR_ARGUMENT means that a key or a
 * string is not UTF-8. */
mx_status mx_json_format(const mx_json *value, int indent, mx_buffer *out);

static inline size_t mx_json_quoted_room(size_t size) { return size * strlen("\\u0000") + strlen("\"\""); }

/* Writes a string with its quotes and escapes. Gives the size of that, or 0 unless the text is UTF-8. */
size_t mx_json_quote(const char *text, size_t size, char *out);
