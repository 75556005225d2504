/* Checking an array's values inside a kernel, so that a compiled step does so on every call. */
#pragma once

#include "ops/gpu/kernel.h"

#include "ops/elementwise/checked_shared.h"

/* True, with the value, if one is out of bounds. */
bool mx_find_out_of_bounds(const mx_tensor *values, mx_bounds bounds, double *found);

/* The device reports `message` when it is next waited for, so that must be a literal. */
mx_status mx_gpu_check_bounds(const mx_call *call, const mx_tensor *values, mx_bounds bounds, const char *message);
