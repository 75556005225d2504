/* MXNet's executor: a graph bound to arrays, with a forward and a backward that only run kernels. Lua, mx_exec_bind and
 * the predictor all make theirs with mx_exec_create. */
#pragma once

#include "autograd/executor/program.h"
#include "mx/symbol.h"

/* Copies of a host's arrays in an executor's context, which follow what the host writes to the originals. */
typedef struct mx_copies {
    struct mx_copy *at;
    size_t count, room;
} mx_copies;

/* Assigns `source` to `target`, now and after each change. The caller keeps `target` alive. */
mx_status mx_copies_add(mx_copies *copies, mx_ndarray *target, mx_ndarray *source);

/* Copies the sources that have changed, and lets go of those that never can again. */
mx_status mx_copies_refresh(mx_copies *copies);

void mx_copies_free(mx_copies *copies);

/* Which variables the caller must give arrays to. The others get blank ones: see ndarray/core/changes.h. */
typedef enum mx_required { MX_REQUIRE_ALL, MX_REQUIRE_PARAMETERS, MX_REQUIRE_NONE } mx_required;

typedef struct mx_binding {
    mx_completion completion;
    mx_program_options program;
    /* An entry for each variable, which is NULL where the binder is to make the array. */
    mx_ndarray *const *arrays, *const *grads;
    mx_required required;
    bool copies_arrays; /* One in the wrong context is copied to the right one, instead of being refused. */
    mx_exec *shared;    /* One whose arena this takes turns with, or NULL. */
} mx_binding;

struct mx_exec {
    mx_graph *graph; /* Complete, and not optimised. */
    mx_program_options options;
    mx_program *program;
    /* Its arrays are the variables as written, the head gradients if there is a backward, the outputs, and the
     * gradients. */
    mx_frame *frame;
    int num_given, num_outputs;
    mx_variable_use *uses; /* For each variable as written. */
    uint64_t *stamps;      /* For each array, as forward left it. NULL if there is no backward. */
    mx_copies copies;
    bool was_training;
    enum { MX_NOTHING_RAN, MX_FORWARD_RAN, MX_BACKWARD_RAN } state;
    bool has_new_grads; /* Backward has succeeded, and no trainer has used its gradients yet. */

    /* Only mx_exec_bind sets the rest. */
    mx_symbol *symbol;
    mx_context ctx;
    unsigned flags;
    mx_array_list *variables, *labels, *params, *outputs, *grads;
    mx_ndarray **trained_grads; /* For each variable as written: borrowed, and NULL unless a trainer updates it. */
};

/* `graph` is a symbol's or a file's, and is copied. Its variables' types say what is known of the arrays to be made.
 * The given arrays are retained. */
mx_status mx_exec_create(const mx_graph *graph, const mx_binding *binding, mx_exec **out);

/* Plans the graph anew over the same arrays, as an observer needs. Backward must then wait for another forward. */
mx_status mx_exec_replan(mx_exec *exec, const mx_program_options *options);

/* Says that the parameters have been loaded. An essential variable that is still blank was left out by mistake, unless
 * something writes it in time: an input before the first forward pass, and a parameter before the first inference. */
void mx_exec_await_blanks(mx_exec *exec);

static inline const char *mx_exec_variable_name(const mx_exec *exec, int position) {
    return exec->graph->nodes[exec->graph->variables[position]].def->name;
}

/* Borrowed. Every run writes the same arrays. Gradients count from `num_outputs`, in the order of their variables. */
static inline mx_ndarray *mx_exec_result(const mx_exec *exec, int head) {
    return exec->frame->arrays[exec->graph->num_variables + head];
}

mx_status mx_exec_forward_observed(mx_exec *exec, bool is_train, mx_observer observer);
mx_status mx_exec_backward_observed(mx_exec *exec, mx_ndarray *const *head_grads, int count, mx_observer observer);

/* Fails with `problem` and the names of the variables that `is_at_fault` picks, if there are any. */
typedef bool mx_variable_test(const mx_exec *exec, int position, const void *context);
mx_status mx_exec_refuse_variables(const mx_exec *exec, mx_variable_test *is_at_fault, const void *context,
                                   mx_status failure, const char *problem);
