/* Recurrent layers as cuDNN's manual defines them, a sample at a time. */
#include <math.h>
#include <stdlib.h>

#include "reference.h"

/* What is known of one unit at one step. Terms and gradients are of the input's part, then the recurrent one. */
typedef struct unit {
    double terms[2][4], gates[4], output, cell;
    double term_grads[2][4], output_grad, cell_grad;
} unit;

typedef struct sample {
    const mx_gpu_task *task;
    const mx_gpu_rnn *r;
    double *const *data;
    int64_t number;
    unit *units;
} sample;

int64_t reference_rnn_reserve(const mx_gpu_rnn *r) {
    const int64_t records = r->cell == MX_GPU_LSTM ? 5 : r->cell == MX_GPU_GRU ? 6 : 1;
    return ((records + 1) * r->layers - 1) * r->directions * r->steps * r->batch * r->hidden + 96;
}

/* After `done` steps of a sweep; after none, the units hold the begin state. */
static unit *units_after(const sample *s, int64_t sweep, int64_t done) {
    return s->units + (sweep * (s->r->steps + 1) + done) * s->r->hidden;
}

/* From a time to the number of steps before it, and back. */
static int64_t in_order(const sample *s, int64_t sweep, int64_t time) {
    return sweep % s->r->directions ? s->r->steps - 1 - time : time;
}

static unit *unit_of_layer(const sample *s, int64_t layer, int64_t time, int64_t column) {
    const int64_t sweep = layer * s->r->directions + column / s->r->hidden;
    return units_after(s, sweep, in_order(s, sweep, time) + 1) + column % s->r->hidden;
}

/* An element of an operand of (time or sweep, sample, width), or a stand-in if the task has no such operand. */
static double *element(const sample *s, int operand, int64_t outer, int64_t width, int64_t column) {
    static double nothing;
    nothing = 0;
    if (!mx_gpu_operand_bytes(s->task, operand)) return &nothing;
    return s->data[operand] + (outer * s->r->batch + s->number) * width + column;
}

static int64_t depth_of(const mx_gpu_rnn *r, int64_t sweep, int part) {
    return part ? r->hidden : sweep < r->directions ? r->features : r->directions * r->hidden;
}

static int64_t matrix_at(const mx_gpu_rnn *r, int64_t sweep, int part) {
    int64_t columns = 0;
    for (int64_t i = 0; i < 2 * sweep + part; i++) columns += depth_of(r, i / 2, (int)(i % 2));
    return columns * mx_gpu_gates(r) * r->hidden;
}

/* Makes one part of the terms of a step, or with `goes_back` passes their gradients on. */
static void weigh(const sample *s, int64_t sweep, int64_t done, int part, bool goes_back) {
    const mx_gpu_rnn *r = s->r;
    const int64_t rows = mx_gpu_gates(r) * r->hidden, depth = depth_of(r, sweep, part), layer = sweep / r->directions;
    const int64_t matrix = matrix_at(r, sweep, part), time = in_order(s, sweep, done);
    const int64_t biases = matrix_at(r, r->layers * r->directions, 0) + (2 * sweep + part) * rows;
    const bool learns = mx_gpu_operand_bytes(s->task, MX_GPU_GRAD + MX_GPU_WEIGHTS);
    double *weights = s->data[MX_GPU_WEIGHTS], *weight_grads = s->data[MX_GPU_GRAD + MX_GPU_WEIGHTS];
    for (int64_t row = 0; row < rows; row++) {
        unit *to = units_after(s, sweep, done + 1) + row % r->hidden;
        double *term = &to->terms[part][row / r->hidden], grad = to->term_grads[part][row / r->hidden];
        if (!goes_back) *term = weights[biases + row];
        if (goes_back && learns) weight_grads[biases + row] += grad;
        for (int64_t k = 0, at = matrix + row * depth; k < depth; k++, at++) {
            unit *from = part ? units_after(s, sweep, done) + k : layer ? unit_of_layer(s, layer - 1, time, k) : NULL;
            const double x = from ? from->output : *element(s, MX_GPU_INPUT, time, depth, k);
            if (!goes_back) {
                *term += weights[at] * x;
                continue;
            }
            if (learns) weight_grads[at] += grad * x;
            *(from ? &from->output_grad : element(s, MX_GPU_GRAD + MX_GPU_INPUT, time, depth, k)) += grad * weights[at];
        }
    }
}

static void activate(mx_gpu_cell cell, unit *u, const unit *before) {
    double *g = u->gates, sums[4];
    for (int k = 0; k < 4; k++) {
        sums[k] = u->terms[0][k] + u->terms[1][k];
        g[k] = 1 / (1 + exp(-sums[k]));
    }
    if (cell == MX_GPU_LSTM) {
        g[2] = tanh(sums[2]);
        u->cell = g[1] * before->cell + g[0] * g[2];
        u->output = g[3] * tanh(u->cell);
    } else if (cell == MX_GPU_GRU) {
        g[2] = tanh(u->terms[0][2] + g[0] * u->terms[1][2]);
        u->output = (1 - g[1]) * g[2] + g[1] * before->output;
    } else {
        u->output = cell == MX_GPU_RNN_TANH ? tanh(sums[0]) : fmax(sums[0], 0);
    }
}

