/* The last step of a region proposal network. Its boxes name their last pixels, so that a box is one pixel larger than
 * the difference of its coordinates. */
#include "ops/order/ranking.h"
#include "ops/vision/scratch.h"
#include "ops/vision/suppress.h"

enum { SCORES, OFFSETS, IMAGES };
enum { REGIONS, REGION_SCORES };

typedef struct proposal_attrs {
    int64_t rpn_pre_nms_top_n, rpn_post_nms_top_n, rpn_min_size, feature_stride;
    double threshold;
    mx_reals scales, ratios;
    bool output_score, iou_loss;
} proposal_attrs;

static const mx_attr proposal_schema[] = {
    {MX_FIELD(proposal_attrs, rpn_pre_nms_top_n, INT), .preset = "6000",
     .doc = "If positive, drops all but this many boxes first."},
    {MX_FIELD(proposal_attrs, rpn_post_nms_top_n, INT), .preset = "300", .bound = MX_POSITIVE,
     .doc = "The regions for each image. If fewer survive, they repeat."},
    {MX_FIELD(proposal_attrs, threshold, REAL), .preset = "0.7",
     .doc = "A box is dropped if a better one overlaps it by more."},
    {MX_FIELD(proposal_attrs, rpn_min_size, INT), .preset = "16",
     .doc = "A box with a shorter side, before the image was scaled, is widened and scores -1."},
    {MX_FIELD(proposal_attrs, scales, REALS), .preset = "(4, 8, 16, 32)", .bound = MX_POSITIVE,
     .doc = "The anchors' sizes, in cells."},
    {MX_FIELD(proposal_attrs, ratios, REALS), .preset = "(0.5, 1, 2)", .bound = MX_POSITIVE,
     .doc = "Their heights over their widths."},
    {MX_FIELD(proposal_attrs, feature_stride, INT), .preset = "16", .bound = MX_POSITIVE,
     .doc = "The side of a cell, in pixels."},
    {MX_FIELD(proposal_attrs, output_score, BOOL), .preset = "False", .doc = "Also gives the regions' scores."},
    {MX_FIELD(proposal_attrs, iou_loss, BOOL), .preset = "False",
     .doc = "The offsets are simply added to the anchors' coordinates."},
    {0},
};

static int proposal_visible(const void *attrs) { return 1 + ((const proposal_attrs *)attrs)->output_score; }
static int64_t anchors_per_cell(const proposal_attrs *a) { return a->scales.count * a->ratios.count; }

static mx_status proposal_shape(const mx_shapes *s) {
    const proposal_attrs *a = s->attrs;
    const int64_t anchors = anchors_per_cell(a), *dims = s->in[SCORES].dims;
    MX_TRY(mx_expect_input(s, SCORES, MX_SHAPE(MX_UNKNOWN, 2 * anchors, MX_UNKNOWN, MX_UNKNOWN)));
    if (anchors == 0 || dims[2] == 0 || dims[3] == 0)
        return mx_fail(MX_ERR_SHAPE, "expected at least one anchor, got scores of shape %s", MX_SHAPE_TEXT(s->in));
    MX_TRY(mx_expect_input(s, OFFSETS, MX_SHAPE(dims[0], 4 * anchors, dims[2], dims[3])));
    MX_TRY(mx_expect_input(s, IMAGES, MX_SHAPE(dims[0], 3)));
    const mx_shape regions = MX_SHAPE(dims[0], a->rpn_post_nms_top_n);
    MX_TRY(mx_shape_check_size(&regions));
    MX_TRY(mx_expect_output(s, REGIONS, MX_SHAPE(mx_shape_size(&regions), 5)));
    return mx_expect_output(s, REGION_SCORES, MX_SHAPE(mx_shape_size(&regions), 1));
}

typedef struct scratch {
    int64_t count; /* Of an image's anchors. */
    mx_box *boxes;
    float *scores;
    mx_ranked *ranks;
    mx_survivor_block *blocks;
} scratch;

static void plan(const mx_call *call, mx_carver *carver, void *memory) {
    scratch *s = memory;
    s->count = mx_shape_span(&call->in[SCORES].shape, 1, 4) / 2;
    s->boxes = mx_carve(carver, s->count, sizeof *s->boxes);
    s->scores = mx_carve(carver, s->count, sizeof *s->scores);
    s->ranks = mx_carve(carver, 2 * s->count, sizeof *s->ranks);
    s->blocks = mx_carve(carver, mx_survivor_blocks(s->count), sizeof *s->blocks);
}

static size_t proposal_workspace(const mx_call *call) { return mx_scratch_bytes(call, plan, &(scratch){0}); }

/* Moves the far sides: by 1 from the last pixels to the box's edges, and by -1 back. */
static mx_box grown(mx_box b, float pixels) { return (mx_box){b.left, b.top, b.right + pixels, b.bottom + pixels}; }

/* By its edges. Its sides are whole at a scale of 1. */
static mx_box anchor_at(const proposal_attrs *a, int64_t number, int64_t row, int64_t column) {
    const float cell = (float)a->feature_stride, scale = (float)a->scales.at[number % a->scales.count];
    const float ratio = (float)a->ratios.at[number / a->scales.count];
    const float width = roundf(sqrtf(floorf(cell * cell / ratio)));
    return mx_box_around(((float)column + 0.5F) * cell, ((float)row + 0.5F) * cell, width * scale,
                         roundf(width * ratio) * scale);
}

