/* The MXPred functions. */
#include <stdlib.h>
#include <string.h>

#include "shim.h"

typedef struct predictor {
    mx_symbol *symbol;
    mx_context ctx;
    mx_array_list *params; /* With no prefixes. Predictors that are made from this one share the arrays. */
    mx_array_list *inputs; /* Those that the host has declared or set. No other predictor has them. */
    mx_exec *exec;
    uint32_t dims[MOST_DIMS];
} predictor;

typedef struct request {
    const char *json;
    const void *params;
    int params_size, device_type, device_id;
    uint32_t num_inputs;
    const char **names;
    const uint32_t *starts, *dims;
    uint32_t num_dtypes, num_outputs;
    const char **dtype_names, **output_names;
    const int *dtypes;
} request;

static mx_dtype dtype_for(const request *r, const char *name, mx_dtype preset) {
    for (uint32_t i = 0; i < r->num_dtypes; i++)
        if (strcmp(r->dtype_names[i], name) == 0) return (mx_dtype)r->dtypes[i];
    return preset;
}

static bool is_input(const request *r, const char *name) {
    for (uint32_t i = 0; i < r->num_inputs; i++)
        if (strcmp(r->names[i], name) == 0) return true;
    return false;
}

static mx_status add_param(predictor *p, const request *r, const char *name, mx_ndarray *array) {
    if (!name) return refuse("expected parameters with names");
    if (strncmp(name, "arg:", 4) == 0 || strncmp(name, "aux:", 4) == 0) name += 4;
    if (!array) return MX_OK;
    mx_ndarray *placed = NULL;
    mx_status status = convert(array, dtype_for(r, name, mx_ndarray_dtype(array)), p->ctx, &placed);
    if (status == MX_OK) status = mx_array_list_append(p->params, name, placed);
    mx_ndarray_release(placed);
    return status;
}

/* A model with no parameters may come with no file. */
static mx_status add_params(predictor *p, const request *r) {
    mx_array_list *loaded = NULL;
    mx_status status = r->params_size ? load_params(r->params, r->params_size, &loaded) : MX_OK;
    for (size_t i = 0; status == MX_OK && loaded && i < mx_array_list_count(loaded); i++)
        status = add_param(p, r, mx_array_list_name(loaded, i), mx_array_list_array(loaded, i));
    mx_array_list_free(loaded);
    return status;
}

/* Adds an input that starts with the elements of `old`, which may be NULL. As in MXNet, one that shrinks keeps the
 * first of them. Zeros follow them in one that grows. */
static mx_status add_input(predictor *p, const char *name, const int64_t *dims, int rank, mx_dtype dtype,
                           const mx_ndarray *old) {
    mx_ndarray *array = NULL;
    mx_status status = mx_ndarray_create(dims, rank, dtype, p->ctx, &array);
    if (status == MX_OK) status = old ? copy_elements(array, old) : mx_invoke("zeros_like", &array, 1, NULL, &array, 1);
    if (status == MX_OK) status = mx_array_list_append(p->inputs, name, array);
    mx_ndarray_release(array);
    return status;
}

static mx_status add_requested_input(predictor *p, const request *r, uint32_t i, const predictor *model) {
    const char *name = r->names[i];
    const uint32_t rank = r->starts[i + 1] - r->starts[i];
    if (rank > MOST_DIMS) return refuse("expected at most %d dimensions for '%s', got %u", MOST_DIMS, name, rank);
    int64_t dims[MOST_DIMS];
    for (uint32_t axis = 0; axis < rank; axis++) dims[axis] = r->dims[r->starts[i] + axis];
    const mx_ndarray *old = model ? mx_array_list_find(model->inputs, name) : NULL;
    if (!old) old = mx_array_list_find(p->params, name);
    const mx_dtype dtype = dtype_for(r, name, model && old ? mx_ndarray_dtype(old) : MX_FLOAT32);
    return add_input(p, name, dims, (int)rank, dtype, old);
}

