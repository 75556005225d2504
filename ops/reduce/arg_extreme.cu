#include "ops/gpu/teams.cuh"
#include "ops/reduce/arg_extreme_shared.h"

/* Reverses the order. Unlike negation, the complement of an integer cannot overflow. */
template <class X> __device__ X mirrored(X x) { return mx_is_real<X> ? -x : -1 - x; }

MX_KERNEL find_first(const mx_search_arguments a) {
    const A lowest = mx_cast<A>(-INFINITY);
    MX_GROUP_FOR(group, a.lines) {
        const T *line = (const T *)a.in + group.item / a.inner * a.length * a.inner + group.item % a.inner;
        A best = lowest;
        int64_t position = a.length;
        MX_SHARE(i, group, a.length) {
            const A x = a.seeks_least ? mirrored((A)line[i * a.inner]) : (A)line[i * a.inner];
            if (position < a.length && (best != best || x <= best)) continue;
            best = x;
            position = i;
        }
        const A extreme = group.reduce(best, lowest, mx_maximum());
        position = -group.reduce(best == extreme || best != best ? -position : -a.length, -a.length, mx_maximum());
        if (group.leads()) a.positions[group.item] = position;
    }
}
