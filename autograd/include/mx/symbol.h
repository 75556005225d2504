/* Graphs, and executors that run them. The caller owns each *out. */
#ifndef MX_SYMBOL_H
#define MX_SYMBOL_H

#include <stdbool.h>

#include "mx/io.h"

/* The outputs of a graph. Threads may bind one symbol at once. */
typedef struct mx_symbol mx_symbol;

MX_API void mx_symbol_free(mx_symbol *symbol); /* Accepts NULL. Whatever was made from it stays valid. */
MX_API mx_status mx_symbol_copy(const mx_symbol *symbol, mx_symbol **out); /* Cheap: the nodes are shared. */

/* MXNet's -symbol.json format. */
MX_API mx_status mx_symbol_load(const char *path, mx_symbol **out);
MX_API mx_status mx_symbol_load_memory(const char *text, size_t size, mx_symbol **out);
MX_API mx_status mx_symbol_save(const char *path, const mx_symbol *symbol);

MX_API mx_status mx_symbol_variable(const char *name, mx_symbol **out);

/* A new node, with `attrs` as for mx_invoke. Each input has one output. One that is NULL or left out becomes a variable
 * such as "<name>_weight". */
MX_API mx_status mx_symbol_apply(const char *op, const char *name, mx_symbol *const *inputs, int num_inputs,
                                 const char *const *attrs, mx_symbol **out);

/* Any outputs within the graph, by names such as "fc1_output", or "fc1" for a node's first. */
MX_API mx_status mx_symbol_select(const mx_symbol *symbol, const char *const *names, int count, mx_symbol **out);

/* A symbol bound to arrays, with its memory planned. One thread at a time may use it. */
typedef struct mx_exec mx_exec;

typedef enum mx_exec_flag {
    MX_EXEC_INPUT_GRADS = 1, /* Backward gives the gradients of the inputs, */
    MX_EXEC_PARAM_GRADS = 2  /* and of all other arguments, unless the graph marks them as fixed. */
} mx_exec_flag;

/* Binds the named arrays of two lists, either of which may be NULL. They are shared. One that is not in `ctx` is
 * copied there, and again by the first forward pass after each change. Every input must be in the graph.
 *
 * `params` may have more than it needs, and the prefixes "arg:" and "aux:". It must lack no weight, bias or statistic.
 * Labels of losses and first states of recurrent layers may be left out, and get zeros. Any other variable that is left
 * out must be written, through mx_exec_variables, before the first forward pass. If `params` is NULL, all that is not
 * an input gets zeros. */
MX_API mx_status mx_exec_bind(const mx_symbol *symbol, mx_context ctx, const mx_array_list *inputs,
                              const mx_array_list *params, unsigned flags, mx_exec **out);
MX_API void mx_exec_free(mx_exec *exec); /* Accepts NULL. */

/* Another executor, over the same parameters, for inputs of other shapes. The first stays as it is. */
MX_API mx_status mx_exec_reshape(const mx_exec *exec, const mx_array_list *inputs, mx_exec **out);

/* By name, in the graph's order. The executor owns the lists, and every run uses the same arrays. */
MX_API const mx_array_list *mx_exec_variables(const mx_exec *exec);
MX_API const mx_array_list *mx_exec_labels(const mx_exec *exec); /* Those of the variables that are labels. */
MX_API const mx_array_list *mx_exec_params(const mx_exec *exec); /* Those that are weights and statistics. */
MX_API const mx_array_list *mx_exec_outputs(const mx_exec *exec);
MX_API const mx_array_list *mx_exec_grads(const mx_exec *exec);

MX_API mx_status mx_exec_forward(mx_exec *exec, bool is_train);

/* Takes a gradient for each output, except that a loss's may be NULL or left out. Fails if an argument that it needs,
 * other than a label, has been written since the forward pass. */
MX_API mx_status mx_exec_backward(mx_exec *exec, mx_ndarray *const *head_grads, int count);

#endif
