/* Folds T into U by fold K2, in accesses of K0 elements. With K1 those belong to neighbouring results. */
#include "ops/core/formula_shared.h"
#include "ops/gpu/teams.cuh"
#include "ops/reduce/engine_shared.h"

enum { WIDTH = K0, RESULTS = K1 ? WIDTH : 1, FOLD = K2 };

/* Squares and products leave float's range long before their results do. Integers with a real result are reals. */
constexpr bool multiplies = K2 == MX_FOLD_SQUARE_SUM || K2 == MX_FOLD_PROD || K2 == MX_FOLD_NANPROD;
typedef mx_if<mx_is_real<T> ? multiplies : mx_is_real<U>, double, A> Total;

#define LOWEST mx_cast<Total>(-INFINITY)
#define HIGHEST mx_cast<Total>(INFINITY)
#define START(id, start, term, join) K2 == MX_FOLD_##id ? (Total)(start):
#define TERM(id, start, term, join) K2 == MX_FOLD_##id ? (Total)(term):
#define JOIN(id, start, term, join) K2 == MX_FOLD_##id ? (Total)(join):

__device__ Total start() { return MX_EACH_FOLD(START) 0; }
__device__ Total term(Total x, Total center) { return MX_EACH_FOLD(TERM) 0; }

struct Join {
    __device__ Total operator()(Total a, Total b) const { return MX_EACH_FOLD(JOIN) 0; }
};

__device__ __forceinline__ int64_t offset_of(const mx_axis_list &list, const int64_t *strides, int64_t position) {
    int64_t offset = 0;
    for (int axis = list.rank - 1; axis > 0; axis--) {
        offset += position % list.dims[axis] * strides[axis];
        position /= list.dims[axis];
    }
    return offset + position * strides[0];
}

__device__ __forceinline__ void finish(const mx_reduce_arguments &a, int64_t result, Total total) {
    if (a.finish == MX_AVERAGED) total /= (Total)(mx_is_real<Total> || a.folded.size ? a.folded.size : 1);
    if (a.finish == MX_ROOTED) total = (Total)sqrt((double)total);
    ((U *)a.out)[offset_of(a.kept, a.kept.out_strides, result)] = mx_cast<U>(total);
}

MX_KERNEL fold(const __grid_constant__ mx_reduce_arguments a) {
    MX_TILE_FOR(tile, a.tiling) {
        const int64_t result = tile.item * RESULTS;
        const T *in = (const T *)a.in + offset_of(a.kept, a.kept.in_strides, result);
        mx_values<Total, RESULTS> totals, centers;
        MX_LANES(j, RESULTS) {
            totals[j] = start();
            centers[j] = K2 == MX_FOLD_SQUARE_SUM && a.centers
                             ? a.centers[offset_of(a.kept, a.kept.out_strides, result + j)]
                             : 0;
        }
        const auto add = [&](int64_t offset) {
            mx_values<Total, WIDTH> x;
            x.load(in + offset);
            MX_LANES(j, WIDTH) totals[j % RESULTS] = Join()(totals[j % RESULTS], term(x[j], centers[j % RESULTS]));
        };
        const int64_t end = a.tiling.positions, unit = WIDTH / RESULTS;
        if (a.folded.rank == 1) {
#pragma unroll 4
            for (int64_t p = tile.first; p < end; p += tile.step) add(p * unit * a.folded.in_strides[0]);
        } else {
            for (int64_t p = tile.first; p < end; p += tile.step)
                add(offset_of(a.folded, a.folded.in_strides, p * unit));
        }
        mx_tile_reduce(a.tiling, totals, Join());
        if (!tile.leads) continue;
        MX_LANES(j, RESULTS) {
            if (a.tiling.parts == 1)
                finish(a, result + j, totals[j]);
            else
                ((Total *)a.partials)[(result + j) * a.tiling.parts + tile.part] = totals[j];
        }
    }
}

MX_KERNEL join_parts(const __grid_constant__ mx_reduce_arguments a) {
    MX_GROUP_FOR(group, a.joining) {
        Total total = start();
        MX_SHARE(part, group, a.tiling.parts)
        total = Join()(total, ((const Total *)a.partials)[group.item * a.tiling.parts + part]);
        total = group.reduce(total, start(), Join());
        if (group.leads()) finish(a, group.item, total);
    }
}
