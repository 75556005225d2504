/* A row of the result is the elementwise product of one row from each input; the last input's changes fastest. */
#include "ops/core/axes.h"

extern const mx_op mx_op_backward_khatri_rao;

enum { MOST_FACTORS = 64 }; /* For a second derivative. */

typedef struct factor_attrs {
    int64_t factor;
} factor_attrs;

static const mx_attr khatri_rao_schema[] = {{MX_IGNORED(num_args)}, {0}};
static const mx_attr backward_schema[] = {
    {MX_FIELD(factor_attrs, factor, INT), .preset = "1", .doc = "The input whose gradient this is."},
    {0},
};

static mx_status khatri_rao_shape(const mx_shapes *s) {
    mx_shape product = MX_SHAPE(1, MX_UNKNOWN);
    for (int i = 0; i < s->num_in; i++) {
        MX_TRY(mx_expect_input(s, i, MX_SHAPE(MX_UNKNOWN, product.dims[1])));
        product.dims[1] = s->in[i].dims[1];
        if (s->in[i].dims[0] == MX_UNKNOWN)
            product.dims[0] = MX_UNKNOWN;
        else
            MX_TRY(mx_dim_grow(&product.dims[0], s->in[i].dims[0], 0));
    }
    return mx_expect_output(s, 0, product);
}

static size_t khatri_rao_workspace(const mx_call *call) { return (size_t)call->out[0].shape.dims[1] * sizeof(double); }

/* The backward operator takes the gradient and then the factors, and sums the products that leave one factor out. */
static mx_status khatri_rao_cpu(const mx_call *call) {
    const bool is_backward = call->op == &mx_op_backward_khatri_rao;
    const int64_t left_out = is_backward ? ((const factor_attrs *)call->attrs)->factor : -1;
    const mx_shape *whole = &(is_backward ? call->in : call->out)->shape;
    const int64_t columns = whole->dims[1];
    double *product = (double *)call->workspace;
    mx_tensor_fill(&call->out[0], 0);
    for (int64_t row = 0; row < whole->dims[0]; row++) {
        int64_t rest = row, target = row;
        for (int64_t k = 0; k < columns; k++) product[k] = 1;
        for (int i = call->num_in - 1; i >= 0; i--) {
            const int64_t rows = call->in[i].shape.dims[0], own = is_backward && i == 0 ? row : rest % rows;
            const double *factor = (const double *)call->in[i].data + own * columns;
            rest /= rows;
            if (i == left_out) target = own;
            for (int64_t k = 0; k < columns && i != left_out; k++) product[k] *= factor[k];
        }
        for (int64_t k = 0; k < columns; k++) ((double *)call->out[0].data)[target * columns + k] += product[k];
    }
    return MX_OK;
}

static void khatri_rao_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    for (int i = 0; i < g->num_in; i++)
        dx[i] =
            mx_b_apply_after(builder, &mx_op_backward_khatri_rao, &(factor_attrs){i + 1}, g->dy[0], g->in, g->num_in);
}

#define PRODUCTS                                                                        \
    .family = "matrix", .num_inputs = mx_any_count, .dtypes = MX_DTYPE_BIT(MX_FLOAT64), \
    .workspace = khatri_rao_workspace, .cpu = khatri_rao_cpu

MX_OP(khatri_rao) = {
    .name = "khatri_rao",
    .doc = "The Kronecker product of matrices, column by column.",
    .schema = khatri_rao_schema,
    .infer_shape = khatri_rao_shape,
    PRODUCTS,
    .grad = khatri_rao_grad,
};

static mx_status backward_shape(const mx_shapes *s) {
    return mx_expect_output(s, 0, s->in[((const factor_attrs *)s->attrs)->factor]);
}

/* The products are linear in each factor, so the gradient takes the place of the one that was left out. */
static void backward_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const int64_t left_out = ((const factor_attrs *)g->attrs)->factor;
    mx_value in[1 + MOST_FACTORS];
    if (g->num_in > MX_COUNT(in)) {
        mx_b_refuse(builder, "there are too many factors");
        return;
    }
    for (int i = 0; i < g->num_in; i++) in[i] = i == left_out ? g->dy[0] : g->in[i];
    dx[0] = mx_b_apply(builder, &mx_op_khatri_rao, NULL, in + 1, g->num_in - 1);
    for (int i = 1; i < g->num_in; i++)
        if (i != left_out) dx[i] = mx_b_apply(builder, g->op, &(factor_attrs){i}, in, g->num_in);
}

MX_OP(backward_khatri_rao) = {
    .name = "_backward_khatri_rao",
    .doc = "The gradient of one factor.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(factor_attrs, backward_schema),
    .infer_shape = backward_shape,
    PRODUCTS,
    .grad = backward_grad,
};
