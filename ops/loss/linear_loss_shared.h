#pragma once

/* What is kept of each row while its scores go by. The sum of the other classes' exponentials is relative to the peak,
 * which is finite even before any score. */
enum { MX_PEAK, MX_OTHERS, MX_OWN_SCORE, MX_SCORE_SUM, MX_ROW_STATISTICS };

/* The rows are those of the data that count. On the CPU the ignored ones are left out, and on a GPU they are zeros. */
typedef struct mx_linear_loss_arguments {
    const void *data, *label, *dy;
    void *losses, *slopes, *log_sums; /* For each label; the last two may be NULL. */
    int64_t *labels;                  /* For each row; -1 if it is ignored. */
    void *rows;
    void *statistics;
    void *mixed;      /* For each row, the other classes' weights summed under their exponentials. */
    void *own;        /* For each row, its label's weights. */
    void *weight_sum; /* Over all classes. */
    int64_t count, units, classes, ignored;
    double smoothing;
    bool ignores;
    /* The tile of scores, and the weights of its classes. */
    void *tile;
    const void *weights;
    int64_t first_row, tile_rows, first_class, tile_classes;
    mx_gpu_reporter reporter;
} mx_linear_loss_arguments;
