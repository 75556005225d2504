/* The passes of kernel.h over sets, forward or with K2 backward. Data is T, parameters U and statistics V. An access
 * takes K0 elements, which with K1 belong to neighbouring sets. A thread keeps its sets' coefficients in registers. */
#include "ops/gpu/teams.cuh"
#include "ops/normalization/normalize_shared.h"

enum { WIDTH = K0, SETS = K1 ? WIDTH : 1, GOES_BACK = K2 };
typedef mx_values<A, WIDTH> Values;
typedef mx_values<A, SETS> PerSet;

__device__ __forceinline__ int64_t start_of(const mx_norm_arguments &a, int64_t set) {
    return (set / a.channels * a.outer * a.channels + set % a.channels) * a.inner;
}

__device__ __forceinline__ int64_t offset_of(const mx_norm_arguments &a, int64_t position) {
    if (K1) return position * a.channels;
    return position * WIDTH / a.inner * a.channels * a.inner + position * WIDTH % a.inner;
}

__device__ __forceinline__ A inverse_std(const mx_norm_arguments &a, int64_t set) {
    const A spread = (mx_wide<V>)((const V *)a.spread)[set];
    return a.kind == MX_INVERSE_STD ? spread : 1 / (a.kind == MX_STD ? spread : sqrt(spread + (A)a.eps));
}

__device__ __forceinline__ A gamma_of(const mx_norm_arguments &a, int64_t channel) {
    return a.fixes_gamma ? 1 : (mx_wide<U>)((const U *)a.gamma)[channel];
}

/* From the saved statistics in both directions, so that backward finds the relu where forward did. */
struct Coefficients {
    PerSet center, scale, shift;

    __device__ __forceinline__ void load(const mx_norm_arguments &a, int64_t set) {
        const int64_t channel = set % a.channels;
        center.load((const V *)a.mean + set);
        shift.load((const U *)a.beta + channel);
        MX_LANES(j, SETS) scale[j] = inverse_std(a, set + j) * gamma_of(a, channel + j);
    }

    __device__ A output(int j, A deviation) { return fma(deviation, scale[j], shift[j]); }
};

/* Going forward, sums are centered on each set's first element. */
MX_KERNEL sum(const mx_norm_arguments a) {
    MX_TILE_FOR(tile, a.tiling) {
        const int64_t set = tile.item * SETS, start = start_of(a, set);
        Coefficients c;
        if (GOES_BACK)
            c.load(a, set);
        else
            c.center.load((const T *)a.x + start);
        PerSet sums = {}, products = {};
#pragma unroll 4
        for (int64_t p = tile.first; p < a.tiling.positions; p += tile.step) {
            const int64_t at = start + offset_of(a, p);
            Values x, dy;
            x.load((const T *)a.x + at);
            if (GOES_BACK) dy.load((const T *)a.dy + at);
            MX_LANES(j, WIDTH) {
                const A deviation = x[j] - c.center[j % SETS];
                const A u = !GOES_BACK ? deviation : a.has_relu && c.output(j % SETS, deviation) <= 0 ? 0 : dy[j];
                sums[j % SETS] += u;
                products[j % SETS] += u * deviation;
            }
        }
        mx_tile_reduce(a.tiling, sums, mx_sum());
        mx_tile_reduce(a.tiling, products, mx_sum());
        if (!tile.leads) continue;
        MX_LANES(j, SETS) {
            ((A *)a.sums)[(set + j) * a.parts + tile.part] = sums[j];
            ((A *)a.products)[(set + j) * a.parts + tile.part] = products[j];
        }
    }
}

__device__ __forceinline__ double total_of(const mx_norm_arguments &a, const mx_group &group, const void *partials,
                                           int64_t set) {
    double total = 0;
    MX_SHARE(part, group, a.parts) total += ((const A *)partials)[set * a.parts + part];
    return group.sum(total);
}

