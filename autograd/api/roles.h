/* What each variable of a saved graph is for, which decides what happens when a host gives it no array. MXNet's files
 * do not say, so this goes by how operators use the variable, and by MXNet's conventions for names. */
#pragma once

#include "autograd/graph/graph.h"
#include "autograd/graph/scratch.h"

typedef enum mx_role {
    MX_ROLE_INPUT,
    MX_ROLE_OPTIONAL, /* Zeros will do: a loss's label, a recurrent layer's first state, or what nothing reads. */
    MX_ROLE_PARAMETER /* A weight or a statistic. */
} mx_role;

/* A role for each variable, in `scratch`; or NULL if memory ran out. */
mx_role *mx_find_roles(const mx_graph *graph, mx_scratch *scratch);
