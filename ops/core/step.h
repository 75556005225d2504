/* One call of a kernel, adapted to its caller. Eager calls prepare a step and run it at once; executors prepare at
 * bind and run many times. Whatever a kernel does not handle itself (a dtype, a layout, adding to an output, an output
 * that overlaps an input) is staged through the workspace here, once for all operators. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_req { MX_REQ_NULL, MX_REQ_WRITE, MX_REQ_ADD } mx_req;

/* An input or output as the caller holds it. */
typedef struct mx_operand {
    mx_tensor tensor;  /* The data may be set at any time before a run. */
    mx_req req;        /* Outputs only, as are the next two. With MX_REQ_NULL the data is not used. */
    bool picks_layout; /* Preparing sets tensor.layout to what the kernel writes. */
    bool overlaps;     /* It shares bytes with an input in a way that the operator does not allow. */
    /* Set by preparing. */
    bool is_staged;
    size_t staged_at;
} mx_operand;

/* How a step is cut up: see slabs.h. */
typedef struct mx_slabs {
    int axes;      /* The leading axes that count items; 0 if the step runs whole. */
    int64_t items; /* In all. */
    int64_t size;  /* The items in each slab but the last. */
} mx_slabs;

typedef struct mx_step {
    mx_call call;         /* The caller sets op, attrs, ctx and the counts, and gives `in` room for all operands. */
    mx_operand *operands; /* The inputs, then the outputs. */
    /* Set by preparing. The size holds until the number of threads changes. */
    size_t workspace_bytes, kernel_workspace_at;
    mx_slabs slabs;
    bool has_work;
    bool is_sparse;    /* An operand is. Such a step allocates as it runs: see ops/sparse/storage.h. */
    bool visits_host;  /* It is on a GPU, which has no kernel for it. Such a step cannot be captured. */
    size_t host_bytes; /* What it then needs on the host instead of a workspace. */
} mx_step;

/* What `overlaps` should be for an output, given where the operands' data is now. */
bool mx_step_overlaps(const mx_step *step, int output);

/* Needs shapes and dtypes that inference has accepted. */
mx_status mx_step_prepare(mx_step *step);

/* The caller sets call.is_train, call.is_repeat and call.draw first, and names the operator in any error. */
mx_status mx_step_run(mx_step *step, char *workspace);
