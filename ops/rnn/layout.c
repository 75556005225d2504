#include "ops/rnn/rnn.h"

mx_rnn mx_rnn_of(const mx_rnn_attrs *attrs, const mx_shape *data) {
    const bool projects = attrs->projection_size != MX_NONE;
    return (mx_rnn){
        .mode = attrs->mode,
        .steps = data->dims[0],
        .batch = data->dims[1],
        .features = data->dims[2],
        .layers = attrs->num_layers,
        .directions = attrs->bidirectional ? 2 : 1,
        .hidden = attrs->state_size,
        .gates = attrs->state_size * (attrs->mode == MX_LSTM  ? 4
                                      : attrs->mode == MX_GRU ? 3
                                                              : 1),
        .width = projects ? attrs->projection_size : attrs->state_size,
        .projects = projects,
        .dropout = attrs->p,
        .precision = attrs->precision,
    };
}

static int64_t matrices_before(const mx_rnn *r, int64_t sweep) {
    const int64_t in_first_layer = mx_min(sweep, r->directions);
    const int64_t inputs = in_first_layer * r->features + (sweep - in_first_layer) * mx_rnn_output_width(r);
    return r->gates * inputs + sweep * r->width * (r->gates + (r->projects ? r->hidden : 0));
}

mx_rnn_weights mx_rnn_weights_of(const mx_rnn *r, int64_t sweep) {
    mx_rnn_weights at = {.i2h = matrices_before(r, sweep)};
    at.h2h = at.i2h + r->gates * mx_rnn_input_width(r, sweep / r->directions);
    at.projection = at.h2h + r->gates * r->width;
    at.i2h_bias = matrices_before(r, r->layers * r->directions) + 2 * sweep * r->gates;
    at.h2h_bias = at.i2h_bias + r->gates;
    return at;
}

int64_t mx_rnn_parameter_count(const mx_rnn *r) { return mx_rnn_weights_of(r, r->layers * r->directions).i2h_bias; }

/* Room for so many elements in each row, in whole cache lines. */
static int64_t room(const mx_rnn *r, int64_t columns) {
    const int64_t line = MX_ALIGNMENT / sizeof(float);
    return mx_ceil_div(mx_rnn_rows(r) * columns, line) * line;
}

mx_rnn_trail mx_rnn_trail_of(const mx_rnn *r, int64_t sweep) {
    if (r->gates == r->hidden) return (mx_rnn_trail){0};
    const int64_t gates = room(r, r->gates), cells = room(r, r->hidden), size = gates + (1 + r->projects) * cells;
    const int64_t start = sweep * size;
    return (mx_rnn_trail){start, start + gates, start + gates + cells, start + size};
}

/* What cuDNN 9.19 asks for, with some to spare. Whoever else has the reserve leaves the surplus untouched. */
int64_t mx_rnn_library_room(const mx_rnn *r) {
    enum { FOR_ALIGNMENT = 128 };
    const int64_t records = r->mode == MX_LSTM ? 5 : r->mode == MX_GRU ? 6 : 1;
    return r->projects ? 0 : records * r->directions * room(r, r->hidden) + FOR_ALIGNMENT;
}

mx_rnn_gap mx_rnn_gap_after(const mx_rnn *r, int64_t layer) {
    const int64_t columns = mx_rnn_output_width(r), output = room(r, columns);
    const int64_t size = r->dropout > 0 ? 2 * output + room(r, mx_ceil_div(columns, sizeof(float))) : output;
    const int64_t trails = mx_rnn_trail_of(r, r->layers * r->directions).gates;
    const int64_t start = mx_max(trails, r->layers * mx_rnn_library_room(r)) + layer * size;
    return (mx_rnn_gap){start, start + output, start + 2 * output, start + size};
}

int64_t mx_rnn_stamp_at(const mx_rnn *r) { return mx_rnn_gap_after(r, r->layers - 1).output; }

int64_t mx_rnn_reserve_size(const mx_rnn *r) { return mx_rnn_stamp_at(r) + 1; }
