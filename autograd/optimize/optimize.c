#include "autograd/optimize/pattern.h"
#include "autograd/passes/passes.h"

const mx_optimizer mx_optimizers[] = {
    {"RemoveIdentities", mx_remove_identities},
    {"ShareSubexpressions", mx_share_subexpressions},
    {"FoldTransposes", mx_fold_transposes},
    {"FoldBatchNorm", mx_fold_batch_norm},
    {"ShrinkPooledGradients", mx_shrink_pooled_gradients},
    {"FuseBatchNormReLU", mx_fuse_batch_norm_relu},
    {"FuseEpilogues", mx_fuse_epilogues},
    {"FoldConstants", mx_fold_constants},
    {"PackWeights", mx_pack_weights},
    {"FusePointwise", mx_fuse_pointwise},
    {"RemoveDeadNodes", mx_remove_dead_nodes},
    {"JoinUpdates", NULL},
    {"CarryChannelsLast", NULL},
    {0},
};

mx_status mx_optimize(mx_graph **graph, mx_mask skipped) {
    for (int i = 0; mx_optimizers[i].name; i++)
        if (mx_optimizers[i].run && !mx_mask_has(skipped, i)) MX_TRY(mx_optimizers[i].run(graph));
    return MX_OK;
}

bool mx_carries_channels_last(mx_mask skipped) { return !mx_mask_has(skipped, MX_COUNT(mx_optimizers) - 2); }
