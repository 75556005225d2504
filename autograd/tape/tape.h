/* Automatic differentiation of eager calls. The tape keeps no state of its own: whether to record, and in which mode,
 * is the caller's to say, and the graph is owned by the arrays that it produced. */
#pragma once

#include "ops/core/invoke.h"

/* mx_op_invoke, which with `record` also remembers the call if a gradient could flow through it. An output that
 * the caller declines, such as a hidden one, is made only if the gradient needs it, and stays with the tape. */
mx_status mx_tape_invoke(const mx_invocation *call, bool record);

/* Makes `array` a leaf whose gradient goes to `grad`, and cuts off any history. `grad` may be NULL for MX_REQ_NULL. */
mx_status mx_tape_mark(mx_ndarray *array, mx_ndarray *grad, mx_req req);

/* Makes it a leaf that has no buffer: only a backward pass that names it as a variable finds its gradient. */
mx_status mx_tape_watch(mx_ndarray *array);

/* Borrowed; NULL unless the array is marked. After a backward with create_graph it has a history of its own. */
mx_ndarray *mx_tape_grad(const mx_ndarray *array);

/* Backward makes the gradients that it reaches fresh, and a trainer makes them stale. */
bool mx_tape_grad_is_fresh(const mx_ndarray *array);
void mx_tape_set_grad_fresh(mx_ndarray *array, bool is_fresh);

/* For a marked array: see ops/cluster/cluster.h. The reducer is retained. */
void mx_tape_offer_grad_to(mx_ndarray *array, mx_ndarray *reducer, int64_t position);

/* True if the array is marked, or recorded with a graph that backward has not freed. */
bool mx_tape_holds(const mx_ndarray *array);

/* True if a gradient with respect to the array should reach a marked array. If the tape no longer holds it, that cannot
 * happen: recording goes on, and a backward pass that needs the gradient is an error. */
bool mx_tape_needs_grad(const mx_ndarray *array);

/* True if a call on the array is recorded. */
static inline bool mx_tape_tracks(const mx_ndarray *array) { return mx_tape_holds(array) || mx_tape_needs_grad(array); }

typedef enum mx_backward_mode { MX_AS_RECORDED, MX_AS_TRAINING, MX_AS_INFERENCE } mx_backward_mode;

typedef struct mx_backward {
    int num_heads, num_variables;
    mx_ndarray *const *heads;
    mx_ndarray *const *head_grads; /* An entry that is NULL means ones. */
    /* With no variables, gradients go to the buffers of every marked array that is reached. Otherwise `grads` receives
     * a new array for each variable, and no buffer or flag is touched. */
    mx_ndarray *const *variables;
    mx_ndarray **grads;
    bool retain_graph, create_graph;
    mx_backward_mode mode;
    /* For a transform, whose variables are its own. One that is not reached has a gradient of zeros, and nothing that
     * was recorded before them is looked at. */
    bool is_local;
    bool is_linear; /* Refuses a gradient that ignores the head gradient, as that of a loss head does. */
} mx_backward;

mx_status mx_tape_backward(const mx_backward *request);

/* Whether the calling thread is in the course of a backward pass. */
bool mx_tape_is_in_backward(void);

/* While a checkpoint is open on a thread, the calls that it records give up their saved values, which backward computes
 * again. checkpoint.c explains how. Checkpoints nest, and the caller zeroes all but the first field. */
typedef struct mx_checkpoint {
    bool has_segments; /* Keep what mx_choose_segments says, and not only what comes from outside. */
    struct mx_checkpoint *outer;
    struct mx_tape_node **nodes; /* Owned: those that still hold their values. */
    size_t count, room;
} mx_checkpoint;

void mx_checkpoint_open(mx_checkpoint *checkpoint);
void mx_checkpoint_close(mx_checkpoint *checkpoint); /* The innermost one. */

/* Has the open checkpoints give up now what they have recorded so far. */
void mx_checkpoints_drop_values(void);

/* Chooses which of `count` nodes to compute again, in the tape or in a graph. `weights` has the size of each one's
 * outputs, or 0 for a variable; `last_readers` has the last node that reads any of them, or else the node itself. */
mx_status mx_choose_segments(int count, const double *weights, const int *last_readers, bool *is_mirrored);

/* Mixed precision: before a call, its inputs are cast between float32 and a 16-bit dtype, as the operator's `autocast`
 * says. The casts are calls of their own, so they are recorded and traced like any other. */

typedef struct mx_mixed_precision {
    mx_dtype dtype; /* The 16-bit one, or MX_DTYPE_UNKNOWN for no casts at all. */
    bool narrows;   /* If not, products stay in float32, as a graph that is exported for any machine needs. */
} mx_mixed_precision;

/* What decides the casts of one call, on the tape or in a graph. Each input is noted, and then asked about. */
typedef struct mx_casts {
    mx_mixed_precision precision;
    const mx_op *op;
    const void *attrs;
    mx_dtype written; /* That of an array which the call writes, and which therefore cannot be cast; or unknown. */
    bool has_float32; /* Among the inputs that may be cast. */
} mx_casts;

void mx_casts_note(mx_casts *casts, int input, mx_dtype dtype);
mx_dtype mx_casts_dtype(const mx_casts *casts, int input, mx_dtype dtype); /* Its own, if it is left as it is. */

/* The call's attributes, or a copy in `room` that has been through the operator's `set_precision`. */
const void *mx_casts_attrs(const mx_casts *casts, mx_attrs *room);

/* mx_tape_invoke, with those casts. */
mx_status mx_tape_invoke_mixed(const mx_invocation *call, bool record, mx_mixed_precision precision);
