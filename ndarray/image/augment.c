#include "ndarray/image/augment.h"

#include <math.h>
#include <string.h>

#include "ndarray/base/cpu.h"
#include "ndarray/base/random.h"

enum { SIZE_ATTEMPTS = 10 };

typedef struct generator {
    mx_draw draw;
    uint64_t counter;
} generator;

/* Draws are numbered from the top, so that operators on the same seed's stream never repeat them. */
static generator generator_for(uint64_t seed, int position) { return (generator){{seed, UINT64_MAX - position}, 0}; }

static double uniform(generator *rng, double low, double high) {
    const philox4x32_ctr_t bits = mx_random_block(rng->draw, rng->counter++);
    return low + (high - low) * mx_random_unit_double(bits.v[0], bits.v[1]);
}

static int up_to(generator *rng, int most) { return (int)mx_min((int64_t)uniform(rng, 0, most + 1), most); }

/* A box of the edit's size, which shrinks in proportion until it fits, in the middle. */
static mx_rectangle centered(const mx_edit *edit, int width, int height) {
    double w = edit->width, h = edit->height;
    if (height < h) {
        w = w * height / h;
        h = height;
    }
    if (width < w) {
        h = h * width / w;
        w = width;
    }
    const int columns = (int)fmax(w, 1), rows = (int)fmax(h, 1);
    return (mx_rectangle){(width - columns) / 2, (height - rows) / 2, columns, rows};
}

static mx_rectangle anywhere(mx_rectangle box, int width, int height, generator *rng) {
    box.left = up_to(rng, width - box.width);
    box.top = up_to(rng, height - box.height);
    return box;
}

static mx_rectangle of_random_size(const mx_edit *edit, int width, int height, generator *rng) {
    for (int attempt = 0; attempt < SIZE_ATTEMPTS; attempt++) {
        const double area = uniform(rng, edit->area[0], edit->area[1]) * width * height;
        const double ratio = exp(uniform(rng, log(edit->ratio[0]), log(edit->ratio[1])));
        const double w = round(sqrt(area * ratio)), h = round(sqrt(area / ratio));
        if (w >= 1 && w <= width && h >= 1 && h <= height)
            return anywhere((mx_rectangle){.width = (int)w, .height = (int)h}, width, height, rng);
    }
    return centered(edit, width, height);
}

static mx_rectangle box_for(const mx_edit *edit, int width, int height, generator *rng) {
    switch (edit->kind) {
    case MX_EDIT_FIXED_CROP: return edit->box;
    case MX_EDIT_CENTER_CROP: return centered(edit, width, height);
    case MX_EDIT_RANDOM_CROP: return anywhere(centered(edit, width, height), width, height, rng);
    case MX_EDIT_RANDOM_SIZE_CROP: return of_random_size(edit, width, height, rng);
    default: return (mx_rectangle){0, 0, width, height};
    }
}

static mx_filter filter_for(int interp, mx_rectangle from, int64_t width, int64_t height, generator *rng) {
    if (interp == MX_INTERP_AT_RANDOM) return (mx_filter)up_to(rng, MX_FILTER_LANCZOS);
    if (interp != MX_INTERP_BY_SIZE) return (mx_filter)interp;
    if (width > from.width && height > from.height) return MX_FILTER_CUBIC;
    return width < from.width && height < from.height ? MX_FILTER_AREA : MX_FILTER_LINEAR;
}

mx_status mx_edit_choose(const mx_edit *edit, int width, int height, uint64_t seed, int position, mx_choice *out) {
    generator rng = generator_for(seed, position);
    const mx_rectangle box = box_for(edit, width, height, &rng);
    if (box.left + box.width > width || box.top + box.height > height)
        return mx_fail(MX_ERR_SHAPE, "a crop of %d x %d at (%d, %d) does not fit in an image of %d x %d", box.width,
                       box.height, box.left, box.top, width, height);
    int64_t w = edit->width, h = edit->height;
    if (edit->kind == MX_EDIT_RESIZE_SHORT) {
        h = w * height / mx_min(width, height);
        w = w * width / mx_min(width, height);
    }
    MX_TRY(mx_image_check_size(w, h));
    *out = (mx_choice){box, {(int)w, (int)h, filter_for(edit->interp, box, w, h, &rng), {0, 0, (int)w, (int)h}}};
    return MX_OK;
}

static mx_status pad(mx_image *image, int columns, int rows) {
    mx_image padded;
    MX_TRY(mx_image_create(image->width + 2 * columns, image->height + 2 * rows, image->channels, image->sample_size,
                           &padded));
    memset(padded.pixels, 0, (size_t)(padded.height * padded.row_stride));
    mx_image inside = padded;
    mx_image_crop(&inside, (mx_rectangle){columns, rows, image->width, image->height});
    mx_image_copy(&inside, image);
    mx_image_free(image);
    *image = padded;
    return MX_OK;
}

static mx_status flip_or_pad(mx_image *image, const mx_edit *edit, generator rng) {
    if (edit->kind == MX_EDIT_PAD) return pad(image, edit->width, edit->height);
    if (uniform(&rng, 0, 1) < edit->probability)
        (edit->kind == MX_EDIT_FLIP_LEFT_RIGHT ? mx_image_flip_left_right : mx_image_flip_top_bottom)(image);
    return MX_OK;
}

static mx_resize unchanged(const mx_image *image) {
    return (mx_resize){.width = image->width, .height = image->height, .window = {0, 0, image->width, image->height}};
}

/* A resize is put off until its pixels are needed, as a crop that follows it leaves fewer to compute. */
mx_status mx_image_edit(mx_image *image, const mx_edit *edits, int count, uint64_t seed) {
    mx_resize pending = unchanged(image);
    for (int i = 0; i < count; i++) {
        const mx_edit *edit = &edits[i];
        if (edit->kind >= MX_EDIT_PAD && edit->kind <= MX_EDIT_FLIP_TOP_BOTTOM) {
            MX_TRY(mx_image_resize(image, &pending));
            MX_TRY(flip_or_pad(image, edit, generator_for(seed, i)));
            pending = unchanged(image);
            continue;
        }
        mx_choice choice;
        MX_TRY(mx_edit_choose(edit, pending.window.width, pending.window.height, seed, i, &choice));
        choice.box.left += pending.window.left;
        choice.box.top += pending.window.top;
        pending.window = choice.box;
        if (choice.resize.width == choice.box.width && choice.resize.height == choice.box.height) continue;
        MX_TRY(mx_image_resize(image, &pending));
        pending = choice.resize;
    }
    return mx_image_resize(image, &pending);
}
