/* NumPy's products. Each only says how its operands' axes are labelled, and contraction.c does the rest.
 *
 * With the gradient of its result as one more operand, a contraction is a number that is linear in every operand. The
 * gradient for any of them is the contraction of all the others, so one backward operator serves every order. */
#include "ops/product/einsum.h"

#include <string.h>

#include "ops/core/axes.h"
#include "ops/core/batching.h"
#include "ops/cpu/gemm.h"
#include "ops/gpu/kernel.h"
#include "ops/product/contraction.h"

typedef enum product_kind { EINSUM, MATMUL, DOT, TENSORDOT, TENSORDOT_COUNT } product_kind;

static const mx_op *const PRODUCTS[] = {&mx_op_einsum, &mx_op_matmul, &mx_op_np_dot, &mx_op_tensordot,
                                        &mx_op_tensordot_int_axes};

/* The inputs are the operand whose gradient it is, which only lends its shape; the other operands; and dy. */
typedef struct backward_attrs {
    mx_product_attrs forward;
    int64_t operand;
    product_kind kind;
} backward_attrs;

extern const mx_op mx_op_backward_product;

/* Labelling the axes. */

static void add_label(mx_term *term, int label) { term->labels[term->rank++] = (uint8_t)label; }

static mx_status label_matmul(mx_contraction *c, const mx_shape *shapes) {
    if (shapes[0].rank == 0 || shapes[1].rank == 0)
        return mx_fail(MX_ERR_SHAPE, "expected operands with 1 or more axes, got %s and %s", MX_SHAPE_TEXT(&shapes[0]),
                       MX_SHAPE_TEXT(&shapes[1]));
    static const char *const subscripts[2][2] = {{"A,A->", "A,...Aj->...j"}, {"...iA,A->...i", "...iA,...Aj->...ij"}};
    MX_TRY(mx_contraction_parse(c, subscripts[shapes[0].rank > 1][shapes[1].rank > 1], shapes, 2));
    c->strict = MX_LABEL(0);
    return MX_OK;
}

/* Sums over pairs of axes, and keeps the rest of a and then the rest of b. */
static mx_status label_tensordot(mx_contraction *c, const mx_shape *shapes, const mx_ints *a, const mx_ints *b) {
    const mx_ints *summed[] = {a, b};
    if (a->count != b->count)
        return mx_fail(MX_ERR_ARGUMENT, "expected as many axes of a as of b, got %" PRId64 " and %" PRId64, a->count,
                       b->count);
    if (shapes[0].rank + shapes[1].rank - 2 * a->count > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "the result would have more than %d axes", MX_MAX_RANK);
    c->num_factors = 2;
    c->strict = ~(mx_labels)0;
    c->result.rank = 0;
    for (int side = 0; side < 2; side++) {
        mx_term *term = &c->factors[side];
        mx_mask is_summed;
        MX_TRY(mx_axes_mask(summed[side], shapes[side].rank, &is_summed));
        term->rank = 0;
        for (int axis = 0; axis < shapes[side].rank; axis++) {
            add_label(term, (1 + side) * MX_MAX_RANK + axis);
            if (!mx_mask_has(is_summed, axis)) add_label(&c->result, term->labels[axis]);
        }
        for (int i = 0; i < a->count; i++) {
            const int64_t axis = summed[side]->at[i];
            term->labels[axis < 0 ? axis + term->rank : axis] = (uint8_t)i;
        }
    }
    return MX_OK;
}

static mx_status label_last_and_first(mx_contraction *c, const mx_shape *shapes, int64_t count) {
    if (count > shapes[0].rank || count > shapes[1].rank)
        return mx_fail(MX_ERR_SHAPE, "expected operands with %" PRId64 " or more axes, got %s and %s", count,
                       MX_SHAPE_TEXT(&shapes[0]), MX_SHAPE_TEXT(&shapes[1]));
    mx_ints a = {.count = count}, b = {.count = count};
    for (int i = 0; i < count; i++) {
        a.at[i] = i - count;
        b.at[i] = i;
    }
    return label_tensordot(c, shapes, &a, &b);
}

