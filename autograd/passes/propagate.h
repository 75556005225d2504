/* The worklist behind InferShape and InferType: a node is visited again whenever one of its values has changed. */
#pragma once

#include "autograd/graph/graph.h"

/* Fills in copies of a node's shapes or dtypes, which list the inputs and then the outputs. */
typedef mx_status mx_inference_hook(const mx_graph *graph, int node, mx_shape *shapes, mx_dtype *dtypes);

/* `guess` is tried on one node at a time, and only while `deduce` makes no progress anywhere. Errors name the node. */
mx_status mx_propagate(mx_graph *graph, mx_inference_hook *deduce, mx_inference_hook *guess);

/* Fails, if any value is not known, with a message that lists variables. `what` is "shape" or "dtype". */
mx_status mx_require_known(const mx_graph *graph, bool (*is_known)(const mx_value_type *), const char *what,
                           mx_status failure);

/* What InferType deduces at one node. */
mx_inference_hook mx_deduce_dtypes;
