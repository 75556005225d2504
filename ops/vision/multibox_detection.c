#include "ops/order/ranking.h"
#include "ops/vision/suppress.h"

enum { SCORES, OFFSETS, ANCHORS };

typedef struct detection_attrs {
    bool clip, force_suppress;
    double threshold, nms_threshold;
    mx_reals variances;
    int64_t nms_topk;
} detection_attrs;

static const mx_attr detection_schema[] = {
    {MX_FIELD(detection_attrs, clip, BOOL), .preset = "True", .doc = "Keeps the boxes within the image."},
    {MX_FIELD(detection_attrs, threshold, REAL), .preset = "0.01", .doc = "The lowest score to report."},
    {MX_IGNORED(background_id)},
    {MX_FIELD(detection_attrs, nms_threshold, REAL), .preset = "0.5",
     .doc = "The overlap at which a better box drops another. Outside (0, 1], boxes are neither sorted nor dropped."},
    {MX_FIELD(detection_attrs, force_suppress, BOOL), .preset = "False",
     .doc = "Lets a box drop those of other classes."},
    {MX_VARIANCES_FIELD(detection_attrs)},
    {MX_FIELD(detection_attrs, nms_topk, INT), .preset = "-1",
     .doc = "If positive, drops all but this many boxes first."},
    {0},
};

static mx_status detection_shape(const mx_shapes *s) {
    MX_TRY(mx_check_variances(&((const detection_attrs *)s->attrs)->variances));
    MX_TRY(mx_expect_input(s, SCORES, mx_shape_of_rank(3)));
    const int64_t batch = s->in[SCORES].dims[0], anchors = s->in[SCORES].dims[2];
    MX_TRY(mx_expect_input(s, OFFSETS, MX_SHAPE(batch, mx_shape_size(&MX_SHAPE(anchors, 4)))));
    MX_TRY(mx_expect_input(s, ANCHORS, MX_SHAPE(1, anchors, 4)));
    return mx_expect_output(s, 0, MX_SHAPE(batch, anchors, 6));
}

typedef struct detection {
    float class_id, score;
    mx_box box;
} detection;

enum { DROPPED = -1 };

/* The scratch arrays have a part for each image. */
typedef struct job {
    const mx_call *call;
    int64_t anchors;
    detection *unsorted;
    mx_ranked *ranks;
    mx_survivor_block *blocks;
} job;

static job plan(const mx_call *call, mx_carver *carver) {
    job j = {.call = call, .anchors = call->out[0].shape.dims[1]};
    const int64_t rows = mx_shape_span(&call->out[0].shape, 0, 2);
    j.unsorted = mx_carve(carver, rows, sizeof *j.unsorted);
    j.ranks = mx_carve(carver, 2 * rows, sizeof *j.ranks);
    j.blocks = mx_carve(carver, call->out[0].shape.dims[0] * mx_survivor_blocks(j.anchors), sizeof *j.blocks);
    return j;
}

static size_t detection_workspace(const mx_call *call) {
    mx_carver carver = {0};
    plan(call, &carver);
    return carver.used;
}

static mx_box decode(const detection_attrs *a, mx_box anchor, const float *offsets) {
    mx_box_offsets plain;
    for (int k = 0; k < 4; k++) plain.at[k] = offsets[k] * (float)a->variances.at[k];
    const mx_box box = mx_box_decode(anchor, plain);
    return a->clip ? mx_box_in_unit_square(box) : box;
}

/* Lists each anchor whose best class, background aside, reaches the threshold. */
static int64_t find_candidates(const job *j, int64_t image, detection *found) {
    const detection_attrs *a = j->call->attrs;
    const int64_t classes = j->call->in[SCORES].shape.dims[1], first = image * j->anchors;
    const float *scores = j->call->in[SCORES].data, *offsets = j->call->in[OFFSETS].data;
    int64_t count = 0;
    for (int64_t i = 0; i < j->anchors; i++) {
        detection best = {.class_id = DROPPED, .score = -1};
        for (int64_t c = 1; c < classes; c++) {
            const float score = scores[first * classes + c * j->anchors + i];
            if (score > best.score) best = (detection){.class_id = (float)(c - 1), .score = score};
        }
        if (best.class_id == DROPPED || best.score < (float)a->threshold) continue;
        best.box = decode(a, ((const mx_box *)j->call->in[ANCHORS].data)[i], offsets + 4 * (first + i));
        found[count++] = best;
    }
    return count;
}

static void suppress(const detection_attrs *a, detection *sorted, int64_t count, mx_survivor_block *room) {
    /* Here an overlap that equals the threshold is enough. */
    mx_survivors survivors = {room, .threshold = nextafterf((float)a->nms_threshold, 0)};
    for (detection *d = sorted; d < sorted + count; d++)
        if (!mx_admit(&survivors, d->box, a->force_suppress ? 0 : d->class_id)) d->class_id = DROPPED;
}

static void detect_range(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const detection_attrs *a = j->call->attrs;
    for (int64_t image = begin; image < end; image++) {
        detection *rows = (detection *)j->call->out[0].data + image * j->anchors;
        const int64_t count = find_candidates(j, image, rows);
        if (a->nms_threshold <= 0 || a->nms_threshold > 1) continue;

        const int64_t kept = a->nms_topk > 0 ? mx_min(a->nms_topk, count) : count;
        detection *unsorted = memcpy(j->unsorted + image * j->anchors, rows, (size_t)count * sizeof *rows);
        mx_ranked *ranks = j->ranks + 2 * image * j->anchors;
        for (int64_t i = 0; i < count; i++) ranks[i] = (mx_ranked){~mx_key_of_real(rows[i].score), i};
        mx_select_ranked(ranks, ranks + count, count, kept);
        for (int64_t i = 0; i < kept; i++) rows[i] = unsorted[ranks[i].index];
        for (int64_t i = kept; i < count; i++) rows[i].class_id = DROPPED;
        suppress(a, rows, kept, j->blocks + image * mx_survivor_blocks(j->anchors));
    }
}

static mx_status detection_cpu(const mx_call *call) {
    const job j = plan(call, &(mx_carver){.base = call->workspace});
    mx_tensor_fill(&call->out[0], DROPPED);
    mx_parallel_ranges(call->out[0].shape.dims[0], 32 * j.anchors, 1, detect_range, &j);
    return MX_OK;
}

MX_OP(multibox_detection) = {
    .name = "_contrib_MultiBoxDetection",
    .aliases = {"_npx_multibox_detection"},
    .doc = "Turns predictions for anchors into rows of class, score, left, top, right and bottom, best first. Input "
           "class 0 is the background, and the rest move down by one. A dropped row has class -1.",
    MX_SCHEMA(detection_attrs, detection_schema),
    .inputs = {"cls_prob", "loc_pred", "anchor"},
    .infer_shape = detection_shape,
    .infer_dtype = mx_infer_same_float,
    .workspace = detection_workspace,
    .cpu = detection_cpu,
    MX_ON_BOXES,
};
