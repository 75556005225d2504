/* The inside of a signature. */
#pragma once

#include "autograd/graph/graph.h"
#include "mx/signature.h"

struct mx_signature {
    mx_graph *graph; /* Its values have the inferred types, which the infos point into. */
    int count;
    struct mx_listed_value {
        mx_value_info info;
        mx_entry entry;
        long order;
        char *name; /* Owned. */
    } * listed;
};

static inline const mx_def *mx_signature_def(const mx_signature *signature, int index) {
    return signature->graph->nodes[signature->listed[index].entry.node].def;
}

/* Fails unless the value's shape is known. */
mx_status mx_signature_zeros(const mx_signature *signature, int index, mx_context ctx, mx_ndarray **out);

/* Zeros for each value that `is_wanted` picks, by name. */
typedef bool mx_signature_test(const mx_signature *signature, int index);
mx_status mx_signature_make_zeros(const mx_signature *signature, mx_signature_test *is_wanted, mx_context ctx,
                                  mx_array_list **out);

/* "fc_output", or what mx_own_output_name gives. The caller frees it; NULL if memory ran out. */
char *mx_entry_name(const mx_graph *graph, mx_entry entry);

/* The name that a file's "arg:weight" or "aux:mean" has in its graph. */
const char *mx_without_prefix(const char *name);

/* Sets the error for a name that is not one of the graph's variables. */
mx_status mx_refuse_input(const mx_graph *graph, const char *name);
