/* Results are T, labels U and scores V. A line is read twice, the second time from the cache. */
#include "ops/gpu/teams.cuh"
#include "ops/nn/softmax_lines_shared.h"

typedef mx_if<mx_same<V, double>, double, A> Real;
enum { WIDTH = 16 / sizeof(T) };

__device__ Real power(Real x) { return sizeof(T) == 2 ? __expf(x) : exp(x); }

struct Line {
    const mx_group &group;
    int64_t start, stride, length;
    int64_t head, vectors; /* Elements before the first aligned vector, and whole vectors after them. */

    __device__ Line(const mx_softmax_arguments &a, const mx_group &g) : group(g), stride(a.inner), length(a.length) {
        start = g.item / a.inner * a.length * a.inner + g.item % a.inner;
        if (a.lengths && a.lengths[g.item] < length) length = a.lengths[g.item] < 0 ? 0 : a.lengths[g.item];
        head = a.takes_vectors && (-start & (WIDTH - 1)) < length ? -start & (WIDTH - 1) : length;
        vectors = (length - head) / WIDTH;
    }
};

/* Runs statements over this thread's share of a line, with `at` an offset and `x` room for the values there. */
#define EACH(line, x, ...)                                                                            \
    _Pragma("unroll 2") MX_SHARE(i, line.group, line.vectors) {                                       \
        const int64_t at = line.start + line.head + i * WIDTH;                                        \
        mx_values<Real, WIDTH> x = {};                                                                \
        __VA_ARGS__                                                                                   \
    }                                                                                                 \
    MX_SHARE(i, line.group, line.length - line.vectors * WIDTH) {                                     \
        const int64_t at = line.start + (i < line.head ? i : i + line.vectors * WIDTH) * line.stride; \
        mx_values<Real, 1> x = {};                                                                    \
        __VA_ARGS__                                                                                   \
    }

/* The offset of the line's label, or -1 after a report. */
__device__ int64_t find_label(const mx_softmax_arguments &a, const Line &line) {
    const mx_wide<U> label = ((const U *)a.labels)[line.group.item];
    const int64_t whole = mx_cast<int64_t>(label), index = (mx_wide<U>)whole == label ? whole : -1;
    return mx_index_fits(index, a.length, a.reporter) ? line.start + index * line.stride : -1;
}

MX_KERNEL forward(const mx_softmax_arguments a) {
    const Real sign = a.scale < 0 ? -1 : 1, scale = sign * (Real)a.scale;
    const Real lowest = sizeof(Real) == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127; /* Finite, to subtract. */
    const V *in = (const V *)a.in;
    MX_GROUP_FOR(group, a.lines) {
        const Line line(a, group);
        Real own_peak = lowest, total = 0;
        EACH(line, x, {
            x.load(in + at);
            const Real before = own_peak;
            MX_LANES(j, x.size) own_peak = fmax(own_peak, sign * x[j]);
            total *= power((before - own_peak) * scale);
            MX_LANES(j, x.size) total += power((sign * x[j] - own_peak) * scale);
        });
        const Real peak = group.reduce(own_peak, lowest, mx_maximum());
        total = group.sum(total * power((own_peak - peak) * scale));
        const int64_t label = a.labels ? find_label(a, line) : -1;
        const Real log_total = log(total);
        if (a.losses) {
            if (group.leads()) ((T *)a.losses)[group.item] = (A)(label < 0 ? 0 : (peak - (Real)in[label]) + log_total);
            continue;
        }
        const Real weight = a.weights ? (A)((const T *)a.weights)[group.item] : 1, factor = weight / total;
        EACH(line, x, {
            x.load(in + at);
            const int hit = (uint64_t)(label - at) < (uint64_t)x.size ? (int)(label - at) : -1;
            MX_LANES(j, x.size) {
                const Real score = (sign * x[j] - peak) * scale;
                x[j] = a.is_log ? score - log_total : power(score) * factor - (j == hit ? weight : 0);
            }
            x.store((T *)a.out + at);
        });
        MX_SHARE(i, group, a.length - line.length)((T *)a.out)[line.start + (line.length + i) * line.stride] = (A)0;
    }
}

MX_KERNEL backward(const mx_softmax_arguments a) {
    const Real scale = (Real)a.scale;
    MX_GROUP_FOR(group, a.lines) {
        const Line line(a, group);
        Real total = 0;
        EACH(line, dy, {
            auto y = dy;
            dy.load((const T *)a.dy + at);
            if (!a.is_log) y.load((const T *)a.in + at);
            MX_LANES(j, dy.size) total += a.is_log ? dy[j] : dy[j] * y[j];
        });
        total = group.sum(total);
        EACH(line, dy, {
            auto y = dy;
            dy.load((const T *)a.dy + at);
            y.load((const T *)a.in + at);
            MX_LANES(j, dy.size) dy[j] = (a.is_log ? dy[j] - power(y[j]) * total : (dy[j] - total) * y[j]) * scale;
            dy.store((T *)a.out + at);
        });
    }
}
