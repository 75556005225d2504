/* All that the core needs from the folders above it. It is declared here and defined there, so that includes run one
 * way. */
#pragma once

#include "ops/core/invoke.h"

/* ops/elementwise: for adding to an array in another context. */
extern const mx_op mx_op_grad_add;

/* ops/elementwise/tiny.c: the one short cut in the invoke path. For a formula on a few elements of like arrays,
 * inference and preparing have nothing to find, yet take several times as long as everything else. */

/* If true, the call is valid, and mx_run_tiny gives what the whole path would. */
bool mx_is_tiny(const mx_invocation *call, mx_pointwise *pointwise);
mx_status mx_run_tiny(const mx_invocation *call, const mx_pointwise *pointwise);

/* ops/sparse: see storage.h there. */

/* Gives the storage type of output 0, which it takes for plain; any other output is dense. It reads the call's operator
 * and context, and the types of its tensors, which may be unknown. */
mx_status mx_infer_storage(const mx_call *call, mx_layout *stype);

/* Runs a step that has a sparse operand. Unlike others, it takes its memory from the pool as it goes. */
mx_status mx_sparse_step_run(const mx_step *step);

/* ops/gpu */

/* mx_check_indices_fit, reported like a bad index. */
mx_status mx_gpu_check_indices_fit(const mx_call *call, const mx_tensor *indices, mx_dtype dtype);

/* Counts a call that went through the CPU, and gives notice of the operator's first. */
void mx_gpu_note_host_visit(const mx_op *op);
