/* Graphs in files: MXNet's -symbol.json, and our own .mxlua, which holds the same JSON with any operator as it is. The
 * caller owns each result. */
#pragma once

#include "autograd/graph/graph.h"
#include "mx/io.h"

enum { MX_MAX_JSON_BYTES = 256 << 20, MX_SAVED_VERSION = 10901 };

typedef struct mx_graph_source {
    const char *path; /* If it is NULL, the file is in memory. */
    const void *bytes;
    size_t size;
    const struct mx_custom_source *customs; /* Custom operators beside those of C, or NULL. */
    bool needs_weights;                     /* MXNet's JSON is then refused. */
} mx_graph_source;

/* Reads either format, by content, and brings that of any MXNet since 0.7 up to date. One error lists all the operators
 * that we lack. `weights` may be NULL; for MXNet's JSON, *weights is set to NULL. */
mx_status mx_graph_read(mx_graph_source from, mx_graph **graph, mx_array_list **weights);

/* These write what MXNet 1.9.1 reads, lowering or else refusing an operator that it does not have. */
mx_status mx_graph_save(const mx_graph *graph, const char *path);
mx_status mx_graph_to_json(const mx_graph *graph, char **out);

/* The text of an .mxlua file's graph, and the whole file. */
mx_status mx_graph_to_mxlua_json(const mx_graph *graph, char **out);
mx_status mx_graph_save_with_weights(const mx_graph *graph, const mx_array_list *weights, const char *path);