static void differentiate(mx_gpu_cell cell, unit *u, unit *before) {
    const double *g = u->gates, dh = u->output_grad;
    double *d = u->term_grads[0];
    if (cell == MX_GPU_LSTM) {
        const double dc = u->cell_grad + dh * g[3] / pow(cosh(u->cell), 2);
        d[0] = dc * g[2] * g[0] * (1 - g[0]);
        d[1] = dc * before->cell * g[1] * (1 - g[1]);
        d[2] = dc * g[0] * (1 - g[2] * g[2]);
        d[3] = dh * tanh(u->cell) * g[3] * (1 - g[3]);
        before->cell_grad += dc * g[1];
    } else if (cell == MX_GPU_GRU) {
        d[2] = dh * (1 - g[1]) * (1 - g[2] * g[2]);
        d[1] = dh * (before->output - g[2]) * g[1] * (1 - g[1]);
        d[0] = d[2] * u->terms[1][2] * g[0] * (1 - g[0]);
        before->output_grad += dh * g[1];
    } else {
        d[0] = dh * (cell == MX_GPU_RNN_TANH ? 1 - u->output * u->output : u->output > 0);
    }
    for (int k = 0; k < 4; k++) u->term_grads[1][k] = d[k] * (cell == MX_GPU_GRU && k == 2 ? g[0] : 1);
}

static void sweep_forward(const sample *s, int64_t sweep) {
    const int64_t hidden = s->r->hidden;
    unit *first = units_after(s, sweep, 0), *last = units_after(s, sweep, s->r->steps);
    for (int64_t j = 0; j < hidden; j++) {
        first[j].output = *element(s, MX_GPU_STATE, sweep, hidden, j);
        first[j].cell = *element(s, MX_GPU_CELL, sweep, hidden, j);
    }
    for (int64_t done = 0; done < s->r->steps; done++) {
        for (int part = 0; part < 2; part++) weigh(s, sweep, done, part, false);
        for (int64_t j = done * hidden; j < (done + 1) * hidden; j++)
            activate(s->r->cell, &first[j + hidden], &first[j]);
    }
    for (int64_t j = 0; j < hidden; j++) {
        *element(s, MX_GPU_LAST_STATE, sweep, hidden, j) = last[j].output;
        *element(s, MX_GPU_LAST_CELL, sweep, hidden, j) = last[j].cell;
    }
}

static void sweep_back(const sample *s, int64_t sweep) {
    const int64_t hidden = s->r->hidden;
    unit *first = units_after(s, sweep, 0), *last = units_after(s, sweep, s->r->steps);
    for (int64_t j = 0; j < hidden; j++) {
        last[j].output_grad += *element(s, MX_GPU_GRAD + MX_GPU_LAST_STATE, sweep, hidden, j);
        last[j].cell_grad = *element(s, MX_GPU_GRAD + MX_GPU_LAST_CELL, sweep, hidden, j);
    }
    for (int64_t done = s->r->steps - 1; done >= 0; done--) {
        for (int64_t j = done * hidden; j < (done + 1) * hidden; j++)
            differentiate(s->r->cell, &first[j + hidden], &first[j]);
        for (int part = 0; part < 2; part++) weigh(s, sweep, done, part, true);
    }
    for (int64_t j = 0; j < hidden; j++) {
        *element(s, MX_GPU_GRAD + MX_GPU_STATE, sweep, hidden, j) = first[j].output_grad;
        *element(s, MX_GPU_GRAD + MX_GPU_CELL, sweep, hidden, j) = first[j].cell_grad;
    }
}

/* Going back, the sweeps are simply made again. So that a caller cannot mislay the reserve or the output unnoticed, the
 * reserve is filled with the first input, and gradients are NaN unless both are as a forward run left them. */
void reference_rnn(const mx_gpu_task *task, double *const *data) {
    const mx_gpu_rnn *r = &task->rnn;
    const bool goes_back = task->kind == MX_GPU_RNN_BACKWARD;
    const int64_t sweeps = r->layers * r->directions, width = r->directions * r->hidden;
    bool is_intact = true;
    for (int64_t i = 0; i < r->reserve; i++) {
        if (!goes_back) data[MX_GPU_RESERVE][i] = data[MX_GPU_INPUT][0];
        is_intact &= data[MX_GPU_RESERVE][i] == data[MX_GPU_INPUT][0];
    }
    for (int i = MX_GPU_GRAD + MX_GPU_INPUT; i <= MX_GPU_GRAD + MX_GPU_WEIGHTS; i++)
        for (int64_t j = operand_count(task, i) - 1; j >= 0; j--) data[i][j] = 0;

    for (sample s = {task, r, data, .number = 0}; s.number < r->batch; s.number++) {
        s.units = calloc((size_t)(sweeps * (r->steps + 1) * r->hidden), sizeof(unit));
        if (!s.units) abort();
        for (int64_t sweep = 0; sweep < sweeps; sweep++) sweep_forward(&s, sweep);
        for (int64_t i = 0; i < r->steps * width; i++) {
            unit *top = unit_of_layer(&s, r->layers - 1, i / width, i % width);
            double *output = element(&s, MX_GPU_OUTPUT, i / width, width, i % width);
            if (!goes_back) *output = top->output;
            const bool is_kept = is_intact && fabs(*output - top->output) <= 0.01 * fabs(top->output) + 1e-6;
            top->output_grad = is_kept ? *element(&s, MX_GPU_GRAD + MX_GPU_OUTPUT, i / width, width, i % width) : NAN;
        }
        for (int64_t sweep = sweeps - 1; goes_back && sweep >= 0; sweep--) sweep_back(&s, sweep);
        free(s.units);
    }
}
