/* The dtypes of infix arithmetic, which unlike the named operators takes any mixture. The rules go by the `promotion`
 * of the operator that broadcasts. Where an operand's dtype is unknown, so are the answers. */
#pragma once

#include "ops/core/op.h"

/* Operands are cast to `working`, and what the operator makes of them to `result`. */
typedef struct mx_promoted {
    mx_dtype working, result;
} mx_promoted;

/* A number in the place of one operand. */
typedef struct mx_literal {
    mx_number value;
    bool is_integer; /* By its type: 2.0 is whole, but no integer. */
    bool is_left;
} mx_literal;

mx_promoted mx_promote_pair(const mx_op *op, mx_dtype a, mx_dtype b);
mx_promoted mx_promote_with_number(const mx_op *op, mx_dtype dtype, const mx_literal *number);

bool mx_dtype_holds(mx_dtype dtype, int64_t integer); /* Exactly. */
