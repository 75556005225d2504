/* The plain convolution and its gradients: a thread for each result. */
#include "ops/gpu/conv_shared.h"

struct Element {
    int64_t item, channel, place;
};

__device__ Element element_at(const mx_plain_images &t, int64_t i) {
    return {i / (t.channels * t.places), i / t.places % t.channels, i % t.places};
}

__device__ T &at(const mx_plain_images &t, Element e) {
    const int64_t within = t.channels_last ? e.place * t.channels + e.channel : e.channel * t.places + e.place;
    return ((T *)t.data)[e.item * t.channels * t.places + within];
}

__device__ double value_at(const mx_plain_images &t, Element e) { return (A)at(t, e); }

/* The pixel of x that a tap joins to a pixel of y, or with `from_x` the other way round; -1 if there is none. */
template <bool from_x> __device__ int64_t partner(const mx_plain_conv &c, int64_t pixel, int64_t tap) {
    int64_t found = 0, step = 1;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t own = from_x ? c.in[axis] : c.out[axis], other = from_x ? c.out[axis] : c.in[axis];
        const int64_t shift = tap % c.kernel[axis] * c.dilate[axis] - c.pad[axis], here = pixel % own;
        const int64_t there = from_x ? (here - shift) / c.stride[axis] : here * c.stride[axis] + shift;
        if (there < 0 || there >= other || (from_x && there * c.stride[axis] + shift != here)) return -1;
        found += there * step;
        step *= other;
        pixel /= own;
        tap /= c.kernel[axis];
    }
    return found;
}

MX_KERNEL forward(const mx_plain_conv c) {
    MX_GRID_FOR(i, c.batch * c.y.channels * c.y.places) {
        const Element y = element_at(c.y, i);
        const int64_t first = y.channel / (c.y.channels / c.groups) * c.w.channels;
        double sum = 0;
        for (int64_t tap = 0; tap < c.w.places; tap++) {
            const int64_t pixel = partner<false>(c, y.place, tap);
            for (int64_t j = 0; pixel >= 0 && j < c.w.channels; j++)
                sum += value_at(c.x, {y.item, first + j, pixel}) * value_at(c.w, {y.channel, j, tap});
        }
        at(c.y, y) = (A)sum;
    }
}

MX_KERNEL data_grad(const mx_plain_conv c) {
    MX_GRID_FOR(i, c.batch * c.x.channels * c.x.places) {
        const Element x = element_at(c.x, i);
        const int64_t filters = c.y.channels / c.groups, first = x.channel / c.w.channels * filters;
        double sum = 0;
        for (int64_t tap = 0; tap < c.w.places; tap++) {
            const int64_t pixel = partner<true>(c, x.place, tap);
            for (int64_t f = first; pixel >= 0 && f < first + filters; f++)
                sum += value_at(c.y, {x.item, f, pixel}) * value_at(c.w, {f, x.channel % c.w.channels, tap});
        }
        at(c.x, x) = (A)sum;
    }
}

MX_KERNEL weight_grad(const mx_plain_conv c) {
    MX_GRID_FOR(i, c.y.channels * c.w.channels * c.w.places) {
        const Element w = element_at(c.w, i);
        const int64_t channel = w.item / (c.y.channels / c.groups) * c.w.channels + w.channel;
        double sum = 0;
        for (int64_t place = 0; place < c.y.places; place++) {
            const int64_t pixel = partner<false>(c, place, w.place);
            for (int64_t n = 0; pixel >= 0 && n < c.batch; n++)
                sum += value_at(c.y, {n, w.item, place}) * value_at(c.x, {n, channel, pixel});
        }
        at(c.w, w) = (A)sum;
    }
}
