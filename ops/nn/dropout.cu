#include "ops/gpu/teams.cuh"
#include "ops/nn/dropout_shared.h"

/* A thread draws or reads one byte of the mask, and applies it to its 8 elements, if `size` goes that far. */
MX_KERNEL in_order(const mx_dropout_arguments a) {
    const A scale = (A)a.scale;
    MX_GRID_FOR(i, a.mask_bytes) {
        uint32_t bits = a.draws ? 0 : a.mask[i];
        if (a.draws) {
            const mx_pack<uint32_t> block = mx_random_bits(a.draw, i);
            MX_LANES(j, 8) bits |= (uint32_t)((block.at[j / 2] >> j % 2 * 16) % MX_DROPOUT_CHANCES >= a.least) << j;
            a.mask[i] = (uint8_t)bits;
        }
        if (a.takes_vectors && 8 * i + 8 <= a.size) {
            mx_values<A, 8> x;
            x.load((const T *)a.in + 8 * i);
            MX_LANES(j, 8) x[j] *= bits >> j & 1 ? scale : 0;
            x.store((T *)a.out + 8 * i);
            continue;
        }
        for (int64_t at = 8 * i; at < 8 * i + 8 && at < a.size; at++, bits >>= 1)
            ((T *)a.out)[at] = (A)((const T *)a.in)[at] * (bits & 1 ? scale : 0);
    }
}

MX_KERNEL apply(const __grid_constant__ mx_dropout_arguments a) {
    MX_GRID_FOR(i, a.size) {
        int64_t bit = 0, rest = i;
        for (int axis = a.rank - 1; axis >= 0; rest /= a.dims[axis--]) bit += rest % a.dims[axis] * a.strides[axis];
        ((T *)a.out)[i] = (A)((const T *)a.in)[i] * (a.mask[bit / 8] >> bit % 8 & 1 ? (A)a.scale : 0);
    }
}
