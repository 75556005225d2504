#pragma once

typedef struct mx_cell_rows {
    void *data;
    int64_t ld;
} mx_cell_rows;

/* The fields of mx_rnn_step. */
typedef struct mx_cell_arguments {
    int64_t count, hidden;
    mx_cell_rows gates, memory, output, before, recurrent, output_grad, gates_grad, carried;
    enum mx_cell_kind { MX_CELL_GRU, MX_CELL_LSTM, MX_CELL_RELU, MX_CELL_TANH } kind;
} mx_cell_arguments;

typedef struct mx_rows_arguments {
    mx_cell_rows to, from;
    int64_t count, columns;
    bool adds;
} mx_rows_arguments;

typedef struct mx_kept_arguments {
    uint8_t *kept;
    int64_t size, first_block;
    uint32_t least;
    mx_gpu_draw draw;
} mx_kept_arguments;

typedef struct mx_stamp_arguments {
    int32_t *stamp, author;
    bool checks;
    mx_gpu_reporter reporter;
} mx_stamp_arguments;