static mx_status label_dot(mx_contraction *c, const mx_shape *shapes) {
    const int64_t count = shapes[0].rank > 0 && shapes[1].rank > 0;
    return label_tensordot(c, shapes, &(mx_ints){count, {-1}}, &(mx_ints){count, {shapes[1].rank > 1 ? -2 : -1}});
}

/* Every operand's rank is known. */
static mx_status describe(mx_contraction *c, product_kind kind, const mx_product_attrs *a, const mx_shape *shapes,
                          int count) {
    if (kind != EINSUM && count != 2) return mx_fail(MX_ERR_ARGUMENT, "expected 2 operands, got %d", count);
    MX_TRY(kind == EINSUM      ? mx_contraction_parse(c, a->subscripts, shapes, count)
           : kind == MATMUL    ? label_matmul(c, shapes)
           : kind == DOT       ? label_dot(c, shapes)
           : kind == TENSORDOT ? label_tensordot(c, shapes, &a->a_axes_summed, &a->b_axes_summed)
                               : label_last_and_first(c, shapes, a->axes));
    return mx_contraction_measure(c, shapes);
}

/* Shapes and kernels, for the forward and the backward operators alike. */

static product_kind kind_of(const mx_op *op) { return *(const product_kind *)op->variant; }

static mx_shape result_shape(const mx_contraction *c) {
    mx_shape shape = {.rank = c->result.rank};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = c->lengths[c->result.labels[axis]];
    return shape;
}

/* The position of `operand` among the inputs of the backward operator for `own`. The last operand is dy. */
static int backward_input(int operand, int own) { return operand == own ? 0 : operand + (operand < own); }

/* The forward call, from the shapes of either operator's inputs. */
static mx_status describe_forward(mx_contraction *c, const mx_op *op, const void *attrs, const mx_shape *in,
                                  int count) {
    if (op != &mx_op_backward_product) return describe(c, kind_of(op), attrs, in, count);
    const backward_attrs *a = attrs;
    mx_shape operands[MX_MAX_FACTORS];
    if (a->operand >= --count || count > MX_MAX_FACTORS)
        return mx_fail(MX_ERR_ARGUMENT, "there is no operand %" PRId64 " among %d", a->operand, count);
    for (int i = 0; i < count; i++) operands[i] = in[backward_input(i, (int)a->operand)];
    return describe(c, a->kind, &a->forward, operands, count);
}

static mx_status product_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_in; i++)
        if (!mx_shape_has_rank(&s->in[i])) return MX_OK;
    mx_contraction c;
    MX_TRY(describe_forward(&c, s->op, s->attrs, s->in, s->num_in));
    if (s->op != &mx_op_backward_product) return mx_expect_output(s, 0, result_shape(&c));
    MX_TRY(mx_expect_input(s, s->num_in - 1, result_shape(&c)));
    return mx_expect_output(s, 0, s->in[0]);
}

/* Fills in the contraction that a call computes, and gives its factors. Inference has passed, so it cannot fail. */
static const mx_tensor *describe_call(mx_contraction *c, const mx_call *call) {
    mx_shape shapes[MX_MAX_FACTORS + 1];
    for (int i = 0; i < call->num_in; i++) shapes[i] = call->in[i].shape;
    (void)describe_forward(c, call->op, call->attrs, shapes, call->num_in);
    if (call->op != &mx_op_backward_product) return call->in;
    const int64_t own = ((const backward_attrs *)call->attrs)->operand, last = call->num_in - 2;
    const mx_term wanted = c->factors[own];
    memmove(&c->factors[own], &c->factors[own + 1], (size_t)(last - own) * sizeof wanted);
    c->factors[last] = c->result;
    c->result = wanted;
    return call->in + 1;
}

static size_t product_workspace(const mx_call *call) {
    mx_contraction c;
    return mx_contraction_workspace(call, &c, describe_call(&c, call));
}

static mx_status product_kernel(const mx_call *call) {
    mx_contraction c;
    return mx_contraction_run(call, &c, describe_call(&c, call));
}

