/* Plain attention, with a warp for each query or key. A head is at most K0 warps wide. */
#include "ops/attention/heads.cuh"

#define EACH_PART(j) _Pragma("unroll") for (int j = 0; j < K0; j++)
#define EACH_ROW(row, count)                                                                      \
    for (int64_t row = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / MX_WARP; row < (count); \
         row += (int64_t)gridDim.x * blockDim.x / MX_WARP)

/* What the gradient that arrives at one query and head amounts to: its dot product with the output, and the sum of its
 * absolute values. If that is 0, the query adds nothing to any gradient, whatever it saw. */
struct Incoming {
    A overlap, magnitude;
};

/* A lane's share of one head at one time. */
struct Share {
    A at[K0];

    __device__ A dot(const Share &other) const {
        A sum = 0;
        EACH_PART(j) sum += at[j] * other.at[j];
        return mx_warp_reduce(sum, mx_sum());
    }
    __device__ A magnitude() const {
        A sum = 0;
        EACH_PART(j) sum += fabs(at[j]);
        return mx_warp_reduce(sum, mx_sum());
    }
    __device__ void blend(A kept, A added, const Share &other) {
        EACH_PART(j) at[j] = at[j] * kept + added * other.at[j];
    }
};

template <class Heads> __device__ Share load(const Head &h, const Heads &t, void *data, int64_t time) {
    Share share;
    EACH_PART(j) {
        const int unit = j * MX_WARP + threadIdx.x % MX_WARP;
        share.at[j] = unit < t.width ? (A)h.row(t, data, time)[unit] : 0;
    }
    return share;
}

template <class Heads>
__device__ void store(const Head &h, const Heads &t, void *data, int64_t time, const Share &share, A factor) {
    EACH_PART(j) {
        const int unit = j * MX_WARP + threadIdx.x % MX_WARP;
        if (unit < t.width) h.row(t, data, time)[unit] = share.at[j] * factor;
    }
}

template <class Heads> __device__ bool is_finite(const Head &h, const Heads &t, void *data, int64_t time) {
    return load(h, t, data, time).magnitude() < INFINITY;
}

/* A sample's length is where its mask of keys ends. */
MX_KERNEL find_lengths(const mx_plain_attention a) {
    EACH_ROW(sample, a.batch) {
        int32_t length = 0;
        for (int32_t key = threadIdx.x % MX_WARP; key < a.k.time; key += MX_WARP)
            if (((const U *)a.mask.data)[sample * a.k.time + key] != 0) length = key + 1;
        length = mx_warp_reduce(length, mx_maximum());
        if (threadIdx.x % MX_WARP == 0) a.found_lengths[sample] = length;
    }
}

MX_KERNEL attend(const mx_plain_attention a) {
    note_draw(a);
    EACH_ROW(row, a.batch * a.heads * a.q.time) {
        const Head h(a, row / a.q.time);
        const int32_t query = row % a.q.time;
        if (a.mends && is_finite(h, a.o, a.o.data, query)) continue;
        const Share q = load(h, a.q, a.q.data, query);
        Share mixed = {};
        A peak = -INFINITY, sum = 0;
        for (int32_t key = h.first_key(a, query); key < h.horizon(a, query); key++) {
            const A offset = h.offset(a, query, key);
            if (offset == -INFINITY) continue;
            const A score = q.dot(load(h, a.k, a.k.data, key)) * (A)a.scale + offset, next = mx_maximum()(peak, score);
            if (next == -INFINITY) continue;
            const A kept = exp(peak - next), weight = exp(score - next);
            mixed.blend(kept, weight * h.dropout(a, query, key), load(h, a.v, a.v.data, key));
            sum = sum * kept + weight;
            peak = next;
        }
        store(h, a.o, a.o.data, query, mixed, sum == 0 ? 0 : 1 / sum);
        if (threadIdx.x % MX_WARP == 0) Softmax::note(a, row, peak, sum);
    }
}

__device__ Incoming incoming_at(const mx_plain_attention &a, const Head &h, const Share &dy, int32_t query) {
    return {dy.dot(load(h, a.o, a.o.data, query)), dy.magnitude()};
}

