/* A static plan replays a whole call without the code that made it, for a caller that promises that the code would do
 * the same again. It holds every real array that the call used, except its arguments. */
#pragma once

#include "autograd/trace/compiler.h"

typedef struct mx_static_plan mx_static_plan;

/* What the code is given in place of a dense argument: the same elements in a storage of its own, so that the journal
 * can tell it from a captured array that happens to be the same. */
mx_status mx_static_argument(mx_ndarray *array, mx_ndarray **alias);

/* After the call: passes its writes on to the version of the original, whose later writes the alias will not see. */
void mx_static_argument_end(const mx_ndarray *alias);

typedef struct mx_static_call {
    mx_ndarray *const *arguments; /* The aliases. */
    mx_ndarray *const *results;   /* Each is the whole of a deferred buffer that no other result is in. */
    int num_arguments, num_results;
} mx_static_call;

/* Flushes the compiler's journal through a new static plan. If the call cannot be replayed, it does nothing and gives
 * NULL. */
mx_status mx_static_plan_create(mx_compiler *compiler, const mx_static_call *call, mx_static_plan **out);
void mx_static_plan_free(mx_static_plan *plan); /* Accepts NULL. */

int mx_static_plan_num_arguments(const mx_static_plan *plan);
int mx_static_plan_num_results(const mx_static_plan *plan);
bool mx_static_plan_writes(const mx_static_plan *plan);

/* False if an argument shares its storage with something that the plan writes, or the reverse. */
bool mx_static_plan_accepts(const mx_static_plan *plan, mx_ndarray *const *arguments);

/* The arguments must be like those that it was made with. The caller owns the results. */
mx_status mx_static_plan_run(mx_static_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results);
