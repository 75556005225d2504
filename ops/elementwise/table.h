/* What the readers of unary.def and binary.def share. */
#pragma once

#include "ops/elementwise/rules.h"

#define NAMED(...) NAMED_(__VA_ARGS__, NULL)
#define NAMED_(first, ...) .name = first, .aliases = {__VA_ARGS__}

/* What may follow a row's names. */
#define NEEDS_FLOAT32 .autocast = MX_AUTOCAST_FLOAT32
#define PROMOTES(kind) .promotion = MX_PROMOTE_##kind
#define FLOATS_ONLY .infer_dtype = mx_infer_same_float, .autocast = MX_AUTOCAST_WIDEST
#define INTEGERS_ONLY .infer_dtype = infer_same_integer
#define DECOMPOSES(rule) .extension = true, .decompose = (rule)
#define INTERNAL(first) .name = (first), .flags = MX_OP_INTERNAL

#define INSTANCES_ANY(loop) MX_NUMBER_INSTANCES(loop)
#define INSTANCES_REAL(loop) MX_REAL_INSTANCES(loop)
#define INSTANCES_INTEGER(loop) [MX_INSTANCE_INT64] = loop##_i64
