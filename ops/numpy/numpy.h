/* The operators of graphs that MXNet saved in its NumPy mode, as composites: see ops/core/composite.h. Each has its
 * name in MXNet 1.9.1, and its names in other releases as aliases. Those that only 2.0 has are marked as extensions.
 *
 * This header has what their rules share. The macros expect the call as `p`. No part may itself be a composite. */
#pragma once

#include <math.h>
#include <string.h>

#include "ndarray/base/number.h"
#include "ops/core/axes.h"
#include "ops/core/composite.h"

#define PART0(...) mx_part(p, NULL, 0, __VA_ARGS__)
#define PART1(a, ...) mx_part(p, (mx_value[]){a}, 1, __VA_ARGS__)
#define PART2(a, b, ...) mx_part(p, (mx_value[]){a, b}, 2, __VA_ARGS__)
#define PART3(a, b, c, ...) mx_part(p, (mx_value[]){a, b, c}, 3, __VA_ARGS__)
#define CAST(value, dtype) mx_part_cast(p, value, dtype)
#define DTYPE(value) mx_part_dtype(p, value)
#define RANK(value) (mx_part_shape(p, value).rank)
#define LENGTH(value, axis) (mx_part_shape(p, value).dims[axis])
#define REFUSE(...) ((void)(mx_parts_check(p, MX_OK) && mx_parts_check(p, mx_fail(MX_ERR_ARGUMENT, __VA_ARGS__))))

/* An attribute's text for mx_part, so with no spaces. It lasts to the end of the calling statement. */
#define NUMBER(number) (mx_np_format(&(mx_attr){.kind = MX_ATTR_NUMBER}, (mx_number[]){number}).text)
#define TUPLE(ints) (mx_np_format(&(mx_attr){.kind = MX_ATTR_INTS}, (mx_ints[]){ints}).text)
#define DIMS(shape) TUPLE(mx_np_dims(shape))
mx_attr_text mx_np_format(const mx_attr *attr, const void *attrs);
mx_ints mx_np_dims(mx_shape shape);

/* NUMPY(id, name, doc, fields...) defines a descriptor. */
#define NUMPY(id, its_name, its_doc, ...) \
    MX_OP(numpy_##id) = {.name = (its_name), .family = "numpy", .doc = (its_doc), __VA_ARGS__}
#define SINCE_2_0 .extension = true

/* Dtype hooks. Since operands may be mixed, none infers an input from another. */
mx_status mx_np_dtype_of_first(const mx_types *t);
mx_status mx_np_promoted_dtype(const mx_types *t);
mx_status mx_np_bool_dtype(const mx_types *t);
mx_status mx_np_int64_dtype(const mx_types *t);
mx_status mx_np_give_dtype(const mx_types *t, mx_dtype dtype); /* To every output, unless it is unknown. */

/* After a failure these give axis 0, and no axes. */
int mx_np_axis(const mx_parts *p, int64_t axis, int rank);
mx_mask mx_np_axes(const mx_parts *p, mx_ints axes, int rank); /* None means all. */

mx_value mx_np_constant(const mx_parts *p, mx_number number, mx_dtype dtype); /* Of rank 0. */
mx_value mx_np_vector(const mx_parts *p, mx_value x);                         /* All its elements. */
mx_value mx_np_expand(const mx_parts *p, mx_value x, int rank);               /* Adds leading axes, up to that rank. */
mx_value mx_np_slice(const mx_parts *p, mx_value x, int axis, int64_t begin, int64_t end); /* MX_NONE is open. */
mx_value mx_np_move_axis(const mx_parts *p, mx_value x, int from, int to);

/* With one of the named reductions, such as "max". The axes are dropped, unless `keeps`. */
mx_value mx_np_reduce(const mx_parts *p, const char *reduction, mx_value x, mx_mask axes, bool keeps);
