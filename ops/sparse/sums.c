/* Sums, means, norms and counts of stored values. */
#include "ops/elementwise/rules.h"
#include "ops/reduce/reduce.h"
#include "ops/sparse/kernel.h"

extern const mx_op mx_op_norm, mx_op_multi_sum_sq;

static mx_status square_sum_shape(const mx_shapes *s) { return mx_infer_reduced(s, s->attrs); }

static mx_status square_sum_kernel(const mx_call *call) {
    return mx_reduce_kernel(call, call->attrs, (mx_reduction){.fold = MX_FOLD_SQUARE_SUM}, 0);
}

static void square_sum_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_value dy = MX_APPLY(builder, cast_like, NULL, g->dy[0], g->in[0]);
    dx[0] = MUL(g->in[0], MX_APPLY(builder, keep_dims, g->attrs, TIMES(dy, 2), g->in[0]));
}

MX_OP(square_sum) = {
    .name = "_square_sum",
    .family = "sparse",
    .doc = "The sum of squares over some axes. With keepdims, rows of a row_sparse array give a row_sparse result.",
    .autocast = MX_AUTOCAST_FLOAT32,
    MX_PROMOTES,
    MX_SCHEMA(mx_reduce_attrs, mx_reduce_schema),
    .inputs = {"data"},
    .infer_shape = square_sum_shape,
    .infer_dtype = mx_infer_total_dtype,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_AT(0),
    MX_REDUCES_ON_ANY_DEVICE(square_sum_kernel),
    .grad = square_sum_grad,
};

typedef struct count_attrs {
    int64_t axis;
} count_attrs;

static const mx_attr count_schema[] = {
    {MX_FIELD(count_attrs, axis, INT), .preset = "None", .doc = "0 counts in each column, 1 in each row, None in all."},
    {0},
};

static mx_reduce_attrs counted(const count_attrs *a) {
    return (mx_reduce_attrs){.axis = {a->axis != MX_NONE, {a->axis}}};
}

static mx_status count_shape(const mx_shapes *s) {
    const mx_reduce_attrs reduction = counted(s->attrs);
    MX_TRY(mx_expect_input(s, 0, mx_shape_of_rank(2)));
    return mx_infer_reduced(s, &reduction);
}

static mx_status count_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, MX_INT64); }

/* The steps from one result to the next, as a matrix's row and its column advance. */
typedef struct strides {
    int64_t row, column;
} strides;

static strides strides_for(mx_axes axes, int64_t columns) {
    const bool keeps_rows = !(axes & 1), keeps_columns = !(axes & 2);
    return (strides){keeps_rows * (keeps_columns ? columns : 1), keeps_columns};
}

