/* What an exported graph says about its inputs, in tags of their variables. A traced graph is right only for some
 * shapes and dtypes, so inference refuses the others. */
#pragma once

#include "autograd/graph/graph.h"

/* The input's position among the model's arguments, from 0. Its __shape__ and __dtype__ are those of an example. */
#define MX_INPUT_TAG "__input__"

/* The shapes that it takes, such as (-1, -2, 8). A negative length is free, and -2 is one length throughout the graph.
 */
#define MX_SIGNATURE_TAG "__signature__"

/* These fail if what is known of an input goes against its signature. One float dtype may stand for another. */
mx_status mx_check_input_shapes(const mx_graph *graph);
mx_status mx_check_input_dtypes(const mx_graph *graph);
