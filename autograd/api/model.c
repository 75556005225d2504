#include "mx/model.h"

#include "autograd/api/signature.h"
#include "autograd/formats/json.h"
#include "autograd/graph/inputs.h"
#include "autograd/graph/map.h"
#include "autograd/graph/symbol.h"
#include "ndarray/base/number.h"
#include "ndarray/io/list.h"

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

/* Of two arrays with one name the later counts, as in binding. */
static mx_status pick_weights(const mx_signature *signature, const mx_array_list *params, mx_map *given,
                              mx_array_list *weights) {
    for (size_t i = 0; i < mx_array_list_count(params); i++)
        if (mx_array_list_name(params, i) && mx_array_list_array(params, i))
            MX_TRY(mx_map_set(given, mx_without_prefix(mx_array_list_name(params, i)), (int)i));
    for (const struct mx_listed_value *p = signature->listed; p->info.kind != MX_VALUE_OUTPUT; p++) {
        const int position = mx_map_get(given, p->name);
        if (position >= 0)
            MX_TRY(mx_array_list_append(weights, p->name, mx_array_list_array(params, (size_t)position)));
        else if (p->info.kind == MX_VALUE_PARAMETER || p->info.kind == MX_VALUE_STATISTIC)
            return mx_fail(MX_ERR_ARGUMENT, "the given arrays lack '%.200s'", p->name);
    }
    mx_array_list_sort(weights);
    return MX_OK;
}

/* A graph that was built in C, or came from MXNet, does not yet say which variables are its inputs. */
static mx_status list_inputs(const mx_signature *signature, const mx_map *given) {
    int position = 0;
    for (const struct mx_listed_value *p = signature->listed; p->info.kind != MX_VALUE_OUTPUT; p++) {
        if (p->info.kind != MX_VALUE_INPUT || mx_map_get(given, p->name) >= 0) continue;
        const mx_number_name place = mx_number_format(position++);
        MX_TRY(mx_graph_amend(signature->graph, p->entry.node, NULL, &(mx_tag){MX_INPUT_TAG, place.text}, 1));
    }
    return MX_OK;
}

mx_status mx_model_save(const char *path, const mx_symbol *symbol, const mx_array_list *params) {
    mx_signature *signature = NULL;
    mx_array_list *weights = NULL;
    mx_map given = {0};
    mx_status status = mx_symbol_signature(symbol, NULL, 0, &signature);
    if (status == MX_OK) status = mx_array_list_create(&weights);
    if (status == MX_OK) status = pick_weights(signature, params, &given, weights);
    if (status == MX_OK) status = list_inputs(signature, &given);
    if (status == MX_OK)
        status = mx_graph_save_with_weights(signature->graph, weights, path);
    else
        mx_error_prepend("cannot save '%s': ", path);
    mx_map_free(&given);
    mx_array_list_free(weights);
    mx_signature_free(signature);
    return status;
}

static bool is_listed_input(const mx_signature *signature, int index) {
    return signature->listed[index].info.kind == MX_VALUE_INPUT &&
           mx_def_tag(mx_signature_def(signature, index), MX_INPUT_TAG);
}

mx_status mx_model_inputs(const mx_symbol *symbol, mx_context ctx, mx_array_list **out) {
    mx_signature *signature;
    MX_TRY(mx_symbol_signature(symbol, NULL, 0, &signature));
    const mx_status status = mx_signature_make_zeros(signature, is_listed_input, ctx, out);
    mx_signature_free(signature);
    return status;
}