static mx_box moved(const proposal_attrs *a, mx_box anchor, mx_box_offsets offsets) {
    const float *at = offsets.at;
    if (!a->iou_loss) return mx_box_decode(anchor, offsets);
    return (mx_box){anchor.left + at[0], anchor.top + at[1], anchor.right + at[2], anchor.bottom + at[3]};
}

static void score_anchors(const mx_call *call, const scratch *s, int64_t image) {
    const proposal_attrs *a = call->attrs;
    const int64_t anchors = anchors_per_cell(a), cells = s->count / anchors, columns = call->in[SCORES].shape.dims[3];
    const float *scores = (const float *)call->in[SCORES].data + (2 * image + 1) * s->count;
    const float *deltas = (const float *)call->in[OFFSETS].data + 4 * image * s->count;
    const float *info = (const float *)call->in[IMAGES].data + 3 * image, least = (float)a->rpn_min_size * info[2];
    const float right = fmaxf(info[1] - 1, 0), bottom = fmaxf(info[0] - 1, 0), cell = (float)a->feature_stride;
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t number = i % anchors, at = i / anchors, row = at / columns, column = at % columns;
        mx_box_offsets offsets;
        for (int k = 0; k < 4; k++) offsets.at[k] = deltas[(4 * number + k) * cells + at];
        mx_box b = grown(moved(a, anchor_at(a, number, row, column), offsets), -1);
        b = (mx_box){mx_within(b.left, 0, right), mx_within(b.top, 0, bottom), mx_within(b.right, 0, right),
                     mx_within(b.bottom, 0, bottom)};
        const bool is_small = mx_box_width(b) + 1 < least || mx_box_height(b) + 1 < least;
        const bool is_padding = (float)(row + 1) > info[0] / cell || (float)(column + 1) > info[1] / cell;
        const float margin = is_small ? least / 2 : 0;
        s->boxes[i] = (mx_box){b.left - margin, b.top - margin, b.right + margin, b.bottom + margin};
        s->scores[i] = is_small || is_padding ? -1 : scores[number * cells + at];
        s->ranks[i] = (mx_ranked){~mx_key_of_real(s->scores[i]), i};
    }
}

static void propose_range(const void *context, int64_t begin, int64_t end) {
    const mx_call *call = context;
    const proposal_attrs *a = call->attrs;
    const int64_t wanted = a->rpn_post_nms_top_n;
    scratch s;
    mx_scratch_take(call, plan, &s);
    for (int64_t image = begin; image < end; image++) {
        const int64_t offered = a->rpn_pre_nms_top_n > 0 ? mx_min(a->rpn_pre_nms_top_n, s.count) : s.count;
        score_anchors(call, &s, image);
        mx_select_ranked(s.ranks, s.ranks + s.count, s.count, offered);
        mx_survivors survivors = {s.blocks, .threshold = (float)a->threshold};
        for (int64_t i = 0; i < offered && survivors.count < wanted; i++)
            if (mx_admit(&survivors, grown(s.boxes[s.ranks[i].index], 1), 0)) s.ranks[survivors.count - 1] = s.ranks[i];
        const int64_t distinct = mx_max(survivors.count, 1); /* The best always survives. */
        for (int64_t i = 0; i < wanted; i++) {
            const int64_t chosen = s.ranks[i % distinct].index;
            float *row = (float *)call->out[REGIONS].data + 5 * (image * wanted + i);
            row[0] = (float)image;
            memcpy(row + 1, &s.boxes[chosen], sizeof *s.boxes);
            ((float *)call->out[REGION_SCORES].data)[image * wanted + i] = s.scores[chosen];
        }
    }
}

static mx_status proposal_cpu(const mx_call *call) {
    const mx_shape *scores = &call->in[SCORES].shape;
    mx_parallel_ranges(scores->dims[0], 32 * mx_shape_span(scores, 1, 4), 1, propose_range, call);
    return MX_OK;
}

#define PROPOSES                                                                                                   \
    MX_SCHEMA(proposal_attrs, proposal_schema), .inputs = {"cls_prob", "bbox_pred", "im_info"},                    \
                                                .outputs = {"output", "score"}, .num_visible = proposal_visible,   \
                                                .infer_shape = proposal_shape, .infer_dtype = mx_infer_same_float, \
                                                .workspace = proposal_workspace, .cpu = proposal_cpu, MX_ON_BOXES

MX_OP(multi_proposal) = {
    .name = "_contrib_MultiProposal",
    .doc = "Moves the anchors of each cell by `bbox_pred`, and gives the best that do not overlap, as rows of image, "
           "left, top, right and bottom. The second half of the channels of `cls_prob` are the scores, and `im_info` "
           "has each image's height, width and scale.",
    PROPOSES,
};

MX_OP(proposal) = {
    .name = "_contrib_Proposal",
    .doc = "MultiProposal, under the name that MXNet keeps for a batch of one image.",
    PROPOSES,
};
