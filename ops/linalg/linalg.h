/* Linear algebra on stacks of matrices, which lie in the last two axes. */
#pragma once

#include "ops/elementwise/rules.h"

/* An operator's schema lists the fields that apply to it. */
typedef struct mx_linalg_attrs {
    bool transpose, rightside, lower;
    double alpha;
    int64_t offset;
} mx_linalg_attrs;

#define MX_LOWER_FIELD \
    MX_FIELD(mx_linalg_attrs, lower, BOOL), .preset = "True", .doc = "The lower triangle, or else the upper."

extern const mx_op mx_op_linalg_trmm, mx_op_linalg_trsm, mx_op_linalg_extractdiag, mx_op_linalg_makediag;
extern const mx_op mx_op_linalg_inverse, mx_op_svd, mx_op_pinv_scalar_rcond;

/* The part of a descriptor that the whole family shares. */
#define MX_LINALG(id) \
    .name = "_linalg_" #id, .aliases = {"linalg_" #id}, .family = "linalg", .autocast = MX_AUTOCAST_FLOAT32
#define MX_NUMPY_LINALG(id) .name = "_npi_" #id, .family = "linalg", .autocast = MX_AUTOCAST_FLOAT32

/* Both fill in the last two axes of input 0 where they can. The second gives each output a number for each matrix. */
mx_status mx_expect_square(const mx_shapes *s);
mx_status mx_infer_square_to_number(const mx_shapes *s);

/* Input 0 is square, and output 0 has its shape. */
mx_status mx_infer_square_to_square(const mx_shapes *s);

/* The batching rule of an operator that applies the matrices of input 0 to the columns of input 1, or to its rows. */
void mx_batch_applied(mx_builder *b, const struct mx_batching *v, bool is_by_rows, mx_value *out);

/* The words of gradient rules. */
mx_value mx_b_product(mx_builder *builder, mx_value a, bool transpose_a, mx_value b, bool transpose_b, double alpha);
#define DOT(a, b) mx_b_product(builder, a, false, b, false, 1)
#define T_DOT(a, b) mx_b_product(builder, a, true, b, false, 1)
#define DOT_T(a, b) mx_b_product(builder, a, false, b, true, 1)
/* A vector for each matrix, as a column and as a row. */
mx_value mx_b_down(mx_builder *builder, mx_value vectors);
mx_value mx_b_across(mx_builder *builder, mx_value vectors);
/* The square whose element (i, j) is values[j] - values[i]. */
mx_value mx_b_gaps(mx_builder *builder, mx_value values);
/* Given the gaps between each two values: NaN where one is 0 off the diagonal, and otherwise 0. A gradient through the
 * vectors of equal values is a limit that the vectors' own gradient does not decide, so it is made NaN. */
mx_value mx_b_ties(mx_builder *builder, mx_value gaps, mx_value values);
mx_value mx_b_transposed(mx_builder *builder, mx_value a);
mx_value mx_b_plus_transposed(mx_builder *builder, mx_value a);
/* Zeros the other triangle, and scales the diagonal. */
mx_value mx_b_triangle(mx_builder *builder, mx_value a, bool lower, double diagonal);
/* The symmetric matrix that has this one's lower triangle. */
mx_value mx_b_mirrored(mx_builder *builder, mx_value a);
/* A number for each matrix of `like`, shaped to broadcast against it. */
mx_value mx_b_each_matrix(mx_builder *builder, mx_value numbers, mx_value like);
