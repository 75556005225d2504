/* Turns rows of the tile into exponentials, with 0 for the label, and adds them to the running softmax. */
static void TYPED(absorb)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_linear_loss_arguments *a = &j->a;
    const int64_t width = a->tile_classes, units = a->units;
    for (int64_t row = a->first_row + begin; row < a->first_row + end; row++) {
        T *scores = (T *)a->tile + (row - a->first_row) * width,
          *statistics = (T *)a->statistics + row * MX_ROW_STATISTICS;
        const T before = a->first_class ? statistics[MX_PEAK] : _Generic(before, float : -FLT_MAX, default : -DBL_MAX);
        const int64_t label = a->labels[row] - a->first_class;
        T peak, sum = 0;
        MX_FOLD_ROW(peak, before, MX_GREATER, c, 0, width, scores[c]);
        if (a->smoothing > 0) MX_FOLD_ROW(sum, 0, MX_PLUS, c, 0, width, scores[c]);
        statistics[MX_SCORE_SUM] += sum;
        if (label >= 0 && label < width) {
            statistics[MX_OWN_SCORE] = scores[label];
            scores[label] = -INFINITY;
            if (a->slopes) mx_rows_copy(mx_rows_from(j->own, row, 0), mx_rows_from(j->weights, label, 0), 1, units);
        }
        MX_FOLD_ROW(sum, 0, MX_PLUS, c, 0, width, scores[c] = MX_EXP(scores[c] - peak));
        const T kept = MX_EXP(before - peak);
        statistics[MX_PEAK] = peak;
        statistics[MX_OTHERS] = statistics[MX_OTHERS] * kept + sum;
        if (!a->slopes || kept == 1) continue;
        T *mixed = (T *)a->mixed + row * units;
        for (int64_t i = 0; i < units; i++) mixed[i] *= kept;
    }
}

static void TYPED(finish)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_linear_loss_arguments *a = &j->a;
    const T smoothing = (T)a->smoothing, share = (T)(a->smoothing / (double)a->classes);
    for (int64_t row = begin; row < end; row++) {
        const int64_t source = j->sources[row], units = a->units;
        const T *statistics = (const T *)a->statistics + row * MX_ROW_STATISTICS;
        const T peak = statistics[MX_PEAK], own_score = statistics[MX_OWN_SCORE];
        const T sum = statistics[MX_OTHERS] + exp(own_score - peak), pull = smoothing - statistics[MX_OTHERS] / sum;
        const T smoothed = smoothing > 0 ? smoothing * own_score - share * statistics[MX_SCORE_SUM] : 0;
        ((T *)a->losses)[source] = (peak - own_score) + log(sum) + smoothed;
        if (a->log_sums) ((T *)a->log_sums)[source] = peak + log(sum);
        if (!a->slopes) continue;
        const T *mixed = (const T *)a->mixed + row * units, *own = (const T *)a->own + row * units,
                *all = a->weight_sum;
        T *slopes = (T *)a->slopes + source * units;
        for (int64_t i = 0; i < units; i++) slopes[i] = mixed[i] / sum + pull * own[i] - share * all[i];
    }
}

/* Turns rows of the tile into the scores' gradients. */
static void TYPED(differentiate)(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_linear_loss_arguments *a = &j->a;
    const int64_t width = a->tile_classes;
    const T share = (T)(a->smoothing / (double)a->classes);
    for (int64_t row = a->first_row + begin; row < a->first_row + end; row++) {
        const int64_t source = j->sources[row], label = a->labels[row] - a->first_class;
        const T dy = ((const T *)a->dy)[source], log_sum = ((const T *)a->log_sums)[source];
        T *scores = (T *)a->tile + (row - a->first_row) * width;
        MX_SIMD
        for (int64_t c = 0; c < width; c++) scores[c] = dy * (MX_EXP(scores[c] - log_sum) - share);
        if (label >= 0 && label < width) scores[label] -= dy * (T)(1 - a->smoothing);
    }
}
