#include "ops/vision/suppress.h"

static bool suppresses(const mx_survivor_block *b, mx_box box, float class_id, float threshold) {
    int found = 0;
    MX_SIMD_REDUCE(| : found)
    for (int i = 0; i < MX_SURVIVOR_LANES; i++) {
        const float overlap = mx_box_overlap((mx_box){b->left[i], b->top[i], b->right[i], b->bottom[i]}, box);
        found |= (overlap > threshold) & (b->class_id[i] == class_id);
    }
    return found;
}

bool mx_admit(mx_survivors *survivors, mx_box box, float class_id) {
    for (int64_t i = 0; i < mx_survivor_blocks(survivors->count); i++)
        if (suppresses(&survivors->blocks[i], box, class_id, survivors->threshold)) return false;
    mx_survivor_block *b = &survivors->blocks[survivors->count / MX_SURVIVOR_LANES];
    const int64_t lane = survivors->count++ % MX_SURVIVOR_LANES;
    if (lane == 0) {
        *b = (mx_survivor_block){0};
        for (int i = 0; i < MX_SURVIVOR_LANES; i++) b->class_id[i] = NAN; /* A free lane is of no class. */
    }
    b->left[lane] = box.left;
    b->top[lane] = box.top;
    b->right[lane] = box.right;
    b->bottom[lane] = box.bottom;
    b->class_id[lane] = class_id;
    return true;
}