static mx_mask product_keeps_bfloat16(const mx_call *call) {
    mx_contraction c;
    return mx_contraction_suits_gemm(call, &c, describe_call(&c, call)) ? mx_gemm_keeps_bfloat16(call) : 0;
}

static bool product_gpu_accepts(const mx_call *call) { return mx_dtype_is_float(call->declared_dtype); }

static double product_flops(const mx_call *call) {
    mx_contraction c;
    describe_call(&c, call);
    return mx_contraction_flops(&c);
}

/* Gradients and batching. */

/* `operands` ends with dy. */
static mx_value gradient_of(mx_builder *builder, backward_attrs *a, const mx_value *operands, int count, int own) {
    mx_value inputs[MX_MAX_FACTORS + 1];
    for (int i = 0; i <= count; i++) inputs[backward_input(i, own)] = operands[i];
    a->operand = own;
    return mx_b_apply(builder, &mx_op_backward_product, a, inputs, count + 1);
}

static bool refuses_count(mx_builder *builder, int count) {
    if (count > MX_MAX_FACTORS) mx_b_refuse(builder, "it has too many operands");
    return count > MX_MAX_FACTORS;
}

static void product_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    if (refuses_count(builder, g->num_in)) return;
    backward_attrs a = {.kind = kind_of(g->op)};
    if (g->op->attrs_size) a.forward = *(const mx_product_attrs *)g->attrs;
    mx_value operands[MX_MAX_FACTORS + 1];
    memcpy(operands, g->in, (size_t)g->num_in * sizeof *operands);
    operands[g->num_in] = g->dy[0];
    for (int i = 0; i < g->num_in; i++) dx[i] = gradient_of(builder, &a, operands, g->num_in, i);
}

static void backward_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    backward_attrs a = *(const backward_attrs *)g->attrs;
    const int count = g->num_in - 1, own = (int)mx_min(a.operand, count - 1);
    if (refuses_count(builder, count)) return;
    mx_value operands[MX_MAX_FACTORS + 1];
    for (int i = 0; i <= count; i++) operands[i] = i == own ? g->dy[0] : g->in[backward_input(i, own)];
    for (int i = 0; i < count; i++)
        if (i != own) dx[backward_input(i, own)] = gradient_of(builder, &a, operands, count, i);
    dx[count] = mx_b_apply(builder, PRODUCTS[a.kind], &a.forward, operands, count);
}

static void prepend_label(mx_term *term, int label) {
    memmove(term->labels + 1, term->labels, term->rank++);
    term->labels[0] = (uint8_t)label;
}

/* vmap's batch axis is one more label, which the operands that are not mapped lack. */
static void product_batch(mx_builder *builder, const mx_batching *v, mx_value *out) {
    const bool is_backward = v->op == &mx_op_backward_product;
    backward_attrs a;
    memset(&a, 0, sizeof a);
    a.operand = is_backward ? ((const backward_attrs *)v->attrs)->operand : 0;
    mx_contraction c;
    if (describe_forward(&c, v->op, v->attrs, v->shapes, v->num_in) != MX_OK) return;
    mx_labels used = 0;
    for (int i = 0; i < c.num_factors; i++) used |= mx_term_labels(&c.factors[i]);
    if (__builtin_popcountll(used) >= MX_LETTERS || (c.num_factors + 1) * (MX_MAX_RANK + 2) > MX_MAX_TEXT) return;
    const int label = __builtin_ctzll(~used);
    for (int i = 0; i < v->num_in; i++) {
        const int input = backward_input(i, (int)a.operand);
        const bool is_dy = i == c.num_factors, has_members = v->is_batched[input] || (is_backward && (!input || is_dy));
        v->as[input] = has_members ? mx_stacked(v, &v->shapes[input]) : v->shapes[input];
        if (has_members && !is_dy) prepend_label(&c.factors[i], label);
    }
    prepend_label(&c.result, label);
    mx_format_subscripts(c.factors, c.num_factors, &c.result, a.forward.subscripts);
    mx_b_call_as(builder, v, is_backward ? v->op : &mx_op_einsum, &a, out);
}

