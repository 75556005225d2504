mx_add_layer(autograd ROOMS * passes/optimize USES mx_ops)
