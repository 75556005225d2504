/* Choosing how a call runs. */
#include <string.h>

#include "ops/core/upcalls.h"
#include "ops/sparse/kernel.h"

mx_sparse_plan mx_sparse_plan_for(const mx_call *call) {
    static mx_sparse_rule *const rules[] = {mx_sparse_products, mx_sparse_selections, mx_sparse_copies,
                                            mx_sparse_maps,     mx_sparse_sums,       mx_sparse_updates};
    mx_sparse_plan plan = MX_NO_PLAN;
    for (int i = 0; i < MX_COUNT(rules) && !plan.run && call->num_in > 0; i++) plan = rules[i](call);
    return plan;
}

/* A GPU has dense arrays only, so only a call that demands a sparse one fails there. */
mx_status mx_infer_storage(const mx_call *call, mx_layout *stype) {
    const bool stays_dense = call->ctx.type == MX_GPU && call->op != &mx_op_cast_storage;
    *stype = stays_dense ? MX_PLAIN : mx_sparse_plan_for(call).stype;
    return mx_stype_check(*stype, &call->out[0].shape, call->ctx);
}

mx_dispatch mx_dispatch_of(const mx_call *call) {
    bool is_sparse = false;
    for (int i = 0; i < call->num_in; i++)
        is_sparse |= mx_is_sparse(call->in[i].layout) && !mx_mask_has(call->op->shape_inputs, i);
    for (int i = 0; i < call->num_out; i++) is_sparse |= mx_is_sparse(call->out[i].layout);
    return !is_sparse ? MX_DISPATCH_DENSE : mx_sparse_plan_for(call).run ? MX_DISPATCH_SPARSE : MX_DISPATCH_FALLBACK;
}

const void *mx_call_attr(const mx_call *call, const char *name) {
    for (const mx_attr *attr = call->op->schema; attr && attr->name; attr++)
        if (strcmp(attr->name, name) == 0) return (const char *)call->attrs + attr->offset;
    return NULL;
}
