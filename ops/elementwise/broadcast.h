/* Broadcasting: the shape rule, and a walk over an output beside inputs that repeat. */
#pragma once

#include "ops/core/like.h"
#include "ops/core/op.h"

enum { MX_WALK_INPUTS = 6 };

/* NumPy's rule. Unknown dimensions stay unknown where the other side does not decide them. */
mx_status mx_broadcast_shapes(const mx_shape *a, const mx_shape *b, mx_shape *result);

/* Output 0 is the broadcast of all the inputs. */
mx_status mx_infer_broadcast(const mx_shapes *s);

/* For operators that walk: channels-last, if an input is and no input of a lower rank would need rearranging. */
bool mx_broadcast_wants_channels_last(const mx_call *call);

/* The output's axes in stored order, with neighbours merged wherever every input treats them alike. */
typedef struct mx_walk {
    int rank, num_inputs; /* The rank is at least 1. */
    int64_t dims[MX_MAX_RANK];
    int64_t strides[MX_WALK_INPUTS][MX_MAX_RANK]; /* In elements; 0 where an input repeats. */
} mx_walk;

void mx_walk_plan(mx_walk *walk, const mx_tensor *out, const mx_tensor *const *inputs, int num_inputs);

/* A run of `count` outputs along the last merged axis. The walk has ended when the count is 0. */
typedef struct mx_cursor {
    int64_t position, count, end;
    int64_t offsets[MX_WALK_INPUTS], index[MX_MAX_RANK];
} mx_cursor;

mx_cursor mx_walk_from(const mx_walk *walk, int64_t begin, int64_t end);

static inline void mx_walk_on(const mx_walk *walk, mx_cursor *at) {
    const int last = walk->rank - 1;
    at->position += at->count;
    at->count = mx_min(walk->dims[last], at->end - at->position);
    for (int i = 0; i < walk->num_inputs; i++) at->offsets[i] -= at->index[last] * walk->strides[i][last];
    at->index[last] = 0;
    for (int axis = last - 1; axis >= 0; axis--) {
        const int64_t move = at->index[axis] + 1 < walk->dims[axis] ? 1 : -at->index[axis];
        at->index[axis] += move;
        for (int i = 0; i < walk->num_inputs; i++) at->offsets[i] += move * walk->strides[i][axis];
        if (move == 1) break;
    }
}

/* out = in, repeated by NumPy's rule. They have one dtype; a channels-last `out` follows mx_walk_plan. */
void mx_broadcast_copy(const mx_tensor *out, const mx_tensor *in);
