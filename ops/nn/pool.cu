/* Elements are T and choices U. A thread takes K0 channels of one pixel. K1 is the pass; with K2 sizes need 64 bits,
 * and with K3 there is a depth. Going backward, each input collects from the windows that hold it, so nothing is
 * atomic. */
#include "ops/gpu/teams.cuh"
#include "ops/nn/pool_shared.h"

enum { WIDTH = K0, GOES_BACK = K1 >= MX_POOL_PASS_SUM_BACKWARD };
typedef mx_if<K2, int64_t, int32_t> Index;
typedef mx_if<K2, uint64_t, uint32_t> Count;
typedef mx_values<A, WIDTH> Values;
typedef mx_values<int32_t, WIDTH> Choices;

__device__ Index lesser(Index a, Index b) { return a < b ? a : b; }
__device__ Index greater(Index a, Index b) { return a > b ? a : b; }
__device__ Index over(Index a, int64_t b) { return (Index)((Count)a / (Count)b); }

struct Span {
    Index begin, inside, padded;
};

/* The inputs in a window. */
__device__ __forceinline__ Span window_at(const mx_pool_axis &axis, Index position) {
    const Index in = (Index)axis.in, pad = (Index)axis.pad;
    if (axis.kernel == 0) {
        const Index begin = over(position * in, axis.out), end = over((position + 1) * in - 1, axis.out) + 1;
        return {begin, end - begin, end - begin};
    }
    const Index start = position * (Index)axis.stride - pad, stop = lesser(start + (Index)axis.kernel, in + pad);
    const Index begin = lesser(greater(start, 0), in);
    return {begin, greater(lesser(stop, in) - begin, 0), stop - start};
}

/* The windows that hold an input. */
__device__ __forceinline__ Span windows_over(const mx_pool_axis &axis, Index position) {
    const Index out = (Index)axis.out, padded = position + (Index)axis.pad, kernel = (Index)axis.kernel;
    const Index first = !kernel           ? over(position * out, axis.in)
                        : padded < kernel ? 0
                                          : over(padded - kernel, axis.stride) + 1;
    const Index last = !kernel ? over((position + 1) * out - 1, axis.in) : lesser(over(padded, axis.stride), out - 1);
    return {first, last + 1 - first, 0};
}

struct Box {
    Span d, h, w;
};

template <class Find> __device__ __forceinline__ Box box_of(const mx_pool &pool, Find find, Index d, Index h, Index w) {
    return {K3 ? find(pool.axes[0], d) : Span{0, 1, 1}, find(pool.axes[1], h), find(pool.axes[2], w)};
}

__device__ __forceinline__ Box window_of(const mx_pool &pool, Index d, Index h, Index w) {
    return box_of(
        pool, [](const mx_pool_axis &axis, Index at) { return window_at(axis, at); }, d, h, w);
}

#define EACH(box, d_, h_, w_)                                                     \
    for (Index d_ = (box).d.begin; d_ < (box).d.begin + (box).d.inside; d_++)     \
        for (Index h_ = (box).h.begin; h_ < (box).h.begin + (box).h.inside; h_++) \
            for (Index w_ = (box).w.begin; w_ < (box).w.begin + (box).w.inside; w_++)

__device__ __forceinline__ A share_of(const mx_pool &pool, const Box &b) {
    if (pool.divisor == MX_POOL_BY_INSIDE) return 1 / (A)(b.d.inside * b.h.inside * b.w.inside);
    if (pool.divisor == MX_POOL_BY_PADDED) return 1 / ((A)b.d.padded * (A)b.h.padded * (A)b.w.padded);
    if (pool.divisor == MX_POOL_SUM) return 1;
    return 1 / ((A)pool.axes[0].kernel * (A)pool.axes[1].kernel * (A)pool.axes[2].kernel);
}

/* A pixel of the array that is written. */
struct Place {
    Index image, d, h, w, channel;

