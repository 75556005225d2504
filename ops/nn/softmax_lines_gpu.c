#include "ops/gpu/teams.h"
#include "ops/nn/softmax_lines.h"
#include "ops/nn/softmax_lines_shared.h"

extern const char mx_cu_nn_softmax_lines[];

static mx_status launch(const mx_call *call, mx_softmax s, mx_softmax_arguments a, mx_dtype scores, mx_dtype labels) {
    enum { ENOUGH_LINES = 4096 }; /* For a thread to a line, which reads strided lines side by side. */
    const int64_t lines = s.split.outer * s.split.inner;
    const int width = s.split.inner == 1 ? MX_WIDTH(s.dtype, 0, a.out, a.in, a.dy) : 1;
    a.lengths = s.lengths;
    a.length = s.split.length;
    a.inner = s.split.inner;
    a.lines = mx_gpu_grouping(lines, s.split.inner > 1 && lines >= ENOUGH_LINES ? 1 : mx_ceil_div(a.length, width));
    a.scale = s.scale;
    a.is_log = s.is_log;
    a.takes_vectors = width > 1;
    return MX_LAUNCH(call, mx_gpu_groups(a.lines), a, mx_cu_nn_softmax_lines, a.dy ? "backward" : "forward",
                     .types = {s.dtype, labels, scores});
}

mx_status mx_softmax_forward_gpu(const mx_call *call, mx_softmax softmax) {
    const mx_softmax_arguments a = {.out = call->out[0].data, .in = call->in[0].data};
    return launch(call, softmax, a, call->in[0].dtype, MX_FLOAT32);
}

mx_status mx_softmax_backward_gpu(const mx_call *call, mx_softmax softmax) {
    const mx_softmax_arguments a = {.out = call->out[0].data, .dy = call->in[0].data, .in = call->in[1].data};
    return launch(call, softmax, a, softmax.dtype, MX_FLOAT32);
}

mx_status mx_softmax_loss_gpu(const mx_call *call, mx_softmax softmax, void *out) {
    mx_softmax_arguments a = {.in = call->in[0].data, .labels = call->in[1].data, .reporter = mx_gpu_reporter_of(call)};
    if (call->num_in > 2) {
        a.out = out;
        a.weights = call->in[2].data;
    } else {
        a.losses = out;
    }
    return launch(call, softmax, a, softmax.dtype, call->in[1].dtype);
}