#define SUBSCRIPTS MX_FIELD(mx_product_attrs, subscripts, TEXT), .doc = "Einstein's notation, such as 'bij,bjk->bik'."
#define A_AXES MX_FIELD(mx_product_attrs, a_axes_summed, INTS), .doc = "The axes of a to sum over."
#define B_AXES MX_FIELD(mx_product_attrs, b_axes_summed, INTS), .doc = "Those of b that they pair with."
#define AXES MX_FIELD(mx_product_attrs, axes, INT), .bound = MX_NON_NEGATIVE, .doc = "How many axes to sum over."

static const mx_attr einsum_schema[] = {{SUBSCRIPTS}, {MX_IGNORED(num_args)}, {MX_IGNORED(optimize)}, {0}};
static const mx_attr tensordot_schema[] = {{A_AXES}, {B_AXES}, {0}};
static const mx_attr int_axes_schema[] = {{AXES}, {0}};
static const mx_attr backward_schema[] = {
    {SUBSCRIPTS},
    {A_AXES},
    {B_AXES},
    {AXES},
    {MX_FIELD(backward_attrs, operand, INT), .bound = MX_NON_NEGATIVE, .doc = "Whose gradient it is."},
    {MX_FIELD(backward_attrs, kind, CHOICE), MX_CHOICES("einsum", "matmul", "dot", "tensordot", "tensordot_int_axes"),
     .doc = "The forward operator."},
    {0},
};

#define CONTRACTS                                                                                               \
    .family = "matrix", .autocast = MX_AUTOCAST_NARROW, .infer_shape = product_shape, .dtypes = MX_NUMBERS,     \
    .keeps_bfloat16 = product_keeps_bfloat16, .workspace = product_workspace, MX_ON_ANY_DEVICE(product_kernel), \
    .gpu_dtypes = MX_FLOATS, .gpu_accepts = product_gpu_accepts, .gpu_workspace = product_workspace,            \
    .flops = product_flops, .batch = product_batch
#define PRODUCT(kind) CONTRACTS, .grad = product_grad, .variant = (&(const product_kind){kind})

MX_OP(einsum) = {
    .name = "_npi_einsum",
    .doc = "NumPy's einsum. The operands are multiplied two at a time, in the cheapest order that is found.",
    MX_SCHEMA(mx_product_attrs, einsum_schema),
    .num_inputs = mx_any_count,
    PRODUCT(EINSUM),
};

MX_OP(matmul) = {
    .name = "_npi_matmul",
    .doc = "NumPy's matmul: the product of vectors, matrices or stacks of them, which broadcast.",
    .inputs = {"a", "b"},
    PRODUCT(MATMUL),
};

MX_OP(np_dot) = {
    .name = "_np_dot",
    .aliases = {"_npi_dot"},
    .doc = "NumPy's dot: sums over the last axis of a, and the last but one of b or its only one.",
    .inputs = {"a", "b"},
    PRODUCT(DOT),
};

MX_OP(tensordot) = {
    .name = "_npi_tensordot",
    .doc = "Sums the products over pairs of axes. The result has the other axes of a, and then those of b.",
    MX_SCHEMA(mx_product_attrs, tensordot_schema),
    .inputs = {"a", "b"},
    PRODUCT(TENSORDOT),
};

MX_OP(tensordot_int_axes) = {
    .name = "_npi_tensordot_int_axes",
    .doc = "Sums the products over the last axes of a and as many of the first of b.",
    MX_SCHEMA(mx_product_attrs, int_axes_schema),
    .inputs = {"a", "b"},
    PRODUCT(TENSORDOT_COUNT),
};

MX_OP(backward_product) = {
    .name = "_backward_npi_einsum",
    .doc = "The gradient of one operand of einsum, matmul, dot or tensordot.",
    .flags = MX_OP_INTERNAL,
    MX_SCHEMA(backward_attrs, backward_schema),
    .num_inputs = mx_any_count,
    .shape_inputs = MX_AT(0),
    CONTRACTS,
    .grad = backward_grad,
};
