/* One head of one sample: where its rows lie, and which keys its queries see. Masks and lengths have the type U. */
#include "ops/attention/attention_shared.h"

struct Head {
    int64_t sample, head;
    int64_t keys; /* The length hides the rest. */

    __device__ Head(const mx_plain_attention &a, int64_t index)
        : sample(index / a.heads), head(index % a.heads), keys(a.k.time) {
        if (!a.lengths) return;
        const int64_t length = mx_cast<int64_t>(((const U *)a.lengths)[sample]);
        keys = mx_index_fits(length, a.k.time + 1, a.reporter) ? length : 0;
    }

    __device__ T *row(const mx_plain_heads &t, void *data, int64_t time) const {
        return (T *)data + (sample * t.time + time) * t.row_stride + head * t.width;
    }

    /* Neither this query nor an earlier one sees any key from here on. */
    __device__ int64_t horizon(const mx_plain_attention &a, int64_t query) const {
        return a.causal && query < keys ? query + 1 : keys;
    }

    __device__ bool sees(const mx_plain_attention &a, int64_t query, int64_t key) const {
        if (query >= a.q.time || key >= horizon(a, query)) return false;
        return !a.mask || ((const U *)a.mask)[sample * a.mask_batch_stride + query * a.mask_row_stride + key] != 0;
    }
};
