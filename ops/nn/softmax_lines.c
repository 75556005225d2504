#include "ops/nn/softmax_lines.h"

#include "ops/cpu/fold.h"
#include "ops/cpu/vector_math.h"
#include "ops/elementwise/formula.h"

enum { TILE = 64 };

typedef struct job {
    mx_softmax softmax;
    void *out, *losses;
    const void *in, *dy, *weights;
    const int64_t *labels;
} job;

/* Lines that lie side by side, and so share vectors. A lone line is vectorised along its length if it is contiguous. */
typedef struct tile {
    int64_t line, count; /* The first line's number, and how many there are. */
    int64_t at, stride;  /* In elements: the first line's start, and the step along it. */
    int64_t length;
} tile;

/* Lines with lengths of their own go one at a time. */
static inline int64_t tile_width(const mx_softmax *s) { return s->lengths ? 1 : TILE; }

static inline tile find_tile(const mx_softmax *s, int64_t number) {
    const int64_t inner = s->split.inner, full = s->split.length;
    tile t = {number, 1, number * full, inner, full};
    if (inner > 1) {
        const int64_t across = mx_ceil_div(inner, tile_width(s)), outer = number / across;
        const int64_t column = number % across * tile_width(s);
        t = (tile){outer * inner + column, mx_min(tile_width(s), inner - column), outer * full * inner + column, inner,
                   full};
    }
    if (s->lengths) t.length = mx_min(mx_max(s->lengths[t.line], 0), full);
    return t;
}

#define MX_TEMPLATE "ops/nn/softmax_lines_cpu.inc"
#include "ops/cpu/each_real.h"

static void run(mx_range_body *body, const job *j) {
    const mx_axis_split split = j->softmax.split;
    const int64_t width = tile_width(&j->softmax),
                  cost = MX_TRANSCENDENTAL / 2 * split.length * mx_min(split.inner, width);
    mx_parallel_ranges(split.outer * mx_ceil_div(split.inner, width), cost, 1, body, j);
}

void mx_softmax_forward(mx_softmax softmax, void *out, const void *in) {
    run(MX_PICK_REAL(forward, softmax.dtype), &(job){softmax, .out = out, .in = in});
}

void mx_softmax_backward(mx_softmax softmax, void *dx, const void *dy, const void *y) {
    run(MX_PICK_REAL(backward, softmax.dtype), &(job){softmax, .out = dx, .in = y, .dy = dy});
}

void mx_softmax_loss(mx_softmax softmax, void *losses, const void *in, const int64_t *labels) {
    run(MX_PICK_REAL(forward, softmax.dtype), &(job){softmax, .losses = losses, .in = in, .labels = labels});
}

void mx_softmax_loss_backward(mx_softmax softmax, void *dx, const void *in, const int64_t *labels,
                              const void *weights) {
    run(MX_PICK_REAL(forward, softmax.dtype),
        &(job){softmax, .out = dx, .in = in, .weights = weights, .labels = labels});
}
