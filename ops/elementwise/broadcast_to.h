#pragma once

#include "ops/init/like.h"

/* out = in, repeated by NumPy's rule. They have one dtype; a channels-last `out` follows mx_walk_plan. */
void mx_broadcast_copy(const mx_tensor *out, const mx_tensor *in);
