/* LoadJSON and SaveJSON: MXNet's -symbol.json files. The caller owns each *out. */
#pragma once

#include "autograd/graph/graph.h"

enum { MX_MAX_JSON_BYTES = 256 << 20, MX_SAVED_VERSION = 10901 };

/* These read every version since 0.7, and bring it up to date. One error lists all the operators that we lack. */
mx_status mx_graph_load(const char *path, mx_graph **out);
mx_status mx_graph_from_json(const char *text, size_t size, mx_graph **out);

/* Either of those, by whether `path` is NULL, with a `source` of custom operators beside those of C. */
struct mx_custom_source;
mx_status mx_graph_load_with(const struct mx_custom_source *source, const char *path, const char *text, size_t size,
                             mx_graph **out);

/* These write what MXNet 1.9.1 reads, lowering or else refusing an operator that it does not have. */
mx_status mx_graph_save(const mx_graph *graph, const char *path);
mx_status mx_graph_to_json(const mx_graph *graph, char **out);
