/* Convolution and its two gradients, each a cuDNN graph of one operation. */
#include "ndarray/gpu/cuda/dnn_graph.h"

/* cuDNN names the same six things anew for each direction. */
typedef struct direction {
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t operands[3], geometry, alpha, beta;
} direction;

#define DIRECTION(operation, prefix, x, w, y) \
    { operation, {prefix##x, prefix##w, prefix##y}, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA }

static const direction directions[] = {
    [MX_GPU_CONVOLUTION] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    [MX_GPU_CONVOLUTION_DATA] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
    [MX_GPU_CONVOLUTION_FILTER] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
};

static mx_dnn_form form_of(const mx_gpu_task *task, int operand) {
    const mx_shape shape = mx_gpu_convolution_shape(&task->convolution, operand);
    mx_dnn_form form = {.type = mx_dnn_type(task->dtype), .rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) form.dims[axis] = shape.dims[axis];
    form = mx_dnn_dense(form);
    if (task->convolution.layout == MX_PLAIN) return form;
    form.strides[1] = 1;
    for (int axis = 2; axis < form.rank; axis++) form.strides[axis] *= form.dims[1];
    return form;
}

/* The number of groups is not among these: cuDNN takes it from the channels of X and of W. */
static mx_dnn_object geometry_of(mx_dnn_graph *g, const mx_gpu_convolution *c, cudnnDataType_t arithmetic) {
    mx_dnn_object geometry = mx_dnn_create(g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &arithmetic);
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
               &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &(int64_t){c->rank});
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, c->rank, c->pad);
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, c->rank, c->pad);
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, c->rank, c->dilation);
    mx_dnn_set(g, geometry, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, c->rank, c->stride);
    return mx_dnn_finish(g, geometry);
}

static void set_factor(mx_dnn_graph *g, mx_dnn_object operation, cudnnBackendAttributeName_t name, bool doubles,
                       double value) {
    if (doubles)
        mx_dnn_set(g, operation, name, CUDNN_TYPE_DOUBLE, 1, &value);
    else
        mx_dnn_set(g, operation, name, CUDNN_TYPE_FLOAT, 1, &(float){(float)value});
}

void mx_dnn_write_convolution(mx_dnn_graph *g, const mx_gpu_task *task) {
    const direction *names = &directions[task->kind];
    const bool doubles = task->dtype == MX_FLOAT64;
    mx_dnn_object operation = mx_dnn_create(g, names->operation);
    for (int operand = MX_GPU_X; operand <= MX_GPU_Y; operand++)
        mx_dnn_link(g, operation, names->operands[operand], mx_dnn_operand(g, form_of(task, operand), operand));
    mx_dnn_link(g, operation, names->geometry,
                geometry_of(g, &task->convolution, doubles ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
    set_factor(g, operation, names->alpha, doubles, 1);
    set_factor(g, operation, names->beta, doubles, task->convolution.accumulates ? 1 : 0);
    mx_dnn_add_operation(g, operation);
}
