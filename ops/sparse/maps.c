/* Elementwise operators on stored values, where what is not stored stays zero. */
#include <string.h>

#include "ops/elementwise/elementwise.h"
#include "ops/sparse/kernel.h"

static const mx_attr scalar_schema[] = {
    {MX_FIELD(mx_scalar_attrs, scalar, NUMBER), .preset = "1",
     .doc = "The number, which is cast to the array's dtype."},
    {MX_IGNORED(is_int)},
    {0},
};

static mx_pointwise with_scalar(const mx_op *op, const void *attrs) {
    return (mx_pointwise){op->variant, MX_SCALAR_IS_B, ((const mx_scalar_attrs *)attrs)->scalar};
}

#define SCATTERS(id) \
    .family = "sparse", MX_ELEMENTWISE, MX_POINTWISE_KERNELS, .grad = mx_pointwise_grad, .variant = &mx_formula_##id
#define WITH_SCALAR .inputs = {"data"}, MX_SCHEMA(mx_scalar_attrs, scalar_schema), .pointwise = with_scalar

MX_OP(scatter_add_scalar) = {
    .name = "_scatter_plus_scalar",
    .doc = "x + scalar, for the elements that x stores.",
    SCATTERS(add),
    WITH_SCALAR,
};

MX_OP(scatter_sub_scalar) = {
    .name = "_scatter_minus_scalar",
    .doc = "x - scalar, for the elements that x stores.",
    SCATTERS(sub),
    WITH_SCALAR,
};

MX_OP(scatter_div) = {
    .name = "_scatter_elemwise_div",
    .doc = "a / b, for equal shapes. Of a row_sparse a, only the rows that it stores.",
    .inputs = {"lhs", "rhs"},
    SCATTERS(div),
    .pointwise = mx_formula_of_variant,
};

static mx_status map_stored(const mx_call *call, mx_spares *spares) {
    const mx_tensor values = mx_values_of(call->in);
    MX_TRY(mx_sparse_follow(call->out, call->in));
    return mx_apply_dense(call->op, call->attrs, mx_values_of(call->out), 1, &values);
}

/* The elements of a dense array that meet the stored ones of a csr matrix when it is broadcast to that. */
static void gather_for_csr(char *to, const mx_tensor *dense, const mx_lines *lines) {
    const int rank = dense->shape.rank;
    const int64_t rows = rank == 2 ? dense->shape.dims[0] : 1, columns = rank ? dense->shape.dims[rank - 1] : 1;
    const size_t size = mx_dtype_size(dense->dtype);
    for (int64_t line = 0; line < lines->count; line++) {
        const char *row = (const char *)dense->data + (rows == 1 ? 0 : line * columns) * size;
        for (int64_t at = lines->starts[line]; at < lines->starts[line + 1]; at++)
            memcpy(to + at * size, row + (columns == 1 ? 0 : lines->indices[at]) * size, size);
    }
}

/* What `operand` has at the items that `pattern` stores, in a shape that broadcasts to theirs. */
static mx_status meet(mx_spares *spares, const mx_tensor *operand, const mx_tensor *pattern, mx_tensor *values) {
    const bool is_sparse = mx_is_sparse(operand->layout), is_by_rows = pattern->layout == MX_ROW_SPARSE;
    const mx_lines lines = mx_lines_of(pattern);
    *values = is_sparse ? mx_values_of(operand) : *operand;
    if (is_sparse ? mx_indices_of(operand) == lines.indices
                  : is_by_rows && (operand->shape.rank < pattern->shape.rank || operand->shape.dims[0] != lines.length))
        return MX_OK;
    const mx_tensor wanted = {pattern->data, is_by_rows ? operand->shape : pattern->shape, operand->dtype,
                              pattern->layout};
    const mx_shape shape = mx_sparse_values_shape(&wanted, lines.num_stored);
    MX_TRY(mx_spare(spares, &shape, operand->dtype, MX_PLAIN, values));
    if (is_sparse || is_by_rows)
        mx_sparse_gather(values->data, operand, &wanted);
    else
        gather_for_csr(values->data, operand, &lines);
    return MX_OK;
}

/* Fills in the values of an output that has its pattern. */
static mx_status combine(const mx_call *call, mx_spares *spares) {
    mx_tensor values[2];
    for (int i = 0; i < 2; i++) MX_TRY(meet(spares, &call->in[i], call->out, &values[i]));
    return mx_apply_dense(call->op, call->attrs, mx_values_of(call->out), 2, values);
}

static mx_status combine_on_either(const mx_call *call, mx_spares *spares) {
    MX_TRY(mx_sparse_follow(call->out, &call->in[0]));
    MX_TRY(mx_sparse_widen(call->out, &call->in[1]));
    return combine(call, spares);
}

static mx_status combine_on_one(const mx_call *call, mx_spares *spares) {
    MX_TRY(mx_sparse_follow(call->out, &call->in[!mx_is_sparse(call->in[0].layout)]));
    return combine(call, spares);
}

