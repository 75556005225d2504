/* Matrix products under vmap. If the members share one factor, their other factors are joined into one tall matrix, so
 * the shared one is neither copied nor read more than once. */
#include "ops/shape/batch.h"
#include "ops/elementwise/rules.h"
#include "ops/product/product.h"

/* One side of a product, as `stacks` matrices of (length, summed); or of (summed, length), if it sums first. */
typedef struct factor {
    int input;
    int64_t length;
    bool sums_first;
} factor;

typedef struct product {
    mx_builder *builder;
    const mx_batching *v;
    int64_t stacks, summed;
} product;

static mx_value as_matrices(const product *p, factor f, int64_t count) {
    return mx_b_input(p->builder, p->v, f.input,
                      f.sums_first ? MX_SHAPE(count, p->summed, f.length) : MX_SHAPE(count, f.length, p->summed));
}

static mx_value multiply_own(const product *p, factor left, factor right) {
    mx_builder *builder = p->builder;
    const int64_t count = p->v->size * p->stacks;
    if (p->summed == 1)
        return MUL(mx_b_input(builder, p->v, left.input, MX_SHAPE(count, left.length, 1)),
                   mx_b_input(builder, p->v, right.input, MX_SHAPE(count, 1, right.length)));
    const mx_dot_attrs attrs = {.transpose_a = left.sums_first, .transpose_b = !right.sums_first};
    return MX_APPLY(builder, batch_dot, &attrs, as_matrices(p, left, count), as_matrices(p, right, count));
}

/* Gives (members, stacks, own.length, shared.length). */
static mx_value multiply_shared(const product *p, factor own, factor shared) {
    mx_builder *b = p->builder;
    const int64_t size = p->v->size, rows = size * own.length;
    const mx_dot_attrs attrs = {.transpose_b = !shared.sums_first};
    const mx_value other = as_matrices(p, shared, p->stacks);
    mx_value tall = p->v->in[own.input];
    if (own.sums_first) tall = mx_b_exchanged(b, tall, size * p->stacks, p->summed, own.length, 1);
    if (p->stacks == 1) {
        const mx_shape matrix =
            shared.sums_first ? MX_SHAPE(p->summed, shared.length) : MX_SHAPE(shared.length, p->summed);
        return MX_APPLY(b, dot, &attrs, mx_b_shaped(b, tall, MX_SHAPE(rows, p->summed)), mx_b_shaped(b, other, matrix));
    }
    tall = mx_b_exchanged(b, tall, 1, size, p->stacks, own.length * p->summed);
    const mx_value y =
        MX_APPLY(b, batch_dot, &attrs, mx_b_shaped(b, tall, MX_SHAPE(p->stacks, rows, p->summed)), other);
    return mx_b_exchanged(b, y, 1, p->stacks, size, own.length * shared.length);
}

static mx_value multiply(const product *p, factor left, factor right) {
    const bool *is_batched = p->v->is_batched;
    if (is_batched[left.input] == is_batched[right.input]) return multiply_own(p, left, right);
    if (is_batched[left.input]) return multiply_shared(p, left, right);
    return mx_b_exchanged(p->builder, multiply_shared(p, right, left), p->v->size * p->stacks, right.length,
                          left.length, 1);
}

/* The kernel's own description is asked for, with tensors whose data say which inputs they are. */
mx_value mx_b_batched_product(mx_builder *builder, const mx_batching *v, mx_gemm_args (*describe)(const mx_call *),
                              int64_t stacks) {
    int positions[] = {0, 1, 2};
    mx_tensor in[MX_COUNT(positions)], result = {.shape = v->out_shapes[0], .dtype = v->out_dtypes[0]};
    for (int i = 0; i < v->num_in; i++) in[i] = (mx_tensor){&positions[i], v->shapes[i], v->dtypes[i], MX_PLAIN};
    const mx_gemm_args g = describe(&(mx_call){v->op, v->attrs, MX_HOST, v->num_in, 1, in, .out = &result});
    const factor left = {*(const int *)g.a.data, g.m, g.a.transposed};
    const factor right = {*(const int *)g.b.data, g.n, !g.b.transposed};
    mx_value y = multiply(&(product){builder, v, stacks, g.k}, left, right);
    if (g.alpha != 1) y = TIMES(y, g.alpha);
    if (!g.epilogue.bias) return y;
    const int bias = *(const int *)g.epilogue.bias;
    return ADD(mx_b_shaped(builder, y, MX_SHAPE(v->size, g.m, g.n)),
               mx_b_input(builder, v, bias, MX_SHAPE(v->is_batched[bias] ? v->size : 1, 1, g.n)));
}
