/* Widening a byte to int64 takes eight, so staging a large call whole would take many times the memory of its operands.
 * Where the operator has `independent_axes`, such a step is cut along them into slabs. Each slab is a step of its own,
 * and they take turns in one small workspace. */
#pragma once

#include "ops/core/step.h"

enum { MX_SLAB_OPERANDS = 4 };

typedef struct mx_slab {
    mx_step step; /* It points to the two arrays, so a slab is never copied. */
    mx_operand operands[MX_SLAB_OPERANDS];
    mx_tensor tensors[MX_SLAB_OPERANDS];
} mx_slab;

/* For a step whose staging has been decided. */
mx_slabs mx_slabs_for(const mx_step *step);

/* Fills in the slab that begins at item `first`. Its own staging is yet to be decided. */
void mx_slab_take(mx_slab *slab, const mx_step *step, int64_t first);
