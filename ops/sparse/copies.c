/* cast_storage, and the other operators that copy, convert or clear a sparse array. */
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/sparse/kernel.h"

typedef struct cast_storage_attrs {
    int stype;
} cast_storage_attrs;

static const mx_attr cast_storage_schema[] = {
    {MX_FIELD(cast_storage_attrs, stype, CHOICE), MX_CHOICES("csr", "default", "row_sparse"),
     .doc = "The storage type of the result."},
    {0},
};

static mx_layout chosen_stype(const void *attrs) {
    return (const mx_layout[]){MX_CSR, MX_PLAIN, MX_ROW_SPARSE}[((const cast_storage_attrs *)attrs)->stype];
}

static mx_status cast_storage_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape(s));
    return mx_stype_check(chosen_stype(s->attrs), &s->in[0], MX_HOST);
}

static void cast_storage_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) { dx[0] = g->dy[0]; }

MX_OP(cast_storage) = {
    .name = "cast_storage",
    .aliases = {"_sparse_cast_storage"},
    .family = "sparse",
    .doc = "A copy in another storage type, which leaves out zero elements for csr and zero rows for row_sparse.",
    MX_SCHEMA(cast_storage_attrs, cast_storage_schema),
    .inputs = {"data"},
    .infer_shape = cast_storage_shape,
    .makes_sparse = true,
    MX_ELEMENTWISE,
    .dtypes = MX_ALL_DTYPES,
    MX_COPY_KERNELS,
    .grad = cast_storage_grad,
};

static mx_status copy(const mx_call *call, mx_spares *spares) { return mx_sparse_assign(call->out, call->in); }
static mx_status store(const mx_call *call, mx_spares *spares) { return mx_sparse_assign(call->in, call->in + 1); }
static mx_status clear(const mx_call *call, mx_spares *spares) { return mx_sparse_clear(call->out); }

static bool is_copy(const mx_call *call) {
    const mx_shape *from = &call->in[0].shape;
    if (call->op->flags & MX_OP_VIEW) return mx_shape_is_known(from) && mx_shape_equal(from, &call->out[0].shape);
    return call->op->cpu == mx_copy_kernel && mx_shapes_may_match(*from, call->out[0].shape);
}

mx_sparse_plan mx_sparse_copies(const mx_call *call) {
    const mx_op *op = call->op;
    const mx_layout held = call->out[0].layout, kept = mx_is_sparse(held) ? held : mx_stype_of(call->in[0].layout);
    if (op == &mx_op_cast_storage) return (mx_sparse_plan){copy, .stype = chosen_stype(call->attrs)};
    if (op == &mx_op_store) return (mx_sparse_plan){.run = store};
    if (op == &mx_op_zeros_like) return (mx_sparse_plan){clear, .stype = kept};
    return call->num_out == 1 && is_copy(call) ? (mx_sparse_plan){copy, .stype = kept} : MX_NO_PLAN;
}
