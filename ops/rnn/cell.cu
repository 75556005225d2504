/* The steps of cell_cpu.inc, with a thread for each unit of each sample. */
#include "ops/rnn/cell_shared.h"

/* Gate k of the unit. */
#define AT(field, k) ((T *)s.field.data)[unit / s.hidden * s.field.ld + (k)*s.hidden + unit % s.hidden]

__device__ T sigmoid(T x) { return 1 / (1 + exp(-x)); }

MX_KERNEL forward(const mx_cell_arguments s) {
    MX_GRID_FOR(unit, s.count * s.hidden) {
        if (s.kind == s.MX_CELL_LSTM) {
            const T i = AT(gates, 0) = sigmoid(AT(gates, 0)), f = AT(gates, 1) = sigmoid(AT(gates, 1));
            const T g = AT(gates, 2) = tanh(AT(gates, 2)), o = AT(gates, 3) = sigmoid(AT(gates, 3));
            const T cell = AT(memory, 0) = f * AT(before, 0) + i * g;
            AT(output, 0) = o * tanh(cell);
        } else if (s.kind == s.MX_CELL_GRU) {
            const T r = AT(gates, 0) = sigmoid(AT(gates, 0) + AT(recurrent, 0));
            const T z = AT(gates, 1) = sigmoid(AT(gates, 1) + AT(recurrent, 1));
            const T term = AT(memory, 0) = AT(recurrent, 2), candidate = AT(gates, 2) = tanh(AT(gates, 2) + r * term);
            AT(output, 0) = (1 - z) * candidate + z * AT(before, 0);
        } else {
            const T sum = AT(gates, 0);
            AT(output, 0) = s.kind == s.MX_CELL_TANH ? tanh(sum) : sum < 0 ? 0 : sum;
        }
    }
}

MX_KERNEL backward(const mx_cell_arguments s) {
    MX_GRID_FOR(unit, s.count * s.hidden) {
        const T dh = AT(output_grad, 0);
        if (s.kind == s.MX_CELL_LSTM) {
            const T i = AT(gates, 0), f = AT(gates, 1), g = AT(gates, 2), o = AT(gates, 3);
            const T squashed = tanh(AT(memory, 0)), dc = AT(carried, 0) + dh * o * (1 - squashed * squashed);
            AT(gates_grad, 0) = dc * g * i * (1 - i);
            AT(gates_grad, 1) = dc * AT(before, 0) * f * (1 - f);
            AT(gates_grad, 2) = dc * i * (1 - g * g);
            AT(gates_grad, 3) = dh * squashed * o * (1 - o);
            AT(carried, 0) = dc * f;
        } else if (s.kind == s.MX_CELL_GRU) {
            const T r = AT(gates, 0), z = AT(gates, 1), candidate = AT(gates, 2);
            const T sum_grad = dh * (1 - z) * (1 - candidate * candidate);
            AT(gates_grad, 0) = AT(recurrent, 0) = sum_grad * AT(memory, 0) * r * (1 - r);
            AT(gates_grad, 1) = AT(recurrent, 1) = dh * (AT(before, 0) - candidate) * z * (1 - z);
            AT(gates_grad, 2) = sum_grad;
            AT(recurrent, 2) = sum_grad * r;
            AT(carried, 0) = dh * z;
        } else {
            const T h = AT(output, 0);
            AT(gates_grad, 0) = dh * (s.kind == s.MX_CELL_TANH ? 1 - h * h : (T)(h > 0));
        }
    }
}

MX_KERNEL move_rows(const mx_rows_arguments a) {
    MX_GRID_FOR(i, a.count * a.columns) {
        const int64_t row = i / a.columns, column = i % a.columns;
        T &to = ((T *)a.to.data)[row * a.to.ld + column];
        const T from = a.from.data ? ((T *)a.from.data)[row * a.from.ld + column] : 0;
        to = a.adds ? to + from : from;
    }
}

/* A block for each column. */
MX_KERNEL sum_rows(const mx_rows_arguments a) {
    for (int64_t column = blockIdx.x; column < a.columns; column += gridDim.x) {
        T sum = 0;
        for (int64_t row = threadIdx.x; row < a.count; row += blockDim.x)
            sum += ((T *)a.from.data)[row * a.from.ld + column];
        sum = mx_block_reduce(sum, (T)0, mx_sum());
        if (threadIdx.x == 0) ((T *)a.to.data)[column] = sum;
    }
}

/* The decisions of mx_rnn_draw_kept. */
MX_KERNEL draw_kept(const mx_kept_arguments a) {
    MX_GRID_FOR(i, (a.size + 7) / 8) {
        const mx_pack<uint32_t> bits = mx_random_bits(a.draw, a.first_block + i);
#pragma unroll
        for (int k = 0; k < 8; k++)
            if (i * 8 + k < a.size) a.kept[i * 8 + k] = (uint16_t)(bits.at[k / 2] >> k % 2 * 16) >= a.least;
    }
}

MX_KERNEL stamp(const mx_stamp_arguments a) {
    if (!a.checks)
        *a.stamp = a.author;
    else if (*a.stamp != a.author)
        mx_index_fits(-1, -1, a.reporter);
}
