/* Values that are made from steady variables alone, and so can be computed once and cached. */
#pragma once

#include "autograd/passes/optimize/pattern.h"

/* Walks back over at most this many nodes are recursive. */
enum { MX_MOST_HEIGHT = 32 };

typedef struct mx_fixed {
    bool is_fixed;
    /* Every variable behind it has one element. A larger one may be the data, which a cache should not depend on. */
    bool is_scalar;
    int height;
    mx_entry cached; /* Output 0 of its cached copy, once there is one. */
} mx_fixed;

/* Gives one for each node, from the facts' scratch, or NULL. */
mx_fixed *mx_find_fixed(const mx_facts *f);

/* The new entry for an old value: that of a cached copy if it is fixed. */
mx_status mx_emit_cached(mx_rewriter *r, mx_fixed *fixed, mx_entry old, mx_entry *made);
