/* The one operator whose shape depends on its data. Inference leaves the number of kept slices unknown. */
#pragma once

#include "ndarray/core/array.h"
#include "ops/core/op.h"

extern const mx_op mx_op_boolean_mask;

/* Completes the inferred shape by reading the mask. */
mx_status mx_boolean_mask_measure(const void *attrs, const mx_ndarray *mask, mx_shape *shape);
