/* Running one operator on arrays, now: check, infer, allocate, run. The tape sits above this. */
#pragma once

#include "ndarray/core/array.h"
#include "ops/core/step.h"

typedef struct mx_invocation {
    const mx_op *op;
    const void *attrs;
    int num_in, num_out; /* num_out counts hidden outputs too. */
    mx_ndarray *const *in;
    /* An entry that is NULL receives a new array, which the caller then owns, unless its request is MX_REQ_NULL. The
     * others are written in place. Nothing new is left here on failure. */
    mx_ndarray **out;
    const mx_req *req; /* For each output; NULL writes them all. */
    mx_context ctx;    /* Where to run, if no array says. */
    mx_mask spent;     /* Inputs that the caller will not read again, and whose bytes a new output may take over. */
    bool is_train;
    struct mx_tape_node *node; /* If the call is being recorded, its record. Only a batcher reads it. */
} mx_invocation;

static inline mx_req mx_invocation_req(const mx_invocation *call, int output) {
    return call->req ? call->req[output] : MX_REQ_WRITE;
}

/* Errors start with the operator's name. */
mx_status mx_op_invoke(const mx_invocation *call);

/* For an operator with one output: into *out if that is an array, and otherwise into a new one. */
mx_status mx_op_invoke_simple(const mx_op *op, const void *attrs, mx_ndarray *const *in, int num_in, mx_ndarray **out);

/* What inference has found out about a call's outputs. */
typedef struct mx_inferred {
    mx_context ctx;
    const mx_shape *shapes;
    const mx_dtype *dtypes;
    bool is_view;    /* Output 0 is to be a view of input 0. */
    mx_layout stype; /* Of output 0, unless it is supplied. The others are dense. */
} mx_inferred;

/* Takes calls instead of their kernels. */
typedef struct mx_interceptor {
    /* For a call that has passed inference. It puts new outputs in `made`. */
    mx_status (*take)(struct mx_interceptor *self, const mx_invocation *call, const mx_inferred *inferred,
                      mx_ndarray **made);
    mx_status (*empty)(struct mx_interceptor *self, const mx_inferred *type, mx_ndarray **out);
    /* The rest are NULL unless it runs the kernels in the end. A call that it does not take runs at once. */
    mx_status (*admit)(struct mx_interceptor *self, const mx_invocation *call, bool *takes);
    mx_status (*settle)(struct mx_interceptor *self, const mx_ndarray *array, bool will_write);
    bool keeps_composites; /* It makes a graph, so it takes them whole: see composite.h. */
} mx_interceptor;

/* Sets the calling thread's interceptor, or with NULL removes it, and gives the previous one. */
mx_interceptor *mx_intercept(mx_interceptor *interceptor);
mx_interceptor *mx_current_interceptor(void);

/* Takes calls before anything else does, and makes others in their place. It is how vmap works. */
typedef struct mx_batcher {
    mx_status (*invoke)(struct mx_batcher *self, const mx_invocation *call);
} mx_batcher;

/* Sets the calling thread's batcher, or with NULL removes it, and gives the previous one. */
mx_batcher *mx_swap_batcher(mx_batcher *batcher);
mx_batcher *mx_current_batcher(void);

/* Checks a call and infers its outputs, without making it. The arrays have room for the inputs and then the outputs. */
mx_status mx_op_infer(const mx_invocation *call, mx_shape *shapes, mx_dtype *dtypes, mx_context *ctx);

/* An array with unspecified elements, for calls to write: a stand-in if they are being intercepted. */
mx_status mx_invoke_empty(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout stype, mx_ndarray **out);

/* Comes before any use of an array's elements that is not a call. Runs the intercepted calls that the use must wait
 * for, or with NULL all of them, which may run the host's finalizers. Fails if the array will have no elements. */
mx_status mx_settle(const mx_ndarray *array, bool will_write);
