/* Storage inference and sparse dispatch, for eager calls and graphs alike.
 *
 * Inference only recommends a storage type. A step runs any operator on operands of any storage types, with a sparse
 * kernel where there is one and otherwise through dense copies, so a choice can cost time but never changes a result.
 * The exceptions are the operators that are defined by what is stored: lazy updates, _scatter_* and getnnz. */
#pragma once

#include "ndarray/core/sparse.h"
#include "ops/core/step.h"
#include "ops/product/product.h"

typedef enum mx_dispatch { MX_DISPATCH_DENSE, MX_DISPATCH_SPARSE, MX_DISPATCH_FALLBACK } mx_dispatch;

extern const mx_op mx_op_cast_storage, mx_op_sparse_retain, mx_op_backward_embedding;

/* Reads what mx_infer_storage does. That and mx_sparse_step_run are declared in ops/core/upcalls.h. */
mx_dispatch mx_dispatch_of(const mx_call *call);

/* Told of the first fallback of each operator in the process, or NULL. Gives the listener that it replaces. */
typedef void mx_fallback_listener(const char *message);
mx_fallback_listener *mx_fallback_listen(mx_fallback_listener *listener);

typedef struct mx_fallback_tally {
    char op[64];
    int64_t calls;
} mx_fallback_tally;

/* The operators that have fallen back, in order of their first time. False past the last. */
bool mx_fallback_tally_at(int index, mx_fallback_tally *tally);

/* A csr matrix from untrusted lists of values, rows and columns, in any order. Values at one place are added up. */
mx_status mx_csr_from_coordinates(const mx_shape *shape, const mx_ndarray *values, const mx_ndarray *rows,
                                  const mx_ndarray *columns, mx_context ctx, mx_ndarray **out);
