/* The numbers in a call that may differ between runs of one plan: the scalar of `x * 0.5` and its kin, and the value of
 * `_full`. Each of those calls has a twin that reads the number from an array. */
#pragma once

#include "ops/core/invoke.h"

/* If the call has such a number, moves it out of `attrs`, which is a copy of the call's. */
bool mx_take_number(const mx_invocation *call, const mx_inferred *inferred, void *attrs, mx_number *number);
void mx_put_number(const mx_op *op, void *attrs, mx_number number);

/* Invokes the call's twin. `input` has one element, and the dtype, context and rank of the result. */
mx_status mx_invoke_with_number_input(const mx_invocation *call, mx_ndarray *input);
