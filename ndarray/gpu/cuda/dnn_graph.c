#include "ndarray/gpu/cuda/dnn_graph.h"

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

mx_status mx_dnn_check(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return MX_OK;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return mx_fail(MX_ERR_MEMORY, "out of memory in cuDNN");
    char reason[512] = "";
    mx_dnn.GetLastErrorString(reason, sizeof reason);
    const bool unsupported =
        CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED || status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
    return mx_fail(unsupported ? MX_ERR_UNSUPPORTED : MX_ERR_DEVICE, "%s (%s)", mx_dnn.GetErrorString(status), reason);
}

cudnnDataType_t mx_dnn_type(mx_dtype dtype) {
    switch (dtype) {
    case MX_FLOAT64: return CUDNN_DATA_DOUBLE;
    case MX_FLOAT16: return CUDNN_DATA_HALF;
    case MX_BFLOAT16: return CUDNN_DATA_BFLOAT16;
    default: return CUDNN_DATA_FLOAT;
    }
}

mx_dnn_object mx_dnn_create(mx_dnn_graph *g, cudnnBackendDescriptorType_t type) {
    mx_dnn_object object = NULL;
    if (g->status == MX_OK && !mx_reserve(&g->owned, &g->owned_capacity, g->num_owned + 1, sizeof object))
        g->status = MX_ERR_MEMORY;
    if (g->status == MX_OK) g->status = mx_dnn_check(mx_dnn.BackendCreateDescriptor(type, &object));
    if (g->status == MX_OK) g->owned[g->num_owned++] = object;
    return object;
}

void mx_dnn_set(mx_dnn_graph *g, mx_dnn_object object, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (g->status == MX_OK) g->status = mx_dnn_check(mx_dnn.BackendSetAttribute(object, name, type, count, values));
}

void mx_dnn_link(mx_dnn_graph *g, mx_dnn_object object, cudnnBackendAttributeName_t name, mx_dnn_object other) {
    mx_dnn_set(g, object, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

mx_dnn_object mx_dnn_finish(mx_dnn_graph *g, mx_dnn_object object) {
    if (g->status == MX_OK) g->status = mx_dnn_check(mx_dnn.BackendFinalize(object));
    return object;
}

void mx_dnn_add_operation(mx_dnn_graph *g, mx_dnn_object operation) {
    g->operations[g->num_operations++] = mx_dnn_finish(g, operation);
}

void mx_dnn_unwind(mx_dnn_graph *g, size_t keep) {
    while (g->num_owned > keep) (void)mx_dnn.BackendDestroyDescriptor(g->owned[--g->num_owned]);
}

mx_dnn_form mx_dnn_dense(mx_dnn_form form) {
    int64_t stride = 1;
    for (int axis = form.rank - 1; axis >= 0; stride *= form.dims[axis--]) form.strides[axis] = stride;
    return form;
}

mx_dnn_object mx_dnn_tensor(mx_dnn_graph *g, mx_dnn_form form, mx_dnn_binding binding) {
    const int64_t id = ++g->num_tensors;
    const bool is_virtual = binding.source == MX_DNN_VIRTUAL;
    const bool by_value = binding.source == MX_DNN_ALPHA || binding.source == MX_DNN_CONSTANT;
    if (!is_virtual) {
        g->bound_ids[g->num_bindings] = id;
        g->bindings[g->num_bindings++] = binding;
    }
    mx_dnn_object tensor = mx_dnn_create(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &form.type);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, form.rank, form.dims);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, form.rank, form.strides);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &g->alignment);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    mx_dnn_set(g, tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    return mx_dnn_finish(g, tensor);
}
