/* Strided windows on tensors. An operator that only moves elements describes where they are and where they go, and
 * mx_window_copy finds the fastest way, whatever the dtype and layouts. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/shape/window_shared.h"

enum { MX_WINDOW_RANK = 2 * MX_MAX_RANK }; /* Every axis may be split once. */

typedef struct mx_window {
    char *data;
    mx_dtype dtype;
    int rank;
    int64_t dims[MX_WINDOW_RANK];
    int64_t strides[MX_WINDOW_RANK]; /* In elements; they may be 0 or negative. */
} mx_window;

/* The whole tensor, with its axes in the user's order. */
mx_window mx_window_of(const mx_tensor *tensor);

/* Keeps `count` positions of an axis: begin, begin + step, and so on. A step of 0 repeats one. */
void mx_window_narrow(mx_window *window, int axis, int64_t begin, int64_t count, int64_t step);

/* Turns an axis into two, of lengths `outer` and `inner`. */
void mx_window_split(mx_window *window, int axis, int64_t outer, int64_t inner);

/* Adds an axis along which the elements repeat. */
void mx_window_insert(mx_window *window, int axis, int64_t count);

/* Keeps the diagonal `offset` places above the main one: it replaces axis `rows`, and `columns` gets length 1. */
void mx_window_diagonal(mx_window *window, int rows, int columns, int64_t offset);
int64_t mx_diagonal_length(int64_t rows, int64_t columns, int64_t offset);

/* Axis i of the result is axis order[i] of the window. */
mx_window mx_window_permute(const mx_window *window, const int *order);

/* The dimensions are those of `to`, which names no element twice. The windows have one dtype and share no element. */
void mx_window_copy(const mx_window *to, const mx_window *from);

void mx_window_fill(const mx_window *to, mx_number value);

/* The same two on the call's device. */
mx_status mx_window_move(const mx_call *call, const mx_window *to, const mx_window *from);
mx_status mx_window_set(const mx_call *call, const mx_window *to, mx_number value);

/* Lists a copy's loops in the order in which `to` is stored, merged where both sides allow. There are at least two. */
int mx_window_order_loops(const mx_window *to, const mx_window *from, mx_copy_loop *loops);

/* An element with this value, in the first bytes of the result. */
int64_t mx_element_bits(mx_number value, mx_dtype dtype);

/* The part of a descriptor that operators which move elements share. */
#define MX_MOVES .family = "shape", .dtypes = MX_ALL_DTYPES
#define MX_MOVES_IN_ANY_LAYOUT MX_MOVES, .layout_inputs = MX_EVERY, .layout_outputs = MX_EVERY

/* The rule of an operator that does the same to a gradient as to its first input. It has at most one other. */
mx_grad_rule mx_self_adjoint_grad;