    /* Of another pixel, in the array that is read. */
    __device__ Index offset(const mx_pool &pool, Index depth, Index row, Index column) const {
        const auto side = [&](int axis) { return (Index)(GOES_BACK ? pool.axes[axis].out : pool.axes[axis].in); };
        return (((image * side(0) + depth) * side(1) + row) * side(2) + column) * (Index)pool.channels + channel;
    }
};

__device__ __forceinline__ Place place_of(const mx_pool &pool, Count rest) {
    const auto peel = [&](int64_t length) {
        const Count index = rest % (Count)length;
        rest /= (Count)length;
        return (Index)index;
    };
    const auto side = [&](int axis) { return GOES_BACK ? pool.axes[axis].in : pool.axes[axis].out; };
    const Index channel = peel(pool.channels), w = peel(side(2)), h = peel(side(1)), d = K3 ? peel(side(0)) : 0;
    return {(Index)rest, d, h, w, channel};
}

__device__ __forceinline__ Values pool_window(const mx_pool_arguments &a, const Place &p, int64_t at) {
    const Box b = window_of(a.pool, p.d, p.h, p.w);
    const bool meets_padding = b.d.padded > b.d.inside || b.h.padded > b.h.inside || b.w.padded > b.w.inside;
    const bool starts_at_zero = K1 != MX_POOL_PASS_MAX || (a.pool.pads_max_with_zero && meets_padding);
    const A lowest = sizeof(A) == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127;
    Values result, x;
    Choices choices;
    MX_LANES(j, WIDTH) {
        result[j] = starts_at_zero ? 0 : b.d.inside && b.h.inside && b.w.inside ? -INFINITY : lowest;
        choices[j] = starts_at_zero ? -1 : 0;
    }
    if (K1 == MX_POOL_PASS_PICK) choices.load((const U *)a.choices + at);
    int32_t k = 0;
    EACH(b, d, h, w) {
        x.load((const T *)a.in + p.offset(a.pool, d, h, w));
        MX_LANES(j, WIDTH) {
            if (K1 == MX_POOL_PASS_SUM) result[j] += x[j];
            if (K1 == MX_POOL_PASS_PICK && choices[j] == k) result[j] = x[j];
            if (K1 == MX_POOL_PASS_MAX && (x[j] > result[j] || x[j] != x[j])) {
                result[j] = x[j];
                choices[j] = k;
            }
        }
        k++;
    }
    if (K1 == MX_POOL_PASS_MAX && a.choices) choices.store((U *)a.choices + at);
    const A share = K1 == MX_POOL_PASS_SUM ? share_of(a.pool, b) : 1;
    MX_LANES(j, WIDTH) result[j] *= share;
    return result;
}

__device__ __forceinline__ Values collect(const mx_pool_arguments &a, const Place &p) {
    const Box windows = box_of(
        a.pool, [](const mx_pool_axis &axis, Index at) { return windows_over(axis, at); }, p.d, p.h, p.w);
    Values result = {}, dy;
    EACH(windows, d, h, w) {
        const Box b = window_of(a.pool, d, h, w);
        const Index at = p.offset(a.pool, d, h, w);
        dy.load((const T *)a.out + at);
        if (K1 == MX_POOL_PASS_SUM_BACKWARD) {
            const A share = share_of(a.pool, b);
            MX_LANES(j, WIDTH) result[j] += dy[j] * share;
        } else {
            const Index k = ((p.d - b.d.begin) * b.h.inside + p.h - b.h.begin) * b.w.inside + p.w - b.w.begin;
            Choices choices;
            choices.load((const U *)a.choices + at);
            MX_LANES(j, WIDTH) result[j] += choices[j] == k ? dy[j] : 0;
        }
    }
    return result;
}

MX_KERNEL pool(const mx_pool_arguments a) {
    MX_GRID_FOR(i, a.vectors) {
        const Place p = place_of(a.pool, (Count)(i * WIDTH));
        if (GOES_BACK)
            collect(a, p).store((T *)a.in + i * WIDTH);
        else
            pool_window(a, p, i * WIDTH).store((T *)a.out + i * WIDTH);
    }
}
