/* The kernel's side of teams.h. Every thread of a block goes round these loops equally often, so that it can meet the
 * others in a fold. One that has no item repeats the last, with no positions. */
#include "ops/gpu/teams_shared.h"

/* N values of type X, which come from and go to neighbouring elements of any type in wide accesses. */
template <class X, int N> struct mx_values {
    static constexpr int size = N;
    X at[N];

    __device__ X &operator[](int j) { return at[j]; }

    template <class Stored> __device__ __forceinline__ void load(const Stored *from) {
        const auto stored = *(const mx_vector<Stored, N> *)from;
#pragma unroll
        for (int j = 0; j < N; j++) at[j] = (X)(mx_wide<Stored>)stored.at[j];
    }

    template <class Stored> __device__ __forceinline__ void store(Stored *to) const {
        mx_vector<Stored, N> stored;
#pragma unroll
        for (int j = 0; j < N; j++) stored.at[j] = (Stored)(mx_wide<Stored>)at[j];
        *(mx_vector<Stored, N> *)to = stored;
    }
};

#define MX_LANES(j, count) _Pragma("unroll") for (int j = 0; j < (count); j++)

struct mx_tile {
    int64_t task, item, part;
    int64_t first, step; /* Of this thread's positions. */
    bool leads;          /* It holds its item's result after mx_tile_reduce. */

    __device__ mx_tile(const mx_tiling &t, int64_t number) : task(number), part(number / t.tiles) {
        const int down = blockDim.x / t.across, y = threadIdx.x / t.across;
        const int64_t own = (task - part * t.tiles) * t.across + threadIdx.x % t.across;
        item = own < t.items ? own : t.items - 1;
        first = own < t.items ? part * down + y : t.positions;
        step = t.parts * down;
        leads = own < t.items && y == 0;
    }
};

#define MX_TILE_FOR(tile, tiling) \
    for (mx_tile tile(tiling, blockIdx.x); tile.part < (tiling).parts; tile = mx_tile(tiling, tile.task + gridDim.x))

template <class X, int N, class Combine>
__device__ __forceinline__ void mx_tile_reduce(const mx_tiling &t, mx_values<X, N> &values, Combine combine) {
    enum { MOST_WARPS = 8 };
    __shared__ X partial[MOST_WARPS][N][MX_WARP];
    const int warp = threadIdx.x / MX_WARP, lane = threadIdx.x % MX_WARP, warps = blockDim.x / MX_WARP;
    for (int distance = MX_WARP / 2; distance >= t.across; distance /= 2)
        MX_LANES(j, N) values[j] = combine(values[j], __shfl_xor_sync(0xffffffffU, values[j], distance));
    if (warps == 1) return;
    __syncthreads(); /* An earlier fold may still be reading. */
    MX_LANES(j, N) partial[warp][j][lane] = values[j];
    __syncthreads();
    for (int other = 1; warp == 0 && other < warps; other++)
        MX_LANES(j, N) values[j] = combine(values[j], partial[other][j][lane]);
}

struct mx_group {
    int64_t round, item;
    int size, lane;
    bool is_live, goes_on;

    __device__ mx_group(const mx_grouping &g, int64_t number) : round(number), size(g.size) {
        const int64_t base = round * (blockDim.x / size), own = base + threadIdx.x / size;
        lane = threadIdx.x % size;
        is_live = own < g.items;
        goes_on = base < g.items;
        item = is_live ? own : g.items - 1;
    }

    __device__ bool leads() const { return is_live && lane == 0; }

    /* Every thread of the group gets the result. */
    template <class X, class Combine> __device__ X reduce(X value, X identity, Combine combine) const {
        if (size > MX_WARP) return mx_block_reduce(value, identity, combine);
        for (int distance = size / 2; distance; distance /= 2)
            value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
        return value;
    }

    template <class X> __device__ X sum(X value) const { return reduce(value, (X)0, mx_sum()); }
};

#define MX_GROUP_FOR(group, grouping) \
    for (mx_group group(grouping, blockIdx.x); group.goes_on; group = mx_group(grouping, group.round + gridDim.x))

/* Shares [0, count) among a group. */
#define MX_SHARE(i, group, count) for (int64_t i = (group).lane; (group).is_live && i < (count); i += (group).size)