/* The request's inputs, and with their old shapes any others that `model` has. */
static mx_status add_inputs(predictor *p, const request *r, const predictor *model, bool keeps_labels) {
    mx_array_list_free(p->inputs);
    p->inputs = NULL;
    mx_status status = mx_array_list_create(&p->inputs);
    for (uint32_t i = 0; status == MX_OK && i < r->num_inputs; i++) status = add_requested_input(p, r, i, model);
    for (size_t i = 0; status == MX_OK && model && i < mx_array_list_count(model->inputs); i++) {
        const char *name = mx_array_list_name(model->inputs, i);
        const mx_ndarray *old = mx_array_list_array(model->inputs, i);
        if (!is_input(r, name) && (keeps_labels || !mx_array_list_find(mx_exec_labels(model->exec), name)))
            status = add_input(p, name, mx_ndarray_dims(old), mx_ndarray_rank(old), mx_ndarray_dtype(old), old);
    }
    return status;
}

static mx_status append_all(mx_array_list *to, const mx_array_list *from) {
    mx_status status = MX_OK;
    for (size_t i = 0; status == MX_OK && i < mx_array_list_count(from); i++)
        status = mx_array_list_append(to, mx_array_list_name(from, i), mx_array_list_array(from, i));
    return status;
}

/* The inputs are bound in one list with the parameters, since MXNet ignores an input that the graph lacks. Of two
 * arrays with one name, the later counts. */
static mx_status bind_all(predictor *p, const request *r, const predictor *model, bool keeps_labels) {
    mx_array_list *all = NULL;
    mx_status status = add_inputs(p, r, model, keeps_labels);
    if (status == MX_OK) status = mx_array_list_create(&all);
    if (status == MX_OK) status = append_all(all, p->params);
    if (status == MX_OK) status = append_all(all, p->inputs);
    if (status == MX_OK) status = mx_exec_bind(p->symbol, p->ctx, NULL, all, 0, &p->exec);
    mx_array_list_free(all);
    return status;
}

static mx_status load(predictor *p, const request *r) {
    enum { PINNED_CPU = 3 };
    if (!r->json) return refuse("expected a graph in JSON or a predictor, got NULL");
    p->ctx = (mx_context){r->device_type == PINNED_CPU ? MX_CPU : (mx_device_type)r->device_type, r->device_id};
    mx_status status = mx_symbol_load_memory(r->json, strlen(r->json), &p->symbol);
    if (status == MX_OK && r->num_outputs) {
        mx_symbol *whole = p->symbol;
        status = mx_symbol_select(whole, r->output_names, (int)r->num_outputs, &p->symbol);
        if (status == MX_OK) mx_symbol_free(whole);
    }
    return status == MX_OK ? add_params(p, r) : status;
}

static mx_status inherit(predictor *p, const predictor *model) {
    p->ctx = model->ctx;
    const mx_status status = mx_symbol_copy(model->symbol, &p->symbol);
    return status == MX_OK ? append_all(p->params, model->params) : status;
}

/* From the request's files, or like `model` but with the request's inputs. */
static int create(const request *r, const predictor *model, PredictorHandle *out) {
    predictor *p = calloc(1, sizeof *p);
    if (!p) return result_of(out_of_memory());
    mx_status status = mx_array_list_create(&p->params);
    if (status == MX_OK) status = model ? inherit(p, model) : load(p, r);
    if (status == MX_OK) status = bind_all(p, r, model, true);
    /* A label that was not named follows its batch. */
    if (status == MX_ERR_SHAPE && model) status = bind_all(p, r, model, false);
    if (status == MX_OK)
        *out = p;
    else
        MXPredFree(p);
    return result_of(status);
}

/* The parameters that every MXPredCreate function starts with. */
#define COMMON_FIELDS                                                                                               \
    .json = json, .params = params, .params_size = params_size, .device_type = device_type, .device_id = device_id, \
    .num_inputs = num_inputs, .names = names, .starts = starts, .dims = dims

int MXPredCreate(const char *json, const void *params, int params_size, int device_type, int device_id,
                 uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                 PredictorHandle *out) {
    return create(&(request){COMMON_FIELDS}, NULL, out);
}