static mx_status add_all(const mx_call *call, mx_spares *spares) {
    if (call->out->data != call->in->data) MX_TRY(mx_sparse_assign(call->out, call->in));
    for (int i = 1; i < call->num_in; i++) MX_TRY(mx_sparse_accumulate(call->out, &call->in[i]));
    return MX_OK;
}

static mx_status subtract_from_dense(const mx_call *call, mx_spares *spares) {
    mx_tensor touched, values[2];
    MX_TRY(mx_spare(spares, &call->out->shape, call->out->dtype, call->in[1].layout, &touched));
    MX_TRY(mx_sparse_follow(&touched, &call->in[1]));
    for (int i = 0; i < 2; i++) MX_TRY(meet(spares, &call->in[i], &touched, &values[i]));
    MX_TRY(mx_apply_dense(call->op, call->attrs, mx_values_of(&touched), 2, values));
    if (call->out->data != call->in->data) mx_tensor_assign(call->out, call->in);
    return mx_sparse_put(call->out, &touched);
}

static bool gives_zero_for_zeros(const mx_pointwise *p, mx_dtype dtype) {
    const double scalar = dtype == MX_DTYPE_UNKNOWN ? p->scalar.real : mx_scalar_for(p->scalar, dtype).real;
    const double a = p->scalar_role == MX_SCALAR_IS_A ? scalar : 0, b = p->scalar_role == MX_SCALAR_IS_B ? scalar : 0;
    double result;
    p->formula->loops[MX_BOTH_ADVANCE][MX_INSTANCE_FLOAT64](1, &result, &a, &b);
    return result == 0;
}

static bool keeps_zeros(const mx_call *call, const mx_pointwise *p) {
    if (call->op != &mx_op_clip) return p->formula && gives_zero_for_zeros(p, call->out[0].dtype);
    const mx_clip_attrs *range = call->attrs;
    return range->a_min.real <= 0 && range->a_max.real >= 0;
}

static mx_sparse_plan plan_sum(const mx_call *call) {
    mx_layout stype = mx_stype_of(call->in[0].layout);
    for (int i = 1; i < call->num_in; i++)
        if (call->in[i].layout != stype) stype = MX_PLAIN;
    return (mx_sparse_plan){add_all, stype, .works_in_place = stype == MX_PLAIN};
}

/* As in every sparse library, a zero that is not stored stays zero beside an infinity or NaN. */
static bool is_scaled_by_other(const mx_call *call, const mx_formula *formula, int sparse) {
    const mx_tensor *other = &call->in[!sparse];
    if (mx_is_sparse(other->layout) || !mx_shapes_may_match(call->in[sparse].shape, call->out[0].shape)) return false;
    if (formula == &mx_formula_div) return sparse == 0 && !mx_shapes_may_match(other->shape, call->out[0].shape);
    return formula == &mx_formula_mul || formula == &mx_formula_chain;
}

static mx_sparse_plan plan_pair(const mx_call *call, const mx_pointwise *p) {
    const mx_layout a = mx_stype_of(call->in[0].layout), b = mx_stype_of(call->in[1].layout);
    const int sparse = a == MX_PLAIN;
    if (call->op == &mx_op_scatter_div && a == MX_ROW_SPARSE)
        return (mx_sparse_plan){combine_on_one, a, .made_dense = b == MX_CSR ? MX_AT(1) : 0};
    if (a != b && is_scaled_by_other(call, p->formula, sparse))
        return (mx_sparse_plan){combine_on_one, .stype = sparse ? b : a};
    if (!mx_shapes_may_match(call->in[0].shape, call->in[1].shape)) return MX_NO_PLAN;
    if (a == b)
        return a != MX_PLAIN && keeps_zeros(call, p) ? (mx_sparse_plan){combine_on_either, .stype = a} : MX_NO_PLAN;
    if (p->formula == &mx_formula_add) return plan_sum(call);
    if (p->formula != &mx_formula_sub) return MX_NO_PLAN;
    return b == MX_PLAIN ? (mx_sparse_plan){mx_dense_after_all, .made_dense = MX_EVERY}
                         : (mx_sparse_plan){subtract_from_dense, .made_dense = MX_AT(0), .works_in_place = true};
}

mx_sparse_plan mx_sparse_maps(const mx_call *call) {
    const mx_op *op = call->op;
    if (op == &mx_op_add_n) return plan_sum(call);
    if (call->num_out != 1 || (op->flags & MX_OP_RANDOM)) return MX_NO_PLAN;
    const mx_pointwise p = mx_op_pointwise(op, call->attrs);
    if (call->num_in == 2 && p.formula) return plan_pair(call, &p);
    const bool scatters = op == &mx_op_scatter_add_scalar || op == &mx_op_scatter_sub_scalar;
    if (call->num_in != 1 || !mx_is_sparse(call->in[0].layout) || !(scatters || keeps_zeros(call, &p)))
        return MX_NO_PLAN;
    return (mx_sparse_plan){map_stored, .stype = call->in[0].layout};
}
