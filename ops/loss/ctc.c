/* Connectionist temporal classification: the loss of all the ways to spell a label sequence, one class a step, where
 * repeats merge and blanks vanish. */
#include <string.h>

#include "ops/core/op.h"
#include "ops/cpu/vector_math.h"

extern const mx_op mx_op_backward_ctc_loss;

enum { SCORES, LABELS, FIRST_LENGTHS };
enum { LOSSES, GRADIENT };

typedef enum blank_position { BLANK_FIRST, BLANK_LAST } blank_position;

typedef struct ctc_attrs {
    bool use_data_lengths, use_label_lengths;
    blank_position blank_label;
} ctc_attrs;

static const mx_attr ctc_schema[] = {
    {MX_FIELD(ctc_attrs, use_data_lengths, BOOL), .preset = "False",
     .doc = "Takes each sample's number of steps from an input."},
    {MX_FIELD(ctc_attrs, use_label_lengths, BOOL), .preset = "False",
     .doc = "Takes each sample's number of labels from the last input. Otherwise they end at the padding."},
    {MX_FIELD(ctc_attrs, blank_label, CHOICE), MX_CHOICES("first", "last"), .preset = "first",
     .doc = "The blank class. With the first, labels are padded with 0; with the last, with -1."},
    {0},
};

static int ctc_inputs(const void *attrs) {
    const ctc_attrs *a = attrs;
    return FIRST_LENGTHS + a->use_data_lengths + a->use_label_lengths;
}

static mx_status ctc_shape(const mx_shapes *s) {
    MX_TRY(mx_expect_input(s, SCORES, mx_shape_of_rank(3)));
    const int64_t batch = s->in[SCORES].dims[1];
    if (s->in[SCORES].dims[2] == 0) return mx_fail(MX_ERR_SHAPE, "expected at least the blank class, got none");
    MX_TRY(mx_expect_input(s, LABELS, MX_SHAPE(batch, MX_UNKNOWN)));
    for (int i = FIRST_LENGTHS; i < s->num_in; i++) MX_TRY(mx_expect_input(s, i, MX_SHAPE(batch)));
    MX_TRY(mx_expect_output(s, LOSSES, MX_SHAPE(batch)));
    return mx_expect_output(s, GRADIENT, s->in[SCORES]);
}

typedef struct sample {
    int64_t number, steps, num_labels, blank;
    const int64_t *labels;
    int64_t least_steps; /* Equal neighbours need a blank between them. */
} sample;

static mx_status read_count(const mx_tensor *counts, int64_t number, const char *of_what, int64_t *count) {
    const int64_t most = *count;
    *count = ((const int64_t *)counts->data)[number];
    if (*count >= 0 && *count <= most) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected 0 to %" PRId64 " %s, got %" PRId64, most, of_what, *count);
}

static mx_status read_sample(const mx_call *call, int64_t number, sample *s) {
    const ctc_attrs *a = call->attrs;
    const int64_t classes = call->in[SCORES].shape.dims[2], room = call->in[LABELS].shape.dims[1];
    const int64_t lowest = a->blank_label == BLANK_FIRST, highest = lowest + classes - 2;
    *s = (sample){number, call->in[SCORES].shape.dims[0], room, lowest ? 0 : classes - 1, NULL, 0};
    if (room) s->labels = (const int64_t *)call->in[LABELS].data + number * room;
    if (a->use_data_lengths) MX_TRY(read_count(&call->in[FIRST_LENGTHS], number, "steps", &s->steps));
    if (a->use_label_lengths) MX_TRY(read_count(&call->in[call->num_in - 1], number, "labels", &s->num_labels));
    for (int64_t i = 0; i < s->num_labels; i++) {
        const int64_t label = s->labels[i];
        if (label == lowest - 1 && !a->use_label_lengths)
            s->num_labels = i;
        else if (label < lowest || label > highest)
            return mx_fail(MX_ERR_ARGUMENT, "label %" PRId64 " is out of range: expected %" PRId64 " to %" PRId64,
                           label, lowest, highest);
        else
            s->least_steps += 1 + (i > 0 && label == s->labels[i - 1]);
    }
    return MX_OK;
}

