/* InferStorageType. A value's storage type is its layout, which planning then leaves as it is if it is sparse. Without
 * this pass every operator gives dense results, whatever its inputs are. */
#pragma once

#include "autograd/graph/graph.h"
#include "ops/sparse/storage.h"

/* Goes forward from the variables. Shapes, dtypes and contexts sharpen the choices, but may be unknown. */
mx_status mx_infer_storage_types(mx_graph *graph);

/* How an operator node runs on the storage types that its values have. */
mx_status mx_node_dispatch(const mx_graph *graph, int node, mx_dispatch *dispatch);

/* Whether a node reads or makes a sparse value. Optimising passes leave such nodes alone, as what replaced them would
 * have no sparse kernel. */
bool mx_node_is_sparse(const mx_graph *graph, int node);
