/* Operators on arrays, and their gradients. */
#ifndef MX_INVOKE_H
#define MX_INVOKE_H

#include <stdbool.h>

#include "mx/ndarray.h"

/* Runs an operator by its MXNet name. `attrs` is NULL, or holds names and values in turn, spelt as in MXNet's files,
 * and then NULL: {"kernel", "(3, 3)", "num_filter", "8", NULL}. An entry of `outputs` that is NULL receives a new
 * array, which the caller owns; any other is overwritten. With no arrays at all, it runs on cpu(0). */
MX_API mx_status mx_invoke(const char *op, mx_ndarray *const *inputs, int num_inputs, const char *const *attrs,
                           mx_ndarray **outputs, int num_outputs);

/* How many outputs the operator has, with those attributes. */
MX_API mx_status mx_count_outputs(const char *op, const char *const *attrs, int *count);

/* Whether this thread's mx_invoke records, and runs in training mode. Both start false, and give the old setting. */
MX_API bool mx_autograd_set_recording(bool is_recording);
MX_API bool mx_autograd_set_training(bool is_training);

/* Makes `array` a variable. Each backward pass that reaches it overwrites *grad, which the caller owns too. */
MX_API mx_status mx_autograd_attach_grad(mx_ndarray *array, mx_ndarray **grad);

/* A `head_grad` of NULL means ones. Without `retain_graph`, what was recorded is freed on the way. */
MX_API mx_status mx_autograd_backward(mx_ndarray *head, mx_ndarray *head_grad, bool retain_graph);

#endif
