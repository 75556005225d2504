/* The edits that bring an image to a network's size, some of them at random. */
#pragma once

#include "ndarray/image/resize.h"

typedef enum mx_edit_kind {
    MX_EDIT_RESIZE,
    MX_EDIT_RESIZE_SHORT, /* The shorter side becomes `width`. */
    MX_EDIT_PAD,          /* With zeros, `width` and `height` on each side. */
    MX_EDIT_FLIP_LEFT_RIGHT,
    MX_EDIT_FLIP_TOP_BOTTOM,
    /* A crop chooses a box, and then resizes that to `width` x `height`. */
    MX_EDIT_FIXED_CROP,
    MX_EDIT_CENTER_CROP,
    MX_EDIT_RANDOM_CROP,
    MX_EDIT_RANDOM_SIZE_CROP,
} mx_edit_kind;

/* MXNet's `interp` is a filter, or one of these. */
enum { MX_INTERP_BY_SIZE = MX_FILTERS, MX_INTERP_AT_RANDOM };

typedef struct mx_edit {
    mx_edit_kind kind;
    int width, height, interp;
    mx_rectangle box;         /* Of a fixed crop. */
    double area[2], ratio[2]; /* Ranges for a crop of random size: its share of the image, and width over height. */
    double probability;       /* Of a flip. */
} mx_edit;

/* What an edit comes to for one image: the part that it keeps, and how that is resized. */
typedef struct mx_choice {
    mx_rectangle box;
    mx_resize resize;
} mx_choice;

/* For resizes and crops. The choice depends only on the arguments; `position` is the edit's place in its list. */
mx_status mx_edit_choose(const mx_edit *edit, int width, int height, uint64_t seed, int position, mx_choice *out);

/* Applies edits in order. The image stays the caller's to free, also on failure. */
mx_status mx_image_edit(mx_image *image, const mx_edit *edits, int count, uint64_t seed);
