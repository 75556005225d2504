/* Operators that cut out a box of evenly spaced elements. Each says where the box is, and shares the rest. */
#pragma once

#include "ops/core/batching.h"
#include "ops/shape/window.h"

typedef struct mx_region {
    mx_shape shape;
    int64_t begin[MX_MAX_RANK], step[MX_MAX_RANK];
} mx_region;

/* The variant of both operators of a pair. `narrow` is given the region of a whole array, whose rank is known. `like`
 * is the second input if there is one, and in a kernel the part itself. */
typedef struct mx_cut {
    mx_status (*narrow)(const void *attrs, const mx_shape *like, mx_region *region);
    const mx_op *forward, *backward;
} mx_cut;

mx_region mx_region_whole(const mx_shape *shape);
mx_window mx_region_window(const mx_region *region, const mx_tensor *tensor);

mx_status mx_cut_shape(const mx_shapes *s);
mx_status mx_cut_kernel(const mx_call *call), mx_paste_kernel(const mx_call *call);
mx_grad_rule mx_cut_grad, mx_paste_grad;
mx_batch_rule mx_batch_cut, mx_batch_paste;

/* Defines the variant, and the backward operator (gradient, like), which pastes the gradient into zeros. */
#define MX_CUT_PAIR(id, backward_name, attrs_type, table, narrower)               \
    extern const mx_op mx_op_##id, mx_op_backward_##id;                           \
    static const mx_cut id##_cut = {narrower, &mx_op_##id, &mx_op_backward_##id}; \
    MX_OP(backward_##id) = {                                                      \
        .name = (backward_name),                                                  \
        .doc = "Puts a part back in its place, among zeros.",                     \
        .flags = MX_OP_INTERNAL,                                                  \
        MX_SCHEMA(attrs_type, table),                                             \
        .inputs = {"grad", "like"},                                               \
        .shape_inputs = MX_AT(1),                                                 \
        .infer_shape = mx_infer_shape_of_last,                                    \
        MX_MOVES_IN_ANY_LAYOUT,                                                   \
        MX_ON_ANY_DEVICE(mx_paste_kernel),                                        \
        .batch = mx_batch_paste,                                                  \
        .grad = mx_paste_grad,                                                    \
        .variant = &id##_cut,                                                     \
    }

#define MX_CUTS(id)                                                                                \
    MX_MOVES, .shape_inputs = MX_AT(1), .layout_inputs = MX_AT(0), .layout_outputs = MX_EVERY,     \
              .infer_shape = mx_cut_shape, MX_ON_ANY_DEVICE(mx_cut_kernel), .batch = mx_batch_cut, \
              .grad = mx_cut_grad, .variant = &id##_cut
