/* One head of one sample: where its rows lie, and which keys its queries see. Masks and lengths have the type U.
 * Steps fit in 32 bits, which saves the registers that the tiled kernel would spill. */
#include "ops/attention/attention_shared.h"

struct Head {
    int64_t sample, head;
    int32_t keys;       /* The length hides the rest. */
    int32_t first_step; /* As mx_mask_first_step gives. */

    __device__ Head(const mx_plain_attention &a, int64_t index)
        : sample(index / a.heads), head(index % a.heads), keys(a.k.time) {
        const int64_t length = a.lengths ? mx_cast<int64_t>(((const U *)a.lengths)[sample]) : keys;
        keys = length >= 0 && length <= keys ? length : 0; /* A bad one has been reported. */
        first_step = keys < a.q.time && a.q.time <= a.k.time ? 0 : keys - a.q.time;
    }

    __device__ T *row(const mx_plain_heads &t, void *data, int64_t time) const {
        return (T *)data + (sample * t.time + time) * t.row_stride + head * t.width;
    }

    /* Neither this query nor an earlier one sees any key from here on. */
    __device__ int32_t horizon(const mx_plain_attention &a, int32_t query) const {
        return a.causal && first_step + query < keys ? first_step + query + 1 : keys;
    }

    /* No query before this one sees this key, or a later one. */
    __device__ int64_t first_to_see(const mx_plain_attention &a, int64_t key) const {
        return a.causal && key > first_step ? key - first_step : 0;
    }

    __device__ bool sees(const mx_plain_attention &a, int32_t query, int32_t key) const {
        if (query >= a.q.time || key >= horizon(a, query)) return false;
        return !a.mask || ((const U *)a.mask)[sample * a.mask_batch_stride + query * a.mask_row_stride + key] != 0;
    }
};
