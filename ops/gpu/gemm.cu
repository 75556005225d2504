/* The plain product: a thread for each result. */
#include "ops/gpu/gemm_shared.h"

__device__ T &at(const mx_plain_matrix &m, int64_t batch, int64_t row, int64_t column) {
    return ((T *)m.data)[batch * m.batch + row * m.row + column * m.column];
}

MX_KERNEL gemm(const mx_plain_gemm g) {
    MX_GRID_FOR(i, g.batches * g.m * g.n) {
        const int64_t batch = i / (g.m * g.n), row = i / g.n % g.m, column = i % g.n;
        double sum = 0;
        for (int64_t j = 0; j < g.k; j++) sum += (double)(A)at(g.a, batch, row, j) * (A)at(g.b, batch, j, column);
        T &result = at(g.c, batch, row, column);
        result = (A)(g.alpha * sum + (g.beta == 0 ? 0 : g.beta * (A)result));
    }
}
