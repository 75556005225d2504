/* A definition: what a node is, apart from its edges. It never changes, so symbols and graphs share it. */
#pragma once

#include <stdatomic.h>

#include "ops/core/registry.h"

enum { MX_MAX_TAGS = 256 };

/* An attribute that is not the operator's: __shape__, __ctx_group__, or a user's own. */
typedef struct mx_tag {
    const char *key, *value;
} mx_tag;

/* In __shape__ an unknown dimension is -1, whatever the file said. */
#define MX_SHAPE_TAG "__shape__"
#define MX_DTYPE_TAG "__dtype__"
#define MX_GROUP_TAG "__ctx_group__"
#define MX_MIRROR_TAG "__force_mirroring__"
#define MX_PREDICT_TAG "__predict_mode__" /* The node runs as in inference, even when its graph is trained. */
/* On a broadcasting node that stands for `a + b` or its like, whose operands MXNet took to have one shape. */
#define MX_ARITHMETIC_TAG "__arithmetic__"

typedef struct mx_def {
    const mx_op *op; /* NULL for a variable. */
    const void *attrs;
    const char *name;
    mx_mask given; /* Attributes that were spelt out, and so are listed and saved even at their defaults. */
    int num_tags;
    const mx_tag *tags;
    atomic_int references;
} mx_def;

/* Copies all that `draft` points to. No attrs means the defaults, and no name the operator's. Of tags with one key, the
 * last counts. */
mx_status mx_def_create(const mx_def *draft, mx_def **out);

/* Like `def`, with these tags added or replaced, and under `name` unless that is NULL. */
mx_status mx_def_amend(const mx_def *def, const char *name, const mx_tag *tags, int num_tags, mx_def **out);

mx_def *mx_def_retain(mx_def *def);
void mx_def_release(mx_def *def); /* Accepts NULL. */

/* NULL if there is none. */
const char *mx_def_tag(const mx_def *def, const char *key);
bool mx_def_tag_is_true(const mx_def *def, const char *key);

/* A variable's hints. They are unknown if it has none. */
mx_status mx_def_shape_hint(const mx_def *def, mx_shape *shape);
mx_status mx_def_dtype_hint(const mx_def *def, mx_dtype *dtype);

/* A flag that MXNet lacks. Whatever its default, it is off in a file that does not mention it, as MXNet's do not. */
static inline bool mx_attr_is_extension_flag(const mx_attr *attr) {
    return attr->extension && attr->kind == MX_ATTR_BOOL;
}

/* Whether this attribute of the operator belongs in a listing or a file, and if so its text. */
bool mx_def_attr_text(const mx_def *def, const mx_attr *attr, mx_attr_text *text);

/* The `shape` attribute of an operator that has no inputs, in which inference may fill in a -1; or NULL. */
mx_ints *mx_source_shape(const mx_op *op, void *attrs);

/* The key under which a tag is kept: "__lr_mult__" for "lr_mult" and its four kin, and otherwise `key` itself. */
const char *mx_tag_key(const char *key);

/* True of "__key__", which MXNet lets pass on any node. */
bool mx_is_hidden_key(const char *key);

/* "first_second", which the caller frees, or NULL if memory ran out. */
char *mx_join_names(const char *first, const char *second);

/* Puts "node 'fc1' (FullyConnected): " before the error message. */
void mx_def_blame(const mx_def *def);