__device__ __forceinline__ void measure(const mx_norm_arguments &a, const mx_group &group) {
    const int64_t set = group.item;
    const double count = (double)(a.outer * a.inner);
    const double shift = total_of(a, group, a.sums, set) / count, square = total_of(a, group, a.products, set) / count;
    if (!group.leads()) return;
    U *running_mean = (U *)a.running_mean, *running_variance = (U *)a.running_variance;
    double mean = (A)((const T *)a.x)[start_of(a, set)] + shift,
           variance = square < shift * shift ? 0 : square - shift * shift;
    if (a.is_frozen) {
        mean = (mx_wide<U>)running_mean[set];
        variance = (mx_wide<U>)running_variance[set];
    } else if (running_mean) {
        running_mean[set] = mx_cast<U>((mx_wide<U>)running_mean[set] * a.momentum + mean * (1 - a.momentum));
        running_variance[set] =
            mx_cast<U>((mx_wide<U>)running_variance[set] * a.momentum + variance * (1 - a.momentum));
    }
    const double std = sqrt(variance + a.eps);
    ((V *)a.mean)[set] = mx_cast<V>(mean);
    ((V *)a.spread)[set] = mx_cast<V>(a.kind == MX_VARIANCE ? variance : a.kind == MX_STD ? std : 1 / std);
}

__device__ __forceinline__ void use_sums(const mx_norm_arguments &a, const mx_group &group) {
    const int64_t channel = group.item;
    double gamma_total = 0, beta_total = 0;
    for (int64_t set = channel; set < a.batches * a.channels; set += a.channels) {
        const double inverse = inverse_std(a, set),
                     share = -inverse * gamma_of(a, channel) / (double)(a.outer * a.inner);
        const double total = total_of(a, group, a.sums, set), overlap = total_of(a, group, a.products, set) * inverse;
        gamma_total += overlap;
        beta_total += total;
        if (!group.leads()) continue;
        ((A *)a.slope)[set] = a.is_frozen ? 0 : share * overlap * inverse;
        ((A *)a.offset)[set] = a.is_frozen ? 0 : share * total;
    }
    if (!group.leads()) return;
    ((U *)a.dgamma)[channel] = mx_cast<U>(a.fixes_gamma ? 0 : gamma_total);
    ((U *)a.dbeta)[channel] = mx_cast<U>(beta_total);
}

/* A group to a set going forward, and to a channel going backward. */
MX_KERNEL join(const mx_norm_arguments a) {
    MX_GROUP_FOR(group, a.grouping) GOES_BACK ? use_sums(a, group) : measure(a, group);
}

MX_KERNEL apply(const mx_norm_arguments a) {
    enum { AHEAD = GOES_BACK ? 2 : 4 }; /* Loads come first, since the compiler cannot move them over a store. */
    MX_TILE_FOR(tile, a.tiling) {
        const int64_t set = tile.item * SETS, start = start_of(a, set);
        Coefficients c;
        PerSet slope, offset;
        c.load(a, set);
        if (GOES_BACK) {
            slope.load((const A *)a.slope + set);
            offset.load((const A *)a.offset + set);
        }
        for (int64_t p = tile.first; p < a.tiling.positions; p += AHEAD * tile.step) {
            mx_vector<T, WIDTH> xs[AHEAD], dys[AHEAD];
            int64_t at[AHEAD];
            MX_LANES(k, AHEAD) {
                if (p + k * tile.step >= a.tiling.positions) continue;
                at[k] = start + offset_of(a, p + k * tile.step);
                xs[k] = *(const mx_vector<T, WIDTH> *)((const T *)a.x + at[k]);
                if (GOES_BACK) dys[k] = *(const mx_vector<T, WIDTH> *)((const T *)a.dy + at[k]);
            }
            MX_LANES(k, AHEAD) {
                if (p + k * tile.step >= a.tiling.positions) continue;
                Values out;
                MX_LANES(j, WIDTH) {
                    const int s = j % SETS;
                    const A deviation = (A)xs[k].at[j] - c.center[s], y = c.output(s, deviation);
                    const A passed = a.has_relu && y <= 0 ? 0 : GOES_BACK ? (A)dys[k].at[j] : y;
                    out[j] = GOES_BACK ? passed * c.scale[s] + (deviation * slope[s] + offset[s]) : passed;
                }
                out.store((T *)a.out + at[k]);
            }
        }
    }
}
