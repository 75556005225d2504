/* What the readers and the writer of graph files share. */
#pragma once

#include "autograd/custom/custom.h"
#include "autograd/formats/json.h"
#include "ndarray/io/json.h"
#include "ops/elementwise/elementwise.h"

/* Internal operators trust their attributes, and change between releases. Assignment has none, and caches need it. */
static inline bool mx_mxlua_holds(const mx_op *op) { return !(op->flags & MX_OP_INTERNAL) || op == &mx_op_store; }

static inline mx_status mx_graph_check_text_size(size_t size) {
    if (size <= MX_MAX_JSON_BYTES) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "a graph takes at most %d bytes, got %zu", MX_MAX_JSON_BYTES, size);
}

typedef struct mx_loader {
    mx_graph *graph;
    const mx_custom_source *source;
    int depth;             /* Of subgraphs. */
    int64_t *outputs_left; /* For the whole file. */
    const mx_json *nodes;
    int64_t version;
    bool is_np_shape; /* If not, a 0 in a shape means unknown. */
    bool is_mxlua;
    struct file_node {
        const mx_op *op; /* Retained. */
        int number;      /* In the graph, which may have gained variables. */
        bool is_first_missing;
    } * file_nodes;
    mx_entry *inputs;
    size_t inputs_room;
} mx_loader;

/* The dictionaries that a node's attributes have been kept under. */
extern const char *const mx_attr_dictionaries[3];

/* Defines a node whose inputs are the first `*num_in` of l->inputs. Those that an old file leaves out are added. */
mx_status mx_load_def(mx_loader *l, const mx_json *node, const mx_op *op, int *num_in, mx_def **out);

/* In dialects.c. */
const mx_op *mx_operator_meant(const mx_loader *l, const mx_json *node, const mx_op *op);
const char *mx_attr_meant(const mx_op *op, const char *key);
const char *mx_flag_implied(const mx_loader *l, const mx_op *op); /* An attribute that is true unsaid, or NULL. */

/* Of an attribute that the operator lacks: whether it is unset, or only tunes a back end. */
bool mx_attr_says_nothing(const mx_op *op, const char *key, const char *value);

/* Where the file's release would make floats of a node's integers, adds a node that does. */
mx_status mx_promote_first_input(mx_loader *l, const mx_json *node);

/* In load_fused.c. A fused node becomes several, from the first `num_in` of l->inputs. The last has its outputs. */
bool mx_is_fused_node(const mx_json *node);
mx_status mx_load_fused(mx_loader *l, const mx_json *node, int num_in);