int MXPredCreateEx(const char *json, const void *params, int params_size, int device_type, int device_id,
                   uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                   uint32_t num_dtypes, const char **dtype_names, const int *dtypes, PredictorHandle *out) {
    return create(&(request){COMMON_FIELDS, .num_dtypes = num_dtypes, .dtype_names = dtype_names, .dtypes = dtypes},
                  NULL, out);
}

int MXPredCreatePartialOut(const char *json, const void *params, int params_size, int device_type, int device_id,
                           uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                           uint32_t num_outputs, const char **output_names, PredictorHandle *out) {
    return create(&(request){COMMON_FIELDS, .num_outputs = num_outputs, .output_names = output_names}, NULL, out);
}

int MXPredCreateMultiThread(const char *json, const void *params, int params_size, int device_type, int device_id,
                            uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                            int num_threads, PredictorHandle *out) {
    if (num_threads < 1) return result_of(refuse("expected at least one thread, got %d", num_threads));
    for (int i = 0; i < num_threads; i++) {
        if (create(&(request){COMMON_FIELDS}, i ? out[0] : NULL, &out[i]) == 0) continue;
        while (i-- > 0) MXPredFree(out[i]);
        return -1;
    }
    return 0;
}

int MXPredReshape(uint32_t num_inputs, const char **names, const uint32_t *starts, const uint32_t *dims,
                  PredictorHandle handle, PredictorHandle *out) {
    return create(&(request){.num_inputs = num_inputs, .names = names, .starts = starts, .dims = dims}, handle, out);
}

int MXPredFree(PredictorHandle handle) {
    predictor *p = handle;
    if (!p) return 0;
    mx_exec_free(p->exec);
    mx_array_list_free(p->params);
    mx_array_list_free(p->inputs);
    mx_symbol_free(p->symbol);
    free(p);
    return 0;
}

/* NULL, with the message set, if there is none. */
static mx_ndarray *output_of(const predictor *p, uint32_t index) {
    const mx_array_list *outputs = mx_exec_outputs(p->exec);
    mx_ndarray *output = mx_array_list_array(outputs, index);
    if (!output) refuse("expected an output index below %zu, got %u", mx_array_list_count(outputs), index);
    return output;
}

int MXPredGetOutputShape(PredictorHandle handle, uint32_t index, uint32_t **dims, uint32_t *rank) {
    predictor *p = handle;
    const mx_ndarray *output = output_of(p, index);
    if (!output || narrow_shape(output, p->dims) != MX_OK) return -1;
    *dims = p->dims;
    *rank = (uint32_t)mx_ndarray_rank(output);
    return 0;
}

int MXPredGetOutputType(PredictorHandle handle, uint32_t index, int *dtype) {
    const mx_ndarray *output = output_of(handle, index);
    if (output) *dtype = mx_ndarray_dtype(output);
    return output ? 0 : -1;
}

int MXPredGetOutput(PredictorHandle handle, uint32_t index, float *data, uint32_t count) {
    const mx_ndarray *output = output_of(handle, index);
    return output ? result_of(mx_ndarray_read(output, data, mx_ndarray_dtype(output), count)) : -1;
}

int MXPredSetInput(PredictorHandle handle, const char *name, const float *data, uint32_t count) {
    const predictor *p = handle;
    mx_ndarray *input = mx_array_list_find(mx_exec_variables(p->exec), name);
    if (!input) return result_of(refuse("the graph has no input '%s'", name));
    mx_status status = mx_ndarray_write(input, data, mx_ndarray_dtype(input), count);
    if (status == MX_OK && !mx_array_list_find(p->inputs, name) && !mx_array_list_find(p->params, name))
        status = mx_array_list_append(p->inputs, name, input);
    return result_of(status);
}

int MXPredForward(PredictorHandle handle) { return result_of(mx_exec_forward(((predictor *)handle)->exec, false)); }

int MXPredPartialForward(PredictorHandle handle, int step, int *steps_left) {
    *steps_left = 0;
    return step == 0 ? MXPredForward(handle) : 0;
}

int MXPredSetMonitorCallback(PredictorHandle handle, PredMonitorCallback callback, void *context, bool monitors_all) {
    return result_of(refuse("MXPredSetMonitorCallback is not supported; MXPredCreatePartialOut gives inner outputs"));
}
