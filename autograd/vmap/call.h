/* One call on members, and the two ways to make it: by the operator's rule, or in a loop. A decomposition is not one,
 * as it may leave out checks, round otherwise, or take far more memory. */
#pragma once

#include "autograd/graph/scratch.h"
#include "autograd/vmap/members.h"

mx_status mx_vmap_invoke(mx_batcher *self, const mx_invocation *call);

enum { MX_MOST_LOOPED = 1 << 24 };

/* What a loop over a stateful operator leaves, for the storage of the last output to own. */
typedef struct mx_member_states mx_member_states;
void mx_member_states_free(void *owner); /* Accepts NULL. */

typedef struct mx_batched_call {
    mx_vmap *vmap;
    const mx_invocation *call;
    bool records; /* Whether the calls on batches are recorded. */
    mx_context ctx;
    mx_shape *shapes; /* Of the members: the inputs and then the outputs. */
    mx_dtype *dtypes;
    bool *is_batched, *is_wanted; /* For each input, and for each output. */
    /* Owned. An input is the batch of a member, in any shape, or else the array itself. An output is a batch in any
     * shape, which may share the elements of an input. */
    mx_ndarray **in, **out;
    bool may_overwrite;       /* Output 0 is to replace input 0, so an operator that runs in place may do that. */
    mx_member_states *states; /* Owned. */
    mx_scratch scratch;
} mx_batched_call;

/* These fill `out`. The first leaves it empty if it does not serve the call. */
mx_status mx_batch_by_rule(mx_batched_call *c, bool *is_done);
mx_status mx_batch_by_loop(mx_batched_call *c);
