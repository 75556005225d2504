#include "autograd/graph/inputs.h"

enum { MOST_FREE_LENGTHS = 64 };

const char *mx_own_output_name(const mx_def *def, int output) {
    if (!def->op) return def->name;
    return output == 0 ? mx_def_tag(def, MX_OUTPUT_TAG) : NULL;
}

/* The first input that was seen to have a free length. */
typedef struct witness {
    const mx_def *input;
    int64_t length;
} witness;

static mx_status check_free_length(const mx_def *input, int axis, int64_t length, witness *first) {
    if (!first->input) *first = (witness){input, length};
    if (first->length == length) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected the length %" PRId64 " on axis %d, as in '%.200s', got %" PRId64,
                   first->length, axis, first->input->name, length);
}

static mx_status check_shape(const mx_def *input, const mx_shape *shape, witness *witnesses) {
    const char *text = mx_def_tag(input, MX_SIGNATURE_TAG);
    if (!text || !mx_shape_has_rank(shape)) return MX_OK;
    mx_ints signature;
    MX_TRY(mx_attr_set_text(&(mx_attr){.name = MX_SIGNATURE_TAG, .kind = MX_ATTR_INTS}, &signature, text));
    if (signature.count != shape->rank)
        return mx_fail(MX_ERR_SHAPE, "the graph was exported for %" PRId64 " axes, got shape %s", signature.count,
                       MX_SHAPE_TEXT(shape));
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t expected = signature.at[axis], length = shape->dims[axis];
        if (expected < -MOST_FREE_LENGTHS)
            return mx_fail(MX_ERR_FORMAT, "a graph has at most %d free lengths, got %.80s", MOST_FREE_LENGTHS, text);
        if (length == MX_UNKNOWN || length == expected) continue;
        if (expected >= 0)
            return mx_fail(MX_ERR_SHAPE, "the graph was exported for the length %" PRId64 " on axis %d, got shape %s",
                           expected, axis, MX_SHAPE_TEXT(shape));
        MX_TRY(check_free_length(input, axis, length, &witnesses[-expected - 1]));
    }
    return MX_OK;
}

static mx_status check_dtype(const mx_def *input, mx_dtype dtype) {
    if (!mx_def_tag(input, MX_SIGNATURE_TAG) || dtype == MX_DTYPE_UNKNOWN) return MX_OK;
    mx_dtype expected;
    MX_TRY(mx_def_dtype_hint(input, &expected));
    if (expected == MX_DTYPE_UNKNOWN || expected == dtype || (mx_dtype_is_float(expected) && mx_dtype_is_float(dtype)))
        return MX_OK;
    return mx_fail(MX_ERR_DTYPE, "the graph was exported for %s, got %s", mx_dtype_name(expected),
                   mx_dtype_name(dtype));
}

static mx_status blame(const mx_def *input, mx_status status) {
    if (status != MX_OK) mx_def_blame(input);
    return status;
}

mx_status mx_check_input_shapes(const mx_graph *graph) {
    witness witnesses[MOST_FREE_LENGTHS] = {0};
    for (int i = 0; i < graph->num_variables; i++) {
        const mx_node *node = &graph->nodes[graph->variables[i]];
        MX_TRY(blame(node->def, check_shape(node->def, &graph->values[node->first_value].shape, witnesses)));
    }
    return MX_OK;
}

mx_status mx_check_input_dtypes(const mx_graph *graph) {
    for (int i = 0; i < graph->num_variables; i++) {
        const mx_node *node = &graph->nodes[graph->variables[i]];
        MX_TRY(blame(node->def, check_dtype(node->def, graph->values[node->first_value].dtype)));
    }
    return MX_OK;
}
