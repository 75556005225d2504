/* Attributes. An operator keeps them in a plain struct with no pointers, which a schema describes field by field. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "mx/status.h"

enum { MX_MAX_TUPLE = 16, MX_MAX_TEXT = 256, MX_MAX_ATTRS = 32, MX_MAX_ATTRS_BYTES = 1024 };

/* Python's None, in an integer field or tuple item. */
#define MX_NONE INT64_MIN

typedef struct mx_ints {
    int64_t count;
    int64_t at[MX_MAX_TUPLE];
} mx_ints;

typedef struct mx_reals {
    int64_t count;
    double at[MX_MAX_TUPLE];
} mx_reals;

/* A number that keeps every bit of a large integer. `integer` is `real` truncated when it is not whole. */
typedef struct mx_number {
    double real;
    int64_t integer;
} mx_number;

mx_number mx_number_of_real(double real);
static inline mx_number mx_number_of_integer(int64_t integer) { return (mx_number){(double)integer, integer}; }
static inline bool mx_number_is_whole(mx_number number) { return (double)number.integer == number.real; }

/* Room for any operator's attributes. */
typedef struct mx_attrs {
    _Alignas(8) char bytes[MX_MAX_ATTRS_BYTES];
} mx_attrs;

typedef enum mx_attr_kind {                  /* The field's type, and what None stores if the attribute is optional. */
                            MX_ATTR_IGNORED, /* No field: MXNet's tuning hints, accepted and dropped. */
                            MX_ATTR_BOOL,    /* bool; the preset, or false */
                            MX_ATTR_INT,     /* int64_t; MX_NONE */
                            MX_ATTR_REAL,    /* double; NaN */
                            MX_ATTR_NUMBER,  /* mx_number */
                            MX_ATTR_CHOICE,  /* int or an enum: the position in `choices` */
                            MX_ATTR_DTYPE,   /* mx_dtype; MX_DTYPE_UNKNOWN */
                            MX_ATTR_INTS,    /* mx_ints; no items, and MX_NONE for an item. A bare number is a tuple of
                                                one. */
                            MX_ATTR_REALS,   /* mx_reals; no items */
                            MX_ATTR_TEXT     /* char[MX_MAX_TEXT], padded with zeros */
} mx_attr_kind;

/* A bounded integer is also at most 2^31 - 1, as in MXNet, so that the product of two cannot overflow. */
typedef enum mx_attr_bound { MX_UNBOUNDED, MX_NON_NEGATIVE, MX_POSITIVE } mx_attr_bound;

/* A schema lists these in MXNet's positional order, and ends with {0}. */
typedef struct mx_attr {
    const char *name;
    size_t offset;
    mx_attr_kind kind;
    const char *preset; /* The default, as text. NULL makes the attribute required. */
    const char *doc;
    const char *const *choices;
    mx_attr_bound bound;
    bool optional; /* Takes None. Implied by a preset of "None". */
    /* It names axes of the operands, and nothing else ties the operator to positions of axes. vmap can then put an
     * axis in front of them all: see batching.h. */
    bool is_axis;
    bool extension; /* Ours, not MXNet's: graph files spell it __name__, which MXNet lets pass. */
} mx_attr;

#define MX_FIELD(type, field, field_kind) .name = #field, .offset = offsetof(type, field), .kind = MX_ATTR_##field_kind
#define MX_IGNORED(field) \
    .name = #field, .kind = MX_ATTR_IGNORED, .preset = "None", .doc = "Accepted, and has no effect."
#define MX_CHOICES(...) \
    .choices = (const char *const[]) { __VA_ARGS__, NULL }

/* A value on its way into a field, from a host that has real numbers and lists. Booleans are 0 and 1. */
typedef struct mx_attr_value {
    bool is_list;
    int count; /* Of items: 1 unless it is a list. */
    struct {
        bool is_none;
        mx_number number;
    } items[MX_MAX_TUPLE];
} mx_attr_value;

mx_status mx_attr_set(const mx_attr *attr, void *attrs, const mx_attr_value *value);

/* Takes every spelling that MXNet's files use: "True", "2e-05", "(3L, 3L)", "[1,2]", "None", "relu". */
mx_status mx_attr_set_text(const mx_attr *attr, void *attrs, const char *text);

typedef struct mx_attr_text {
    char text[MX_MAX_TUPLE * 28];
} mx_attr_text;

/* Spelt so that MXNet and mx_attr_set_text read the same value back. */
mx_attr_text mx_attr_format(const mx_attr *attr, const void *attrs);

/* "an integer", "a tuple of numbers" and so on. */
const char *mx_attr_kind_name(mx_attr_kind kind);