MX_KERNEL query_grads(const mx_plain_attention a) {
    EACH_ROW(row, a.batch * a.heads * a.q.time) {
        const Head h(a, row / a.q.time);
        const int32_t query = row % a.q.time;
        const Share q = load(h, a.q, a.q.data, query), dy = load(h, a.o, a.o.grad, query);
        const Incoming incoming = incoming_at(a, h, dy, query);
        if (threadIdx.x % MX_WARP == 0) ((Incoming *)a.overlaps)[row] = incoming;
        if (a.mends && is_finite(h, a.q, a.q.grad, query)) continue;
        Share dq = {};
        for (int32_t key = h.first_key(a, query); incoming.magnitude != 0 && key < h.horizon(a, query); key++) {
            const A offset = h.offset(a, query, key);
            if (offset == -INFINITY) continue;
            const Share k = load(h, a.k, a.k.data, key);
            const A weight = Softmax(a, row).weight(a, q.dot(k), offset);
            dq.blend(1, weight * (dy.dot(load(h, a.v, a.v.data, key)) * h.dropout(a, query, key) - incoming.overlap),
                     k);
        }
        store(h, a.q, a.q.grad, query, dq, (A)a.scale);
    }
}

MX_KERNEL key_grads(const mx_plain_attention a) {
    EACH_ROW(row, a.batch * a.heads / a.group * a.k.time) {
        Head h(a, row / a.k.time * a.group);
        const int32_t key = row % a.k.time;
        if (a.mends && is_finite(h, a.k, a.k.grad, key) && is_finite(h, a.v, a.v.grad, key)) continue;
        const Share k = load(h, a.k, a.k.data, key), v = load(h, a.v, a.v.data, key);
        Share dk = {}, dv = {};
        for (int32_t member = 0; member < a.group; member++, h.head++)
            for (int32_t query = h.first_to_see(a, key); query < h.past_last_to_see(a, key); query++) {
                const Incoming incoming = ((Incoming *)a.overlaps)[h.position(a, query)];
                const A offset = h.offset(a, query, key);
                if (incoming.magnitude == 0 || offset == -INFINITY) continue;
                const Share q = load(h, a.q, a.q.data, query), dy = load(h, a.o, a.o.grad, query);
                const A weight = Softmax(a, h.position(a, query)).weight(a, q.dot(k), offset),
                        kept = h.dropout(a, query, key);
                dv.blend(1, weight * kept, dy);
                dk.blend(1, weight * (dy.dot(v) * kept - incoming.overlap), q);
            }
        store(h, a.k, a.k.grad, key, dk, (A)a.scale);
        store(h, a.v, a.v.grad, key, dv, 1);
    }
}

/* A warp for each element of a bias that has an axis of keys. */
MX_KERNEL bias_grad(const mx_plain_attention a) {
    if (!HAS_BIAS) return; /* Which saves compiling the rest. */
    const int64_t own_queries = a.bias.query_stride ? a.q.time : 1;
    EACH_ROW(element, a.bias_matrices * own_queries * a.k.time) {
        const int32_t key = element % a.k.time, first = element / a.k.time % own_queries;
        A sum = 0;
        for (int64_t sharer = 0; sharer < a.batch * a.heads / a.bias_matrices; sharer++) {
            const Head h(a, head_sharing(a, element / a.k.time / own_queries, sharer));
            for (int32_t query = first; query < (a.bias.query_stride ? first + 1 : a.q.time); query++) {
                const Share dy = load(h, a.o, a.o.grad, query);
                const Incoming incoming = incoming_at(a, h, dy, query);
                const A offset = h.offset(a, query, key);
                if (incoming.magnitude == 0 || offset == -INFINITY) continue;
                const A product = load(h, a.q, a.q.data, query).dot(load(h, a.k, a.k.data, key));
                sum += Softmax(a, h.position(a, query)).weight(a, product, offset) *
                       (dy.dot(load(h, a.v, a.v.data, key)) * h.dropout(a, query, key) - incoming.overlap);
            }
        }
        if (threadIdx.x % MX_WARP == 0) ((B *)a.bias_grad)[element] = mx_cast<B>(sum);
    }
}
