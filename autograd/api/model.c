#include "mx/model.h"

#include <stdlib.h>

#include "autograd/formats/json.h"
#include "autograd/graph/inputs.h"
#include "autograd/graph/symbol.h"
#include "ndarray/core/array.h"

static mx_status load(mx_graph_source from, mx_symbol **symbol, mx_array_list **params) {
    mx_graph *graph;
    mx_array_list *weights;
    MX_TRY(mx_graph_read(from, &graph, &weights));
    const mx_status status = mx_symbol_of_graph(graph, symbol);
    mx_graph_free(graph);
    if (status == MX_OK)
        *params = weights;
    else
        mx_array_list_free(weights);
    return status;
}

mx_status mx_model_load(const char *path, mx_symbol **symbol, mx_array_list **params) {
    return load((mx_graph_source){.path = path, .needs_weights = true}, symbol, params);
}

mx_status mx_model_load_memory(const void *bytes, size_t size, mx_symbol **symbol, mx_array_list **params) {
    return load((mx_graph_source){.bytes = bytes, .size = size, .needs_weights = true}, symbol, params);
}

static long position_of(const void *input) {
    return strtol(mx_def_tag(*(const mx_def *const *)input, MX_INPUT_TAG), NULL, 10);
}

static int compare_positions(const void *a, const void *b) {
    return (position_of(a) > position_of(b)) - (position_of(a) < position_of(b));
}

static mx_status append_zeros(mx_array_list *list, const mx_def *input, mx_context ctx) {
    mx_shape shape;
    mx_dtype dtype;
    MX_TRY(mx_def_shape_hint(input, &shape));
    MX_TRY(mx_def_dtype_hint(input, &dtype));
    if (!mx_shape_is_known(&shape)) return mx_fail(MX_ERR_SHAPE, "the file does not give its shape");
    mx_ndarray *zeros;
    MX_TRY(mx_array_zeros(&shape, dtype == MX_DTYPE_UNKNOWN ? MX_FLOAT32 : dtype, ctx, &zeros));
    const mx_status status = mx_array_list_append(list, input->name, zeros);
    mx_ndarray_release(zeros);
    return status;
}

static mx_status append_inputs(mx_array_list *list, const mx_graph *graph, mx_context ctx) {
    const mx_def **inputs = mx_alloc_zeroed((size_t)graph->num_variables, sizeof(mx_def *));
    if (!inputs) return MX_ERR_MEMORY;
    size_t count = 0;
    for (int i = 0; i < graph->num_variables; i++) {
        const mx_def *variable = graph->nodes[graph->variables[i]].def;
        if (mx_def_tag(variable, MX_INPUT_TAG)) inputs[count++] = variable;
    }
    qsort(inputs, count, sizeof(mx_def *), compare_positions);
    mx_status status = MX_OK;
    for (size_t i = 0; status == MX_OK && i < count; i++)
        if ((status = append_zeros(list, inputs[i], ctx)) != MX_OK) mx_def_blame(inputs[i]);
    mx_free(inputs);
    return status;
}

mx_status mx_model_inputs(const mx_symbol *symbol, mx_context ctx, mx_array_list **out) {
    mx_graph *graph;
    MX_TRY(mx_symbol_flatten(symbol, &graph));
    mx_array_list *list = NULL;
    mx_status status = mx_array_list_create(&list);
    if (status == MX_OK) status = append_inputs(list, graph, ctx);
    mx_graph_free(graph);
    if (status == MX_OK)
        *out = list;
    else
        mx_array_list_free(list);
    return status;
}
