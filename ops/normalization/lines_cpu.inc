/* The mean of `term` over a line. It is summed in T, unless the line is long or the sum may have left T's range. */
#define MEAN(result, term)                                                                          \
    do {                                                                                            \
        T quick_ = 0;                                                                               \
        if (length <= SHORT_SUM * MX_LANES) MX_FOLD_ROW(quick_, 0, MX_PLUS, i, 0, length, term(T)); \
        double total_of_ = quick_;                                                                  \
        if (!(fabs(total_of_) > 1e-30 && fabs(total_of_) < 1e38))                                   \
            MX_FOLD_ROW(total_of_, 0, MX_PLUS, i, 0, length, term(double));                         \
        (result) = total_of_ / (double)length;                                                      \
    } while (0)

/* The mean is found about the first element, so that it does not cancel. */
static void TYPED(forward)(const job *j, int64_t line, void *result) {
    const int64_t length = j->length;
    const T *x = line_in(j, &j->l.x, line, X_ROOM), *gamma = j->gamma, *beta = j->beta;
    T *y = result, mean = j->l.is_centered && length ? x[0] : 0;
    double shift = 0, variance;
#define DEVIATION(type) ((type)x[i] - mean)
#define SQUARED(type) (DEVIATION(type) * DEVIATION(type))
    if (j->l.is_centered) MEAN(shift, DEVIATION);
    mean = (T)(mean + shift);
    MEAN(variance, SQUARED);
#undef SQUARED
#undef DEVIATION
    const T spread = (T)sqrt(variance + j->l.eps), scale = 1 / spread;
    ((T *)j->means)[line] = mean;
    ((T *)j->spreads)[line] = spread;
    MX_SIMD
    for (int64_t i = 0; i < length; i++) y[i] = (x[i] - mean) * scale * gamma[i] + beta[i];
}

static void TYPED(backward)(const job *j, int64_t line, void *result) {
    const int64_t length = j->length;
    const T *x = line_in(j, &j->l.x, line, X_ROOM), *dy = line_in(j, &j->l.dy, line, DY_ROOM), *gamma = j->gamma;
    const T mean = ((const T *)j->means)[line], scale = 1 / ((const T *)j->spreads)[line];
    T *dx = result;
    double mean_pull = 0, mean_overlap;
#define PULL(type) ((type)dy[i] * gamma[i])
#define OVERLAP(type) (PULL(type) * ((x[i] - mean) * scale))
    if (j->l.is_centered) MEAN(mean_pull, PULL);
    MEAN(mean_overlap, OVERLAP);
#undef OVERLAP
#undef PULL
    const T offset = (T)mean_pull, slope = (T)mean_overlap * scale;
    MX_SIMD
    for (int64_t i = 0; i < length; i++) dx[i] = (dy[i] * gamma[i] - offset - (x[i] - mean) * slope) * scale;
}

/* Adds a line's terms to the thread's short sums, which it `starts`, or ends by adding them to `totals`. */
static void TYPED(add_to_sums)(const job *j, int64_t line, bool starts, double *totals) {
    const int64_t length = j->length;
    const T *x = line_in(j, &j->l.x, line, X_ROOM), *dy = line_in(j, &j->l.dy, line, DY_ROOM);
    const T mean = ((const T *)j->means)[line], scale = 1 / ((const T *)j->spreads)[line];
    T *dgamma = room_of(j, DGAMMA_ROOM), *dbeta = room_of(j, DBETA_ROOM);
    for (int64_t i = 0; starts && i < length; i++) dgamma[i] = dbeta[i] = 0;
    MX_SIMD
    for (int64_t i = 0; i < length; i++) {
        dgamma[i] += dy[i] * ((x[i] - mean) * scale);
        dbeta[i] += dy[i];
    }
    if (!totals) return;
    for (int64_t i = 0; i < length; i++) totals[i] += dgamma[i];
    for (int64_t i = 0; i < length; i++) totals[length + i] += dbeta[i];
}

#undef MEAN
