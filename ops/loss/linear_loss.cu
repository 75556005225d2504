/* The passes of linear_loss_kernel.c, with a block for each row. Rows, tiles and weights are T, and labels U. */
#include "ops/loss/linear_loss_shared.h"

#define EACH_ROW(row, count) for (int64_t row = blockIdx.x; row < (count); row += gridDim.x)
#define SHARE(i, count) for (int64_t i = threadIdx.x; i < (count); i += blockDim.x)

MX_KERNEL gather(const mx_linear_loss_arguments a) {
    EACH_ROW(row, a.count) {
        const double given = mx_cast<double>(((const U *)a.label)[row]);
        const int64_t whole = mx_cast<int64_t>(given), label = whole == given ? whole : -1;
        const bool counts = !(a.ignores && given == (double)a.ignored) && mx_index_fits(label, a.classes, a.reporter);
        SHARE(i, a.units)((T *)a.rows)[row * a.units + i] = counts ? ((const T *)a.data)[row * a.units + i] : (T)(A)0;
        if (threadIdx.x == 0) a.labels[row] = counts ? label : -1;
    }
}

MX_KERNEL absorb(const mx_linear_loss_arguments a) {
    const A lowest = sizeof(A) == 8 ? -0x1.fffffffffffffp1023 : -0x1.fffffep127;
    EACH_ROW(own_row, a.tile_rows) {
        const int64_t row = a.first_row + own_row, label = a.labels[row] - a.first_class;
        T *scores = (T *)a.tile + own_row * a.tile_classes;
        A *statistics = (A *)a.statistics + row * MX_ROW_STATISTICS;
        const A before = a.first_class ? statistics[MX_PEAK] : lowest;
        A peak = before, score_sum = 0, others = 0;
        SHARE(c, a.tile_classes) {
            peak = fmax(peak, (A)scores[c]);
            score_sum += (A)scores[c];
            if (c == label) statistics[MX_OWN_SCORE] = scores[c];
        }
        peak = mx_block_reduce(peak, lowest, mx_maximum());
        score_sum = mx_block_reduce(score_sum, (A)0, mx_sum());
        SHARE(c, a.tile_classes) {
            const A power = c == label ? 0 : exp((A)scores[c] - peak);
            others += power;
            scores[c] = power;
        }
        others = mx_block_reduce(others, (A)0, mx_sum());
        const A kept = exp(before - peak);
        if (threadIdx.x == 0) {
            statistics[MX_PEAK] = peak;
            statistics[MX_OTHERS] = statistics[MX_OTHERS] * kept + others;
            statistics[MX_SCORE_SUM] += score_sum;
        }
        SHARE(i, a.slopes ? a.units : 0) {
            ((A *)a.mixed)[row * a.units + i] *= kept;
            if (label >= 0 && label < a.tile_classes)
                ((A *)a.own)[row * a.units + i] = ((const T *)a.weights)[label * a.units + i];
        }
    }
}

MX_KERNEL finish(const mx_linear_loss_arguments a) {
    const A smoothing = (A)a.smoothing, share = (A)(a.smoothing / a.classes);
    EACH_ROW(row, a.count) {
        if (a.labels[row] < 0) continue;
        const A *statistics = (const A *)a.statistics + row * MX_ROW_STATISTICS;
        const A peak = statistics[MX_PEAK], own_score = statistics[MX_OWN_SCORE];
        const A sum = statistics[MX_OTHERS] + exp(own_score - peak), pull = smoothing - statistics[MX_OTHERS] / sum;
        if (threadIdx.x == 0) {
            const A smoothed = smoothing > 0 ? smoothing * own_score - share * statistics[MX_SCORE_SUM] : 0;
            ((A *)a.losses)[row] = (peak - own_score) + log(sum) + smoothed;
            if (a.log_sums) ((A *)a.log_sums)[row] = peak + log(sum);
        }
        SHARE(i, a.slopes ? a.units : 0) {
            const int64_t at = row * a.units + i;
            ((A *)a.slopes)[at] =
                ((const A *)a.mixed)[at] / sum + pull * ((const A *)a.own)[at] - share * ((const A *)a.weight_sum)[i];
        }
    }
}

MX_KERNEL differentiate(const mx_linear_loss_arguments a) {
    const A share = (A)(a.smoothing / a.classes), own_share = (A)(1 - a.smoothing);
    EACH_ROW(own_row, a.tile_rows) {
        const int64_t row = a.first_row + own_row, label = a.labels[row] - a.first_class;
        const A dy = a.labels[row] < 0 ? 0 : ((const A *)a.dy)[row], log_sum = ((const A *)a.log_sums)[row];
        T *scores = (T *)a.tile + own_row * a.tile_classes;
        SHARE(c, a.tile_classes)
        scores[c] = dy == 0 ? 0 : dy * (exp((A)scores[c] - log_sum) - (c == label ? own_share : 0) - share);
    }
}
