/* What the readers of unary.def and binary.def share. */
#pragma once

#include "ops/elementwise/rules.h"

#define NAMED(...) NAMED_(__VA_ARGS__, NULL)
#define NAMED_(first, ...) .name = first, .aliases = {__VA_ARGS__}
#define INTERNAL(first) .name = (first), .flags = MX_OP_INTERNAL

#define INSTANCES_ANY(loop) MX_NUMBER_INSTANCES(loop)
#define INSTANCES_REAL(loop) MX_REAL_INSTANCES(loop)