/* The states are the labels with a blank around each. A row of states has MARGIN impossible ones at both ends. */
enum { MARGIN = 2 };

static int64_t class_of(const sample *s, int64_t state) { return state % 2 ? s->labels[state / 2] : s->blank; }

typedef struct scratch {
    void *forward;                  /* A row for the start, and one for each step. */
    void *backward, *spare, *skips; /* A row each. */
    void *normalisers;              /* One for each step. */
} scratch;

static scratch carve(const mx_call *call, mx_carver *carver) {
    const int64_t steps = call->in[SCORES].shape.dims[0];
    const size_t size = mx_dtype_size(call->in[SCORES].dtype);
    const size_t row = (size_t)(2 * (call->in[LABELS].shape.dims[1] + MARGIN) + 1) * size;
    scratch room;
    room.forward = mx_carve(carver, steps + 1, row);
    room.backward = mx_carve(carver, 1, row);
    room.spare = mx_carve(carver, 1, row);
    room.skips = mx_carve(carver, 1, row);
    room.normalisers = mx_carve(carver, steps, size);
    return room;
}

static size_t bytes_per_thread(const mx_call *call) {
    mx_carver carver = {0};
    carve(call, &carver);
    return carver.used;
}

static size_t ctc_workspace(const mx_call *call) {
    mx_carver carver = {0};
    mx_carve(&carver, mx_num_threads(), bytes_per_thread(call));
    return carver.used;
}

#define MX_TEMPLATE "ops/loss/ctc_cpu.inc"
#include "ops/cpu/each_real.h"

static mx_status ctc_cpu(const mx_call *call) {
    const int64_t *dims = call->in[SCORES].shape.dims;
    sample checked;
    for (int64_t i = 0; i < dims[1]; i++) MX_TRY(read_sample(call, i, &checked));
    if (call->out[GRADIENT].data) mx_tensor_fill(&call->out[GRADIENT], 0);
    const int64_t cost = 16 * dims[0] * mx_min(dims[2] + call->in[LABELS].shape.dims[1], MX_WORK_PER_THREAD);
    mx_parallel_ranges(dims[1], cost, 1, MX_PICK_REAL(align_samples, call->in[SCORES].dtype), call);
    return MX_OK;
}

static void ctc_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[SCORES] = MX_APPLY(builder, backward_ctc_loss, NULL, g->dy[LOSSES], g->out[GRADIENT]);
}

MX_OP(ctc_loss) = {
    .name = "CTCLoss",
    .aliases = {"ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", "_npx_ctc_loss"},
    .family = "loss",
    .autocast = MX_AUTOCAST_FLOAT32,
    .doc = "The CTC loss of each sample, from raw (time, batch, classes) scores. It is 0 if the labels need more steps "
           "than there are.",
    .flags = MX_OP_SOFTMAX_LOSS,
    MX_SCHEMA(ctc_attrs, ctc_schema),
    .inputs = {"data", "label", "data_lengths", "label_lengths"},
    .num_inputs = ctc_inputs,
    .outputs = {"out", "grad"},
    .num_visible = mx_just_one,
    .optional_outputs = MX_AT(GRADIENT),
    .infer_shape = ctc_shape,
    .infer_dtype = mx_infer_same_float,
    .index_inputs = ~MX_AT(SCORES),
    .workspace = ctc_workspace,
    .cpu = ctc_cpu,
    .grad = ctc_grad,
};

static mx_status backward_cpu(const mx_call *call) {
    const mx_shape *shape = &call->out[0].shape;
    mx_parallel_ranges(mx_shape_span(shape, 0, 2), shape->dims[2], 1, MX_PICK_REAL(scale_rows, call->out[0].dtype),
                       call);
    return MX_OK;
}

MX_OP(backward_ctc_loss) = {
    .name = "_backward_CTCLoss",
    .family = "loss",
    .doc = "Scales each sample's saved gradient. Second derivatives are not available.",
    .flags = MX_OP_INTERNAL,
    .inputs = {"grad", "saved"},
    .in_place = MX_AT(1),
    .infer_shape = mx_infer_shape_of_last,
    .cpu = backward_cpu,
};
