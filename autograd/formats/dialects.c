/* What other releases and builds of MXNet spell differently from 1.9.1, or mean differently by the same name. */
#include <string.h>

#include "autograd/formats/loader.h"

enum { VERSION_1_7 = 10700, VERSION_2_0 = 20000 };

/* Whether `word` is among some that are separated by spaces. */
static bool is_among(const char *word, const char *words) {
    const size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    return false;
}

static bool says(const mx_json *node, const char *key, const char *value) {
    const char *text = mx_json_text(mx_json_get(mx_json_get(node, "attrs"), key));
    return text && strcmp(text, value) == 0;
}

const mx_op *mx_operator_meant(const mx_loader *l, const mx_json *node, const mx_op *op) {
    static const struct {
        const char *name, *key, *value, *meant;
    } since_2_0[] = {
        {"GroupNorm", NULL, NULL, "_npx_group_norm"},
        {"Concat", "dim", "None", "_npi_concatenate"},
        {"Activation", "act_type", "mish", "mish"},
        {"Activation", "act_type", "log_sigmoid", "log_sigmoid"},
    };
    for (int i = 0; op && l->version >= VERSION_2_0 && i < MX_COUNT(since_2_0); i++)
        if (!strcmp(op->name, since_2_0[i].name) &&
            (!since_2_0[i].key || says(node, since_2_0[i].key, since_2_0[i].value)))
            return mx_op_lookup(since_2_0[i].meant);
    if (op && l->is_np_shape && !l->is_mxlua && is_among(op->name, "_linalg_det _linalg_slogdet"))
        return mx_op_lookup(strcmp(op->name, "_linalg_det") == 0 ? "_npi_det" : "_npi_slogdet");
    return op;
}

const char *mx_attr_meant(const mx_op *op, const char *key) {
    static const struct {
        const char *names, *key, *meant;
    } respelt[] = {
        {"SoftmaxActivation", "type", "mode"},
        {"_npi_concatenate", "dim", "axis"},
        {"sort argsort", "is_ascend_s", "is_ascend"},
        {"_npi_around", "decimal", "decimals"},
        {"_npi_pad", "constant_values", "constant_value"},
    };
    for (int i = 0; i < MX_COUNT(respelt); i++)
        if (strcmp(key, respelt[i].key) == 0 && is_among(op->name, respelt[i].names)) return respelt[i].meant;
    return key;
}

const char *mx_flag_implied(const mx_loader *l, const mx_op *op) {
    return l->version < VERSION_1_7 && is_among(op->name, "_npi_argmax _npi_argmin") ? "keeps_dtype" : NULL;
}

bool mx_attr_says_nothing(const mx_op *op, const char *key, const char *value) {
    static const char *const back_ends[] = {"cudnn_", "cublas_", "mkldnn_", "dnnl_", "onednn_"};
    for (int i = 0; i < MX_COUNT(back_ends); i++)
        if (strncmp(key, back_ends[i], strlen(back_ends[i])) == 0) return true;
    if (is_among(key, "workspace deterministic") || strcmp(value, "None") == 0) return true;
    if (is_among(op->name, "mish log_sigmoid")) return strcmp(key, "act_type") == 0;
    /* MXNet 2.0 gives it the attributes of Pooling, and reads only the size. */
    return strcmp(op->name, "_contrib_AdaptiveAvgPooling2D") == 0 &&
           is_among(key, "kernel pool_type global_pool pooling_convention stride pad count_include_pad layout");
}

/* These keep an integer dtype in 1.9.1, and give float32 in 2.0. */
static const char float_functions[] =
    "_npi_arccos _npi_arccosh _npi_arcsin _npi_arcsinh _npi_arctan _npi_arctanh _npi_cbrt _npi_ceil _npi_cos _npi_cosh "
    "_npi_degrees _npi_exp _npi_expm1 _npi_fix _npi_floor _npi_log _npi_log10 _npi_log1p _npi_log2 _npi_radians "
    "_npi_rint _npi_sin _npi_sinh _npi_sqrt _npi_tan _npi_tanh _npi_trunc";

mx_status mx_promote_first_input(mx_loader *l, const mx_json *node) {
    if (l->version < VERSION_2_0 || !is_among(mx_json_text(mx_json_get(node, "op")), float_functions)) return MX_OK;
    char *name = mx_join_names(mx_json_text(mx_json_get(node, "name")), "floats");
    const mx_entry input = l->inputs[0];
    const mx_op *divide_by_one = mx_op_lookup("_npi_true_divide_scalar");
    const mx_status status =
        name ? mx_graph_apply(l->graph, divide_by_one, NULL, name, &input, 1, l->inputs) : MX_ERR_MEMORY;
    mx_free(name);
    return status;
}
