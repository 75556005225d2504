/* Sums of products over labelled axes: what einsum, matmul, tensordot and NumPy's dot all compute. */
#pragma once

#include "ops/core/op.h"

/* Labels from 0 are the letters A to Z and a to z. The rest stand for the axes under an ellipsis. */
enum { MX_LETTERS = 52, MX_MAX_LABELS = MX_LETTERS + MX_MAX_RANK, MX_MAX_FACTORS = 64 };

typedef uint64_t mx_labels;
#define MX_LABEL(label) ((mx_labels)1 << (label))

/* The label of each axis of an array. A repeated one stands for a diagonal. */
typedef struct mx_term {
    uint8_t rank, labels[MX_MAX_RANK];
} mx_term;

static inline mx_labels mx_term_labels(const mx_term *term) {
    mx_labels labels = 0;
    for (int axis = 0; axis < term->rank; axis++) labels |= MX_LABEL(term->labels[axis]);
    return labels;
}

/* The result is the product of the factors, summed over the labels that it lacks. */
typedef struct mx_contraction {
    int num_factors;
    mx_term factors[MX_MAX_FACTORS], result;
    mx_labels strict;               /* Along the other labels, an axis of length 1 is broadcast. */
    int64_t lengths[MX_MAX_LABELS]; /* In a graph, any may be MX_UNKNOWN. */
} mx_contraction;

/* Labels the terms from einsum's subscripts and the factors' ranks. */
mx_status mx_contraction_parse(mx_contraction *c, const char *subscripts, const mx_shape *shapes, int count);

/* Finds the lengths of the labels. The error lists the shapes that disagree. */
mx_status mx_contraction_measure(mx_contraction *c, const mx_shape *shapes);

/* The subscripts that mx_contraction_parse reads back as the same contraction, in letters from 'a'. The terms have
 * no more than MX_LETTERS labels between them, and `text` has room for MX_MAX_RANK + 2 bytes for each. */
void mx_format_subscripts(const mx_term *factors, int count, const mx_term *result, char *text);

/* One product of two arrays. They are numbered through the factors, and then the products before this one. */
typedef struct mx_pairing {
    uint8_t left, right;
    mx_term result;
} mx_pairing;

/* Chooses the num_factors - 1 products that make up a contraction whose lengths are known. */
mx_status mx_contraction_order(const mx_contraction *c, mx_pairing *pairings);

/* Computes output 0 of the call, on its device. The result may repeat a label, and is then zero off that diagonal,
 * or have one that no factor has, along which it repeats: so the gradient of a contraction is another. */
size_t mx_contraction_workspace(const mx_call *call, const mx_contraction *c, const mx_tensor *factors);
mx_status mx_contraction_run(const mx_call *call, const mx_contraction *c, const mx_tensor *factors);

/* Whether it is one matrix product, or a batch of them, of a size that suits mx_gemm. Only then may the CPU be
 * given bfloat16. */
bool mx_contraction_suits_gemm(const mx_call *call, const mx_contraction *c, const mx_tensor *factors);

double mx_contraction_flops(const mx_contraction *c);
