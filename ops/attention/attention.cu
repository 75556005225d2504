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

__device__ Share load(const Head &h, const mx_plain_heads &t, void *data, int64_t time) {
    Share share;
    EACH_PART(j) {
        const int unit = j * MX_WARP + threadIdx.x % MX_WARP;
        share.at[j] = unit < t.width ? (A)h.row(t, data, time)[unit] : 0;
    }
    return share;
}

__device__ void store(const Head &h, const mx_plain_heads &t, void *data, int64_t time, const Share &share, A factor) {
    EACH_PART(j) {
        const int unit = j * MX_WARP + threadIdx.x % MX_WARP;
        if (unit < t.width) h.row(t, data, time)[unit] = share.at[j] * factor;
    }
}

__device__ bool is_finite(const Head &h, const mx_plain_heads &t, void *data, int64_t time) {
    return load(h, t, data, time).magnitude() < INFINITY;
}

MX_KERNEL attend(const mx_plain_attention a) {
    EACH_ROW(row, a.batch * a.heads * a.q.time) {
        const Head h(a, row / a.q.time);
        const int64_t query = row % a.q.time;
        if (a.mends && is_finite(h, a.o, a.o.data, query)) continue;
        const Share q = load(h, a.q, a.q.data, query);
        Share mixed = {};
        A peak = -INFINITY, sum = 0;
        for (int64_t key = 0; key < h.horizon(a, query); key++) {
            if (!h.sees(a, query, key)) continue;
            const A score = q.dot(load(h, a.k, a.k.data, key)) * (A)a.scale, next = mx_maximum()(peak, score);
            if (next == -INFINITY) continue;
            const A kept = exp(peak - next), weight = exp(score - next);
            mixed.blend(kept, weight, load(h, a.v, a.v.data, key));
            sum = sum * kept + weight;
            peak = next;
        }
        store(h, a.o, a.o.data, query, mixed, sum == 0 ? 0 : 1 / sum);
        if (threadIdx.x % MX_WARP == 0) ((A *)a.log_sums)[row] = sum == 0 ? 0 : peak + log(sum);
    }
}

MX_KERNEL query_grads(const mx_plain_attention a) {
    EACH_ROW(row, a.batch * a.heads * a.q.time) {
        const Head h(a, row / a.q.time);
        const int64_t query = row % a.q.time;
        const Share q = load(h, a.q, a.q.data, query), dy = load(h, a.o, a.o.grad, query);
        const Incoming incoming = {dy.dot(load(h, a.o, a.o.data, query)), dy.magnitude()};
        if (threadIdx.x % MX_WARP == 0) ((Incoming *)a.overlaps)[row] = incoming;
        if (a.mends && is_finite(h, a.q, a.q.grad, query)) continue;
        Share dq = {};
        for (int64_t key = 0; incoming.magnitude != 0 && key < h.horizon(a, query); key++) {
            if (!h.sees(a, query, key)) continue;
            const Share k = load(h, a.k, a.k.data, key);
            const A weight = exp(q.dot(k) * (A)a.scale - ((A *)a.log_sums)[row]);
            dq.blend(1, weight * (dy.dot(load(h, a.v, a.v.data, key)) - incoming.overlap), k);
        }
        store(h, a.q, a.q.grad, query, dq, (A)a.scale);
    }
}

MX_KERNEL key_grads(const mx_plain_attention a) {
    EACH_ROW(row, a.batch * a.heads * a.k.time) {
        const Head h(a, row / a.k.time);
        const int64_t key = row % a.k.time, first = row / a.k.time * a.q.time;
        if (a.mends && is_finite(h, a.k, a.k.grad, key) && is_finite(h, a.v, a.v.grad, key)) continue;
        const Share k = load(h, a.k, a.k.data, key), v = load(h, a.v, a.v.data, key);
        Share dk = {}, dv = {};
        for (int64_t query = h.first_to_see(a, key); query < a.q.time; query++) {
            const Incoming incoming = ((Incoming *)a.overlaps)[first + query];
            if (incoming.magnitude == 0 || !h.sees(a, query, key)) continue;
            const Share q = load(h, a.q, a.q.data, query), dy = load(h, a.o, a.o.grad, query);
            const A weight = exp(q.dot(k) * (A)a.scale - ((A *)a.log_sums)[first + query]);
            dv.blend(1, weight, dy);
            dk.blend(1, weight * (dy.dot(v) - incoming.overlap), q);
        }
        store(h, a.k, a.k.grad, key, dk, (A)a.scale);
        store(h, a.v, a.v.grad, key, dv, 1);
    }
}
