mx_add_layer(autograd ROOMS * USES mx_ops)
