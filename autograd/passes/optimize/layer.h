/* A convolution or dense layer, plain or already fused, seen in one form. */
#pragma once

#include "autograd/passes/passes.h"
#include "ops/convolution/convolution.h"
#include "ops/product/product.h"

typedef struct mx_layer {
    const mx_op *fused; /* NULL if the node is neither, or is sparse. */
    union {
        mx_fused_conv_attrs conv;
        mx_fused_dense_attrs dense;
    } attrs;
} mx_layer;

static inline mx_layer mx_layer_at(const mx_graph *graph, int n) {
    const mx_op *op = graph->nodes[n].op;
    const void *attrs = graph->nodes[n].attrs;
    if (mx_node_is_sparse(graph, n)) return (mx_layer){0};
    if (op == &mx_op_convolution || op == &mx_op_convolution_v1)
        return (mx_layer){&mx_op_fused_convolution, {.conv = {.conv = *(const mx_conv_attrs *)attrs}}};
    if (op == &mx_op_fully_connected)
        return (mx_layer){&mx_op_fused_fully_connected, {.dense = {.dense = *(const mx_dense_attrs *)attrs}}};
    if (op == &mx_op_fused_convolution) return (mx_layer){op, {.conv = *(const mx_fused_conv_attrs *)attrs}};
    if (op == &mx_op_fused_fully_connected) return (mx_layer){op, {.dense = *(const mx_fused_dense_attrs *)attrs}};
    return (mx_layer){0};
}

static inline mx_fusion *mx_layer_fusion(mx_layer *layer) {
    return layer->fused == &mx_op_fused_convolution ? &layer->attrs.conv.fusion : &layer->attrs.dense.fusion;
}

/* What an epilogue could do in the place of an operator node, or MX_FUSED_NONE. */
mx_fused_activation mx_activation_at(const mx_graph *graph, int n);
