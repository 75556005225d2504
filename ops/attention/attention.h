/* Scaled dot-product attention with several heads, on (batch, time, units) arrays whose units hold the heads in turn.
 */
#pragma once

#include "ops/cpu/rows.h"

/* What the input after the values is. A mask is (queries, keys) or (batch, queries, keys), where any but `keys` may be
 * 1, and a mask of keys is (batch, keys). */
typedef enum mx_masking { MX_UNMASKED, MX_BY_MASK, MX_BY_LENGTH, MX_BY_KEY_MASK } mx_masking;

#define MX_EXPECTED_MASK "expected a mask of 1 for keys to see and 0 for keys to hide"

typedef struct mx_attention_attrs {
    int64_t heads, kv_heads, window;
    double scale, dropout;
    mx_masking masking;
    bool causal, use_bias;
} mx_attention_attrs;

static inline int64_t mx_kv_heads(const mx_attention_attrs *a) {
    return a->kv_heads == MX_NONE ? a->heads : a->kv_heads;
}

/* The first takes (query, key, value), and the second one array that has them side by side. Then come any mask and any
 * bias. Both give the output and, hidden, a memo for backward, in the dtype of the arithmetic:
 *
 * - With dropout, the bytes of the draw, from which backward makes the same decisions.
 * - For each sample, head and query, the logarithm of the softmax's denominator.
 * - With a bias that is kept in two terms: first all the peak scores, and then all the rests. A query whose every key
 *   has a bias such as -1e9 would otherwise lose the rest to rounding. */
extern const mx_op mx_op_attention, mx_op_self_attention;

enum { MX_DRAW_ELEMENTS = sizeof(mx_draw) / sizeof(float) };

/* The backward operators take these, and then the forward inputs. */
enum { MX_ATTENTION_GRAD, MX_ATTENTION_OUTPUT, MX_ATTENTION_MEMO, MX_ATTENTION_INPUTS };

enum { MX_QUERY, MX_KEY, MX_VALUE, MX_ATTENTION_PARTS };

/* The bias's gradient has an operator of its own, so that a constant bias costs backward nothing. */
typedef enum mx_attention_pass { MX_ATTENDS, MX_FINDS_GRADS, MX_FINDS_BIAS_GRAD } mx_attention_pass;

typedef struct mx_attention_variant {
    mx_attention_pass pass;
    int arrays; /* That hold the three parts. */
} mx_attention_variant;

static inline int mx_attention_arrays(const mx_op *op) { return ((const mx_attention_variant *)op->variant)->arrays; }

/* The axes of the scores. */
enum { MX_BY_SAMPLE, MX_BY_HEAD, MX_BY_QUERY, MX_BY_KEY, MX_SCORE_AXES };

/* A mask or a bias, in any dtype. Its strides are 0 along the axes over which it is broadcast. */
typedef struct mx_score_operand {
    const mx_tensor *tensor; /* NULL if there is none. */
    int64_t strides[MX_SCORE_AXES];
} mx_score_operand;

/* A call of any of the operators, as the kernels see it. Rows are those of (batch * time, units) matrices. */
typedef struct mx_attention {
    const mx_call *call;
    const mx_attention_attrs *attrs;
    mx_attention_pass pass;
    mx_dtype dtype; /* Of the arithmetic. */
    int64_t batch, heads, kv_heads, queries, keys;
    int64_t group;                      /* So many neighbouring heads of queries share one of keys and values. */
    int64_t widths[MX_ATTENTION_PARTS]; /* Of one head. */
    mx_rows parts[MX_ATTENTION_PARTS], grads[MX_ATTENTION_PARTS], output, output_grad;
    mx_score_operand mask, bias;   /* Lengths are a mask of one element a sample. */
    int64_t behind, ahead;         /* A query sees at most so many keys before and after its own step. */
    void *log_sums, *rests, *draw; /* In the memo. NULL if it lacks them, or nobody wants it. */
    double scale;
    bool drops;
} mx_attention;

mx_attention mx_attention_of(const mx_call *call);

/* Along an axis of the scores: theirs, or 1. */
static inline int64_t mx_bias_length(const mx_attention *a, int axis) {
    const mx_shape *shape = &a->bias.tensor->shape;
    return axis + shape->rank < MX_SCORE_AXES ? 1 : shape->dims[axis + shape->rank - MX_SCORE_AXES];
}

/* One head of queries, or the head of keys or values that it reads, from a step on. `parts` may be the gradients. */
static inline mx_rows mx_attention_head(const mx_attention *a, const mx_rows *parts, int part, int64_t sample,
                                        int64_t head, int64_t step) {
    const bool is_query = part == MX_QUERY;
    return mx_rows_from(parts[part], sample * (is_query ? a->queries : a->keys) + step,
                        (is_query ? head : head / a->group) * a->widths[part]);
}

/* The same in the output, or in its gradient. */
static inline mx_rows mx_attention_output(const mx_attention *a, mx_rows output, int64_t sample, int64_t head,
                                          int64_t query) {
    return mx_rows_from(output, sample * a->queries + query, head * a->widths[MX_VALUE]);
}

/* In a CPU kernel over T: writes one query's entry in the memo. */
#define MX_NOTE_SOFTMAX(a, at, peak, sum)                                            \
    do {                                                                             \
        const T first_ = (sum) == 0 ? 0 : (peak), rest_ = (sum) == 0 ? 0 : log(sum); \
        ((T *)(a)->log_sums)[at] = (a)->rests ? first_ : first_ + rest_;             \
        if ((a)->rests) ((T *)(a)->rests)[at] = rest_;                               \
    } while (0)

/* Hooks of all the operators. */
double mx_attention_flops(const mx_call *call);
size_t mx_attention_workspace(const mx_call *call);
mx_status mx_attention_cpu(const mx_call *call);
bool mx_attention_gpu_accepts(const mx_call *call);
size_t mx_attention_gpu_workspace(const mx_call *call);
mx_status mx_attention_gpu(const mx_call *call);
void mx_batch_attention(mx_builder *b, const struct mx_batching *v, mx_value *out);

/* Of the forward operators. */
mx_decompose_rule mx_decompose_attention;
