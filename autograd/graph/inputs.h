/* What an exported graph says about its inputs, in tags of their variables. A traced graph is right only for some
 * shapes and dtypes, so inference refuses the others. It may also name its outputs. */
#pragma once

#include "autograd/graph/graph.h"

/* The input's position among the model's arguments, from 0. Its __shape__ and __dtype__ are those of an example. */
#define MX_INPUT_TAG "__input__"

/* The shapes that it takes, such as (-1, -2, 8). A negative length is free, and -2 is one length throughout the graph.
 */
#define MX_SIGNATURE_TAG "__signature__"

/* The name of a node's first output, in place of one such as "fc_output". */
#define MX_OUTPUT_TAG "__output__"

/* A variable's name, or the one that MX_OUTPUT_TAG gives. NULL if the output has no name of its own. */
const char *mx_own_output_name(const mx_def *def, int output);

/* These fail if what is known of an input goes against its signature. One float dtype may stand for another. */
mx_status mx_check_input_shapes(const mx_graph *graph);
mx_status mx_check_input_dtypes(const mx_graph *graph);
