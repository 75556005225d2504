/* The fused recurrent operator: its attributes, and where everything lies in its flat arrays.
 *
 * A sweep is one layer in one direction. Sweeps are numbered by layer and then direction, as states are. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_rnn_mode { MX_GRU, MX_LSTM, MX_RNN_RELU, MX_RNN_TANH } mx_rnn_mode;

typedef struct mx_rnn_attrs {
    int64_t state_size, num_layers, projection_size;
    double p, lstm_state_clip_min, lstm_state_clip_max;
    mx_rnn_mode mode;
    mx_dtype precision;
    bool bidirectional, state_outputs, lstm_state_clip_nan, use_sequence_length;
} mx_rnn_attrs;

extern const mx_op mx_op_rnn, mx_op_backward_rnn;

/* RNN's inputs, which are also the outputs of its backward operator. Only an LSTM has the cell. */
enum { MX_RNN_DATA, MX_RNN_PARAMETERS, MX_RNN_STATE, MX_RNN_CELL };

/* RNN always has these outputs, and shows the first one, two or three. */
enum { MX_RNN_OUTPUT, MX_RNN_LAST_STATE, MX_RNN_LAST_CELL, MX_RNN_RESERVE };

/* The backward operator takes two outputs of RNN, its inputs, and then the gradients of the outputs that it shows. */
enum { MX_RNN_SAVED_RESERVE, MX_RNN_SAVED_OUTPUT, MX_RNN_SAVED_INPUTS };

typedef struct mx_rnn {
    mx_rnn_mode mode;
    int64_t steps, batch, features, layers, directions;
    int64_t hidden, gates; /* The widths of a cell, and of all its gates. */
    int64_t width;         /* Of what a sweep puts out: `hidden`, unless that is projected. */
    bool projects;
    double dropout;
    mx_dtype precision;     /* Of the products' operands: see ops/cpu/gemm.h. */
    struct mx_rnn_gpu *gpu; /* NULL on the CPU. */
} mx_rnn;

/* `data` has three axes. */
mx_rnn mx_rnn_of(const mx_rnn_attrs *attrs, const mx_shape *data);

static inline int64_t mx_rnn_rows(const mx_rnn *r) { return r->steps * r->batch; }
static inline int64_t mx_rnn_output_width(const mx_rnn *r) { return r->directions * r->width; }
static inline int64_t mx_rnn_input_width(const mx_rnn *r, int64_t layer) {
    return layer ? mx_rnn_output_width(r) : r->features;
}

/* The time step that a sweep visits after `done` others. */
static inline int64_t mx_rnn_time(const mx_rnn *r, int64_t sweep, int64_t done) {
    return sweep % r->directions ? r->steps - 1 - done : done;
}

/* Offsets and sizes below count elements. */
typedef struct mx_rnn_weights {
    int64_t i2h, h2h, projection, i2h_bias, h2h_bias;
} mx_rnn_weights;

mx_rnn_weights mx_rnn_weights_of(const mx_rnn *r, int64_t sweep);
int64_t mx_rnn_parameter_count(const mx_rnn *r);

/* What a sweep leaves in the reserve, a row for each step and sample. A plain cell leaves nothing but its output. */
typedef struct mx_rnn_trail {
    int64_t gates;       /* Activated. */
    int64_t memory;      /* An LSTM's cell state; the recurrent term of a GRU's candidate. */
    int64_t unprojected; /* The output before any projection. */
    int64_t end;
} mx_rnn_trail;

mx_rnn_trail mx_rnn_trail_of(const mx_rnn *r, int64_t sweep);

/* What lies between a layer and the next. The last two are there only with dropout. */
typedef struct mx_rnn_gap {
    int64_t output, dropped;
    int64_t kept; /* A byte for each element. */
    int64_t end;
} mx_rnn_gap;

mx_rnn_gap mx_rnn_gap_after(const mx_rnn *r, int64_t layer);
int64_t mx_rnn_reserve_size(const mx_rnn *r);

/* On a GPU, cuDNN may keep a record of its own in place of the trails. This is the room for each layer's. */
int64_t mx_rnn_library_room(const mx_rnn *r);

/* The reserve ends with a stamp, by which a GPU tells whether cuDNN or our kernels wrote the rest. */
int64_t mx_rnn_stamp_at(const mx_rnn *r);

size_t mx_rnn_forward_workspace(const mx_call *call), mx_rnn_backward_workspace(const mx_call *call);
mx_status mx_rnn_forward(const mx_call *call), mx_rnn_backward(const mx_call *call);

/* The hooks of both operators on a GPU: cuDNN if it will, and otherwise the four above. */
size_t mx_rnn_gpu_workspace(const mx_call *call);
mx_status mx_rnn_gpu_run(const mx_call *call);

mx_decompose_rule mx_rnn_decompose;
mx_grad_rule mx_rnn_second_grad;