static mx_status count_cpu(const mx_call *call) {
    const mx_reduce_attrs reduction = counted(call->attrs);
    const int64_t rows = call->in[0].shape.dims[0], columns = call->in[0].shape.dims[1];
    mx_axes axes;
    MX_TRY(mx_reduce_axes(&reduction, 2, &axes));
    const strides step = strides_for(axes, columns);
    const double *elements = call->in[0].data;
    int64_t *counts = call->out[0].data;
    mx_tensor_fill(call->out, 0);
    for (int64_t row = 0; columns && row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            counts[row * step.row + column * step.column] += *elements++ != 0;
    return MX_OK;
}

MX_OP(count_stored) = {
    .name = "_contrib_getnnz",
    .family = "sparse",
    .doc = "How many elements a csr matrix stores, zeros included. Of another matrix, how many are not zero.",
    MX_SCHEMA(count_attrs, count_schema),
    .inputs = {"data"},
    .infer_shape = count_shape,
    .infer_dtype = count_dtype,
    .dtypes = MX_DTYPE_BIT(MX_FLOAT64),
    .raw_outputs = MX_EVERY,
    .cpu = count_cpu,
    .grad = mx_zero_grad,
};

static mx_reduce_attrs reduction_of(const mx_call *call) {
    if (call->op == &mx_op_count_stored) return counted(call->attrs);
    if (call->op != &mx_op_norm) return *(const mx_reduce_attrs *)call->attrs;
    return (mx_reduce_attrs){.axis = *(const mx_ints *)mx_call_attr(call, "axis")};
}

/* How many elements, stored or not, go into each result. */
static double terms_of_each(const mx_call *call) {
    return (double)mx_tensor_size(&call->in[0]) / (double)mx_tensor_size(&call->out[0]);
}

/* The terms and the sums are both int64, or both float64. */
static void add_up_lines(const mx_lines *lines, strides step, const mx_tensor *terms, const mx_tensor *sums) {
    mx_tensor_fill(sums, 0);
    for (int64_t line = 0; line < lines->count; line++) {
        for (int64_t at = lines->starts[line]; at < lines->starts[line + 1]; at++) {
            const int64_t to = line * step.row + lines->indices[at] * step.column;
            if (sums->dtype == MX_INT64)
                ((int64_t *)sums->data)[to] += ((const int64_t *)terms->data)[at];
            else
                ((double *)sums->data)[to] += ((const double *)terms->data)[at];
        }
    }
}

static mx_status reduce_csr(const mx_call *call, mx_spares *spares) {
    const mx_op *op = call->op;
    const mx_reduce_attrs reduction = reduction_of(call);
    const mx_lines lines = mx_lines_of(call->in);
    const mx_tensor stored = mx_values_of(call->in);
    const int64_t order = op == &mx_op_norm ? *(const int64_t *)mx_call_attr(call, "ord") : 0;
    const bool is_whole = !order && !mx_dtype_is_float(call->out->dtype);
    mx_axes axes;
    mx_tensor terms, sums;
    MX_TRY(mx_reduce_axes(&reduction, 2, &axes));
    MX_TRY(mx_spare(spares, &stored.shape, is_whole ? MX_INT64 : MX_FLOAT64, MX_PLAIN, &terms));
    MX_TRY(mx_spare(spares, &call->out->shape, terms.dtype, MX_PLAIN, &sums));
    if (op == &mx_op_count_stored)
        mx_tensor_fill(&terms, 1);
    else
        mx_tensor_assign(&terms, &stored);
    if (order || op == &mx_op_square_sum)
        MX_TRY(mx_apply_dense(order == 1 ? &mx_op_abs : &mx_op_square, NULL, terms, 1, &terms));
    add_up_lines(&lines, strides_for(axes, lines.length), &terms, &sums);
    if (order == 2) mx_formula_apply(&mx_formula_sqrt, &sums, &sums, NULL);
    if (op == &mx_op_mean) mx_formula_apply_real(&mx_formula_div, &sums, &sums, terms_of_each(call));
    mx_tensor_assign(call->out, &sums);
    return MX_OK;
}

static mx_status reduce_rows(const mx_call *call, mx_spares *spares) {
    const mx_reduce_attrs reduction = reduction_of(call);
    const mx_tensor stored = mx_values_of(call->in), *out = call->out;
    mx_axes axes;
    mx_tensor partial;
    MX_TRY(mx_reduce_axes(&reduction, stored.shape.rank, &axes));
    if (!(axes & 1)) {
        MX_TRY(mx_spare(spares, &out->shape, out->dtype, MX_ROW_SPARSE, &partial));
        MX_TRY(mx_sparse_follow(&partial, call->in));
        MX_TRY(mx_apply_dense(call->op, call->attrs, mx_values_of(&partial), 1, &stored));
        return mx_sparse_assign(out, &partial);
    }
    if (call->op != &mx_op_mean) return mx_apply_dense(call->op, call->attrs, *out, 1, &stored);
    MX_TRY(mx_spare(spares, &out->shape, MX_FLOAT64, MX_PLAIN, &partial));
    MX_TRY(mx_apply_dense(&mx_op_sum, call->attrs, partial, 1, &stored));
    mx_formula_apply_real(&mx_formula_div, &partial, &partial, terms_of_each(call));
    mx_tensor_assign(out, &partial);
    return MX_OK;
}

static mx_status square_sum_each(const mx_call *call, mx_spares *spares) {
    for (int i = 0; i < call->num_in; i++)
        if (mx_is_sparse(call->in[i].layout)) call->in[i] = mx_values_of(&call->in[i]);
    return mx_run_dense(call);
}

/* The form in which MXNet keeps the rows: the one axis 1, with keepdims. */
static bool keeps_rows(const mx_call *call) {
    const mx_reduce_attrs *a = call->attrs;
    return call->op == &mx_op_square_sum && a->keepdims && !a->exclude && a->axis.count == 1 && a->axis.at[0] == 1;
}

mx_sparse_plan mx_sparse_sums(const mx_call *call) {
    const mx_op *op = call->op;
    const mx_tensor *in = &call->in[0];
    if (op == &mx_op_multi_sum_sq) return (mx_sparse_plan){.run = square_sum_each};
    if (op == &mx_op_count_stored) return in->layout == MX_CSR ? (mx_sparse_plan){.run = reduce_csr} : MX_NO_PLAN;
    if (op != &mx_op_sum && op != &mx_op_mean && op != &mx_op_norm && op != &mx_op_square_sum) return MX_NO_PLAN;
    if (in->layout == MX_ROW_SPARSE)
        return (mx_sparse_plan){reduce_rows, .stype = keeps_rows(call) ? MX_ROW_SPARSE : MX_PLAIN};
    return in->layout == MX_CSR ? (mx_sparse_plan){.run = reduce_csr} : MX_NO_PLAN;
}
