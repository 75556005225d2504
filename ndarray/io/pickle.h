/* Python's pickles as inert data. A pickle is a program for a stack machine, which may import any function and call it.
 * Here a name stays a name, and a call is only recorded, so reading one runs nothing. */
#pragma once

#include "ndarray/io/reader.h"

typedef enum mx_py_kind {
    MX_PY_NONE,
    MX_PY_BOOL,       /* `integer` */
    MX_PY_INTEGER,    /* `integer` */
    MX_PY_FLOAT,      /* `number` */
    MX_PY_TEXT,       /* `text` */
    MX_PY_LIST,       /* `items`. Tuples and sets too. */
    MX_PY_DICT,       /* `items`: keys and values in turn. An OrderedDict too. */
    MX_PY_GLOBAL,     /* `text`: "module.name" */
    MX_PY_CALL,       /* `items`: a global, and the list of its arguments */
    MX_PY_PERSISTENT, /* `items`: the id of something that is stored outside the pickle */
    MX_PY_OPAQUE,     /* Bytes, text with a zero byte, or an integer beyond 64 bits. */
} mx_py_kind;

/* Values may share items, and may hold themselves. */
typedef struct mx_py_value {
    mx_py_kind kind;
    union {
        int64_t integer;
        double number;
    };
    struct mx_py_value **items;
    size_t count, capacity;
    struct mx_py_value *previous; /* Made before this one. */
    char text[];                  /* Empty for the kinds that have none. */
} mx_py_value;

/* Owns values. Zeroed, it is empty. Its owner frees it, also after a failure. */
typedef struct mx_py_heap {
    mx_py_value *latest;
} mx_py_heap;

void mx_py_heap_free(mx_py_heap *heap);

/* Reads one pickle, of protocol 2 to 5. The state that it gives an object, and any items, are dropped. */
mx_status mx_pickle_read(mx_reader *reader, mx_py_heap *heap, const mx_py_value **out);
