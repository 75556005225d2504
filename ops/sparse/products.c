/* Products with a csr matrix, and the row_sparse gradient of an embedding, which is one with a matrix of ones. */
#include <string.h>

#include "ops/elementwise/elementwise.h"
#include "ops/index/take.h"
#include "ops/product/product.h"
#include "ops/sparse/kernel.h"

enum { LANES = 8, MOST_VECTORS = 8, FETCHED_AHEAD = 8 };

/* Each row of the result is a weighted sum of rows of a dense matrix, in a fixed order. */
typedef struct product {
    int64_t rows, columns;
    const int64_t *starts, *indices;
    const void *weights; /* NULL for ones. */
    const void *dense;
    int64_t row_stride, column_stride;
    void *result;
} product;

/* Threads share out terms and rows together, since a few rows may hold most of the terms. */
static int64_t first_row_from(const product *p, int64_t work) {
    int64_t low = 0;
    for (int64_t high = p->rows; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (p->starts[middle] + middle < work)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#define MX_TEMPLATE "ops/sparse/products_cpu.inc"
#include "ops/cpu/each_real.h"

static void multiply(const product *p, mx_dtype dtype) {
    mx_parallel_ranges(p->starts[p->rows] + p->rows, 2 + p->columns / 4, 1, MX_PICK_REAL(multiply_range, dtype), p);
}

/* Gives `result` a row for each group, and has the product fill them. */
static mx_status sum_by_groups(product *p, const mx_groups *groups, const mx_tensor *result) {
    MX_TRY(mx_sparse_reserve(result, groups->count));
    memcpy(mx_indices_of(result), groups->keys, (size_t)groups->count * sizeof *groups->keys);
    p->rows = groups->count;
    p->starts = groups->starts;
    p->indices = groups->members;
    p->result = mx_values_of(result).data;
    multiply(p, result->dtype);
    return MX_OK;
}

static mx_status multiply_transposed(product *p, const mx_tensor *csr, const mx_tensor *result, mx_spares *spares) {
    const mx_lines lines = mx_lines_of(csr);
    mx_groups columns;
    mx_tensor weights;
    int64_t *row_of;
    MX_TRY(mx_group_by_key(spares, lines.indices, lines.num_stored, lines.length, &columns));
    MX_TRY(mx_spare(spares, &MX_SHAPE(lines.num_stored), csr->dtype, MX_PLAIN, &weights));
    MX_TRY(mx_spare_positions(spares, lines.num_stored, &row_of));
    for (int64_t line = 0; line < lines.count; line++)
        for (int64_t at = lines.starts[line]; at < lines.starts[line + 1]; at++) row_of[at] = line;
    for (int64_t i = 0; i < lines.num_stored; i++) {
        const int64_t at = columns.members[i];
        if (csr->dtype == MX_FLOAT32)
            ((float *)weights.data)[i] = ((const float *)lines.values)[at];
        else
            ((double *)weights.data)[i] = ((const double *)lines.values)[at];
        columns.members[i] = row_of[at];
    }
    p->weights = weights.data;
    return sum_by_groups(p, &columns, result);
}

/* Any product with a csr operand, as csr times other. If the csr one was on the right, this is the transpose. */
typedef struct factors {
    const mx_tensor *csr, *other;
    bool transposes_csr, transposes_other, is_swapped;
} factors;

static bool is_dense_layer(const mx_op *op) {
    return op == &mx_op_fully_connected || op == &mx_op_backward_fully_connected_data ||
           op == &mx_op_backward_fully_connected_weight;
}

static bool is_dot(const mx_op *op) {
    return op == &mx_op_dot || op == &mx_op_backward_dot_lhs || op == &mx_op_backward_dot_rhs;
}

/* mx_product_for sorts out the roles; each tensor's address stands in for its data. */
static factors factors_of(const mx_call *call) {
    const mx_dot_attrs flags = is_dot(call->op) ? *(const mx_dot_attrs *)call->attrs : (mx_dot_attrs){false, true, 0};
    const mx_bilinear_call t = mx_bilinear_sort(call);
    const mx_tensor y = {.data = (void *)t.y}, a = {.data = (void *)t.a}, b = {.data = (void *)t.b};
    const mx_gemm_args g =
        mx_product_for(&(mx_bilinear_call){t.computes, &y, &a, &b},
                       (mx_gemm_args){.a.transposed = flags.transpose_a, .b.transposed = flags.transpose_b});
    const mx_tensor *left = g.a.data, *right = g.b.data;
    if (left->layout != MX_CSR && right->layout == MX_CSR)
        return (factors){right, left, !g.b.transposed, !g.a.transposed, true};
    return (factors){left, right, g.a.transposed, g.b.transposed, false};
}

/* Each stored element is given a copy of the row that it multiplies. */
static mx_status read_rows(product *p, const factors *f, mx_spares *spares) {
    const int64_t count = p->starts[p->rows];
    mx_tensor rows;
    int64_t *in_order;
    MX_TRY(mx_spare(spares, &MX_SHAPE(count, p->columns), f->other->dtype, MX_PLAIN, &rows));
    MX_TRY(mx_spare_positions(spares, count, &in_order));
    mx_sparse_take_rows(rows.data, f->other, p->indices, count);
    for (int64_t i = 0; i < count; i++) in_order[i] = i;
    p->indices = in_order;
    p->dense = rows.data;
    return MX_OK;
}

/* Reading a transpose where it lies wastes most of each cache line, so it pays only if few of its rows are wanted. */
static mx_status read_other(product *p, const factors *f, mx_spares *spares) {
    const int64_t depth = f->csr->shape.dims[!f->transposes_csr], num_terms = p->starts[p->rows];
    mx_tensor other = *f->other;
    if (other.layout == MX_ROW_SPARSE && mx_lines_of(&other).num_stored == other.shape.dims[0]) {
        other = mx_values_of(&other);
    } else if (other.layout == MX_ROW_SPARSE && num_terms < depth) {
        return read_rows(p, f, spares);
    } else if (other.layout == MX_ROW_SPARSE) {
        MX_TRY(mx_spare(spares, &f->other->shape, other.dtype, MX_PLAIN, &other));
        MX_TRY(mx_sparse_assign(&other, f->other));
    }
    p->dense = other.data;
    if (!f->transposes_other || p->columns == 1) return MX_OK;
    if (num_terms < depth / 2) {
        p->row_stride = 1;
        p->column_stride = depth;
        return MX_OK;
    }
    mx_tensor upright;
    MX_TRY(mx_spare(spares, &other.shape, other.dtype, MX_PLAIN, &upright));
    if (depth) mx_transpose(upright.data, other.data, 1, p->columns, depth, other.dtype);
    p->dense = upright.data;
    return MX_OK;
}

/* `result` has the rows of the product along its first axis, and any storage type. */
static mx_status multiply_into(const mx_tensor *result, const factors *f, mx_spares *spares) {
    const mx_lines lines = mx_lines_of(f->csr);
    const int64_t columns = mx_shape_span(&result->shape, 1, result->shape.rank);
    product p = {lines.count, columns, lines.starts, lines.indices, lines.values, NULL, columns, 1, NULL};
    const mx_layout natural = f->transposes_csr ? MX_ROW_SPARSE : MX_PLAIN;
    mx_tensor made = *result;
    MX_TRY(read_other(&p, f, spares));
    if (result->layout != natural) MX_TRY(mx_spare(spares, &result->shape, result->dtype, natural, &made));
    if (f->transposes_csr) {
        MX_TRY(multiply_transposed(&p, f->csr, &made, spares));
    } else {
        p.result = made.data;
        multiply(&p, made.dtype);
    }
    return result->layout == natural ? MX_OK : mx_sparse_assign(result, &made);
}

static mx_status multiply_swapped(const mx_tensor *result, const factors *f, mx_spares *spares) {
    const int64_t columns = f->csr->shape.dims[f->transposes_csr], rows = mx_tensor_size(result) / columns;
    mx_tensor transposed;
    MX_TRY(mx_spare(spares, &MX_SHAPE(columns, rows), result->dtype, MX_PLAIN, &transposed));
    MX_TRY(multiply_into(&transposed, f, spares));
    mx_transpose(result->data, transposed.data, 1, columns, rows, result->dtype);
    return MX_OK;
}

static mx_status product_kernel(const mx_call *call, mx_spares *spares) {
    const factors f = factors_of(call);
    const mx_tensor *out = call->out;
    if (f.csr->layout == MX_CSR && !f.is_swapped) {
        MX_TRY(multiply_into(out, &f, spares));
    } else {
        mx_tensor dense = *out;
        if (out->layout != MX_PLAIN) MX_TRY(mx_spare(spares, &out->shape, out->dtype, MX_PLAIN, &dense));
        MX_TRY(f.is_swapped ? multiply_swapped(&dense, &f, spares)
                            : mx_apply_dense(call->op, call->attrs, dense, call->num_in, call->in));
        if (out->layout != MX_PLAIN) MX_TRY(mx_sparse_assign(out, &dense));
    }
    if (call->op != &mx_op_fully_connected || call->num_in < 3) return MX_OK;
    mx_tensor bias = call->in[2];
    bias.shape.rank = 1; /* It may be a column. */
    mx_formula_apply(&mx_formula_add, out, out, &bias);
    return MX_OK;
}

/* As in MXNet, a dense matrix times a csr one is csr. */
static mx_layout natural_stype(const mx_call *call, const factors *f) {
    if (!f->is_swapped) return f->transposes_csr ? MX_ROW_SPARSE : MX_PLAIN;
    const bool is_matrix = call->out->shape.rank == 2 || !mx_shape_has_rank(&call->out->shape);
    return call->op == &mx_op_dot && !mx_is_sparse(f->other->layout) && f->transposes_other && is_matrix ? MX_CSR
                                                                                                         : MX_PLAIN;
}

static mx_sparse_plan plan_product(const mx_call *call) {
    const factors f = factors_of(call);
    const int asked = call->op == &mx_op_dot ? ((const mx_dot_attrs *)call->attrs)->forward_stype : 0;
    mx_sparse_plan plan = {product_kernel, MX_PLAIN, MX_EVERY, .widens_halves = true};
    if (f.csr->layout == MX_CSR) {
        plan.stype = natural_stype(call, &f);
        plan.made_dense &= ~MX_AT(f.csr - call->in);
        if (f.other->layout == MX_ROW_SPARSE && !f.transposes_csr && !f.transposes_other)
            plan.made_dense &= ~MX_AT(f.other - call->in);
    } else if (!asked) {
        return MX_NO_PLAN;
    }
    if (asked) plan.stype = (const mx_layout[]){MX_CSR, MX_PLAIN, MX_ROW_SPARSE}[asked - 1];
    return plan;
}

static mx_status embedding_gradient(const mx_call *call, mx_spares *spares) {
    const mx_embedding_attrs *a = call->attrs;
    const int64_t count = mx_tensor_size(&call->in[2]);
    int64_t *rows;
    mx_groups groups;
    MX_TRY(mx_spare_positions(spares, count, &rows));
    MX_TRY(mx_resolve_indices(rows, call->in[2].data, count, a->input_dim, a->strict ? MX_RAISE : MX_CLIP));
    MX_TRY(mx_group_by_key(spares, rows, count, a->input_dim, &groups));
    product p = {.columns = a->output_dim, .dense = call->in[0].data, .row_stride = a->output_dim, .column_stride = 1};
    return sum_by_groups(&p, &groups, call->out);
}

mx_sparse_plan mx_sparse_products(const mx_call *call) {
    if (is_dot(call->op) || is_dense_layer(call->op)) return plan_product(call);
    const mx_dtype dtype = call->out[0].dtype;
    if (call->op != &mx_op_backward_embedding || call->num_in != 3 ||
        (dtype != MX_DTYPE_UNKNOWN && !mx_dtype_is_float(dtype)))
        return MX_NO_PLAN;
    if (!((const mx_embedding_attrs *)call->attrs)->sparse_grad && call->out[0].layout != MX_ROW_SPARSE)
        return MX_NO_PLAN;
    return (mx_sparse_plan){embedding_gradient, MX_ROW_SPARSE, MX_EVERY, .widens_halves = true};
}
