/* Scaled dot-product attention with several heads, on (batch, time, units) arrays whose units hold the heads in turn.
 */
#pragma once

#include "ops/core/op.h"

/* What the last input is. A mask is (queries, keys) or (batch, queries, keys), where any but `keys` may be 1. */
typedef enum mx_masking { MX_UNMASKED, MX_BY_MASK, MX_BY_LENGTH } mx_masking;

#define MX_EXPECTED_MASK "expected a mask of 1 for keys to see and 0 for keys to hide"

typedef struct mx_attention_attrs {
    int64_t heads;
    mx_masking masking;
    bool causal;
} mx_attention_attrs;

/* The first takes (query, key, value), and the second one array that has them side by side. Both give the output and,
 * hidden, the logarithm of each softmax's denominator. */
extern const mx_op mx_op_attention, mx_op_self_attention, mx_op_backward_attention, mx_op_backward_self_attention;

/* The backward operators take these, and then the forward inputs. */
enum { MX_ATTENTION_GRAD, MX_ATTENTION_OUTPUT, MX_ATTENTION_LOG_SUMS, MX_ATTENTION_INPUTS };

enum { MX_QUERY, MX_KEY, MX_VALUE, MX_ATTENTION_PARTS };

/* How many arrays hold the three parts, for any of the four operators. */
static inline int mx_attention_arrays(const mx_op *op) {
    return op == &mx_op_self_attention || op == &mx_op_backward_self_attention ? 1 : MX_ATTENTION_PARTS;
}

extern const mx_attr mx_attention_schema[];

/* Hooks of all four. */
size_t mx_attention_workspace(const mx_call *call);
double mx_attention_flops(const mx_call *call);
mx_status mx_attention_cpu(const mx_call *call);

/* Of the forward operators. */
mx_decompose_rule mx_decompose_attention;

bool mx_attention_gpu_accepts(const mx_call *call);
size_t mx_attention_gpu_workspace(const mx_call *call);
mx_status mx_attention_gpu(const mx_call *call);
