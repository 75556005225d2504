/* Mixed precision: before a call, its inputs are cast between float32 and a 16-bit dtype, as the operator's `autocast`
 * says. The casts are calls of their own, so they are recorded and traced like any other. */
#pragma once

#include "autograd/tape/tape.h"

typedef struct mx_mixed_precision {
    mx_dtype dtype; /* The 16-bit one, or MX_DTYPE_UNKNOWN for no casts at all. */
    bool narrows;   /* If not, products stay in float32, as a graph that is exported for any machine needs. */
} mx_mixed_precision;

/* mx_tape_invoke, with those casts. */
mx_status mx_tape_invoke_mixed(const mx_invocation *call, bool record, mx_mixed_precision precision);
