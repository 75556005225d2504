/* Which calls take a draw from the random stream. All that counts, saves or repeats draws must agree on that. */
#pragma once

#include <string.h>

#include "ops/core/op.h"

/* An operator with a `dropout` attribute draws for nothing else, so at 0 it leaves the stream alone. */
static inline bool mx_op_draws(const mx_op *op, const void *attrs) {
    if (!(op->flags & MX_OP_RANDOM)) return false;
    for (const mx_attr *attr = op->schema; attrs && attr && attr->name; attr++)
        if (attr->kind == MX_ATTR_REAL && strcmp(attr->name, "dropout") == 0)
            return *(const double *)((const char *)attrs + attr->offset) > 0;
    return true;
}
