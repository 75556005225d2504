/* Moving, reversing, rolling, repeating and padding axes. */
#include "ops/numpy/numpy.h"

typedef struct axes_attrs {
    mx_ints axes, amounts;
    int64_t axis, k;
} axes_attrs;

#define INTS(key, field) .name = (key), .offset = offsetof(axes_attrs, field), .kind = MX_ATTR_INTS
#define REARRANGES(schema, rule) .inputs = {"a"}, MX_SCHEMA(axes_attrs, schema), MX_COMPOSITE(rule)

static const mx_attr move_schema[] = {
    {INTS("source", axes), .doc = "The axes to move."},
    {INTS("destination", amounts), .doc = "Their new places."},
    {0},
};

static void move_axes(const mx_parts *p) {
    const axes_attrs *a = p->attrs;
    const int rank = RANK(p->in[0]);
    p->out[0] = p->in[0];
    if (a->axes.count != a->amounts.count) REFUSE("expected as many axes in 'destination' as in 'source'");
    const mx_mask moved = mx_np_axes(p, a->axes, rank), taken = mx_np_axes(p, a->amounts, rank);
    if (!a->axes.count || !mx_parts_check(p, MX_OK)) return;
    mx_ints order = {.count = rank};
    for (int i = 0; i < a->axes.count; i++)
        order.at[mx_np_axis(p, a->amounts.at[i], rank)] = mx_np_axis(p, a->axes.at[i], rank);
    for (int place = 0, next = 0; place < rank; place++) {
        while (mx_mask_has(moved, next)) next++;
        if (!mx_mask_has(taken, place)) order.at[place] = next++;
    }
    p->out[0] = PART1(p->in[0], "transpose axes=%s", TUPLE(order));
}

NUMPY(moveaxis, "_np_moveaxis", "Moves some axes to new places.", .aliases = {"_npi_moveaxis"},
      REARRANGES(move_schema, move_axes));

static const mx_attr rollaxis_schema[] = {
    {MX_FIELD(axes_attrs, axis, INT), .doc = "The axis to move."},
    {.name = "start",
     .offset = offsetof(axes_attrs, k),
     .kind = MX_ATTR_INT,
     .preset = "0",
     .doc = "It goes before this."},
    {0},
};

static void roll_axis(const mx_parts *p) {
    const axes_attrs *a = p->attrs;
    const int rank = RANK(p->in[0]), from = mx_np_axis(p, a->axis, rank);
    const int start = a->k == rank ? rank : mx_np_axis(p, a->k, rank);
    p->out[0] = mx_np_move_axis(p, p->in[0], from, start > from ? start - 1 : start);
}

NUMPY(rollaxis, "_npi_rollaxis", "Moves an axis to before another.", SINCE_2_0, REARRANGES(rollaxis_schema, roll_axis));

static const mx_attr flip_schema[] = {{INTS("axis", axes), .preset = "None", .doc = "The axes; by default all."}, {0}};

static void flip(const mx_parts *p) {
    mx_ints axes = ((const axes_attrs *)p->attrs)->axes;
    if (!axes.count)
        for (; axes.count < RANK(p->in[0]); axes.count++) axes.at[axes.count] = axes.count;
    p->out[0] = axes.count ? PART1(p->in[0], "reverse axis=%s", TUPLE(axes)) : p->in[0];
}

NUMPY(flip, "_npi_flip", "Reverses some axes.", REARRANGES(flip_schema, flip));

static const mx_attr rotation_schema[] = {
    {MX_FIELD(axes_attrs, k, INT), .preset = "1", .doc = "The number of quarter turns."},
    {INTS("axes", axes), .doc = "They turn the first of these towards the second."},
    {0},
};

static void rotate(const mx_parts *p) {
    const axes_attrs *a = p->attrs;
    mx_value x = p->in[0];
    if (a->axes.count != 2) REFUSE("expected two axes, got %" PRId64, a->axes.count);
    mx_np_axes(p, a->axes, RANK(x));
    const int first = mx_np_axis(p, a->axes.at[0], RANK(x)), second = mx_np_axis(p, a->axes.at[1], RANK(x));
    const int64_t turns = a->k & 3;
    if (turns == 1 || turns == 2) x = PART1(x, "reverse axis=%d", second);
    if (turns >= 2) x = PART1(x, "reverse axis=%d", first);
    p->out[0] = turns % 2 ? PART1(x, "SwapAxis dim1=%d dim2=%d", first, second) : x;
}

NUMPY(rot90, "_npi_rot90", "Turns a plane by quarters.", REARRANGES(rotation_schema, rotate));

static const mx_attr roll_schema[] = {
    {INTS("shift", amounts), .preset = "None", .doc = "How far to go along each axis, or along all."},
    {INTS("axis", axes), .preset = "None", .doc = "The axes; by default all elements in a row."},
    {0},
};

static mx_value roll_along(const mx_parts *p, mx_value x, int axis, int64_t shift) {
    const int64_t length = RANK(x) ? LENGTH(x, axis) : 0;
    shift = length ? shift % length : 0;
    if (!shift) return x;
    return PART2(mx_np_slice(p, x, axis, -shift, MX_NONE), mx_np_slice(p, x, axis, 0, -shift), "Concat dim=%d", axis);
}

static void roll(const mx_parts *p) {
    const axes_attrs *a = p->attrs;
    mx_value x = p->in[0];
    if (a->amounts.count != 1 && (!a->axes.count || a->amounts.count != a->axes.count))
        REFUSE("expected one shift, or one for each axis, got %" PRId64, a->amounts.count);
    for (int i = 0; i < a->axes.count; i++)
        x = roll_along(p, x, mx_np_axis(p, a->axes.at[i], RANK(x)), a->amounts.at[a->amounts.count > 1 ? i : 0]);
    p->out[0] = a->axes.count ? x : PART2(roll_along(p, mx_np_vector(p, x), 0, a->amounts.at[0]), x, "reshape_like");
}

NUMPY(roll, "_np_roll", "Shifts elements along some axes, and brings those that leave in at the other end.",
      .aliases = {"_npi_roll"}, REARRANGES(roll_schema, roll));

static const mx_attr repeats_schema[] = {
    {INTS("repeats", amounts), .bound = MX_NON_NEGATIVE, .doc = "How often each slice comes, or one count for all."},
    {MX_FIELD(axes_attrs, axis, INT), .preset = "None", .doc = "The axis; by default all elements in a row."},
    {0},
};

static void repeat(const mx_parts *p) {
    const axes_attrs *a = p->attrs;
    const mx_ints *counts = &a->amounts;
    const mx_value x = a->axis == MX_NONE ? mx_np_vector(p, p->in[0]) : p->in[0];
    const int axis = a->axis == MX_NONE ? 0 : mx_np_axis(p, a->axis, RANK(x));
    if (counts->count != 1 && counts->count != LENGTH(x, axis))
        REFUSE("expected 1 or %" PRId64 " counts in 'repeats', got %" PRId64, LENGTH(x, axis), counts->count);
    mx_value pieces[MX_MAX_TUPLE];
    for (int i = 0; i < counts->count; i++) {
        const mx_value slices = counts->count == 1 ? x : mx_np_slice(p, x, axis, i, i + 1);
        pieces[i] = counts->at[i] ? PART1(slices, "repeat repeats=%" PRId64 " axis=%d", counts->at[i], axis)
                                  : mx_np_slice(p, x, axis, 0, 0);
    }
    p->out[0] = counts->count == 1 ? pieces[0] : mx_part(p, pieces, (int)counts->count, "Concat dim=%d", axis);
}

NUMPY(repeats, "_npi_repeats", "Repeats each slice along an axis.", SINCE_2_0, REARRANGES(repeats_schema, repeat));

static const mx_attr broadcast_schema[] = {
    {INTS("shape", amounts), .preset = "()", .doc = "The shape, in which -2 keeps the input's length."},
    {0},
};

static void broadcast(const mx_parts *p) {
    enum { KEEPS = -2 };
    const mx_ints *lengths = &((const axes_attrs *)p->attrs)->amounts;
    if (lengths->count < RANK(p->in[0])) REFUSE("cannot broadcast %d axes to %" PRId64, RANK(p->in[0]), lengths->count);
    const mx_value x = mx_np_expand(p, p->in[0], (int)lengths->count);
    mx_ints axes = {0}, sizes = {0};
    for (int axis = 0; axis < RANK(x); axis++) {
        if (lengths->at[axis] == KEEPS || lengths->at[axis] == LENGTH(x, axis)) continue;
        axes.at[axes.count++] = axis;
        sizes.at[sizes.count++] = lengths->at[axis];
    }
    p->out[0] = axes.count ? PART1(x, "broadcast_axis axis=%s size=%s", TUPLE(axes), TUPLE(sizes)) : x;
}

NUMPY(broadcast_to, "_npi_broadcast_to", "Repeats an array to a shape, which may have more axes.",
      .aliases = {"_np_broadcast_to"}, REARRANGES(broadcast_schema, broadcast));

typedef struct pad_attrs {
    char pad_width[MX_MAX_TEXT];
    enum { CONSTANT, EDGE, REFLECT, SYMMETRIC, MAXIMUM, MINIMUM } mode;
    int reflect_type;
    mx_number constant_value;
} pad_attrs;

static const mx_attr pad_schema[] = {
    {MX_FIELD(pad_attrs, pad_width, TEXT), .doc = "How much goes before and after each axis: \"((1, 1), (0, 2))\"."},
    {MX_FIELD(pad_attrs, mode, CHOICE), MX_CHOICES("constant", "edge", "reflect", "symmetric", "maximum", "minimum"),
     .preset = "constant", .doc = "What the padding holds."},
    {MX_FIELD(pad_attrs, constant_value, NUMBER), .preset = "0", .doc = "For the constant mode."},
    {MX_FIELD(pad_attrs, reflect_type, CHOICE), MX_CHOICES("even"), .preset = "even", .doc = "Only even, as in MXNet."},
    {0},
};

/* Reads the pairs as one tuple. */
static mx_status read_widths(const char *pairs, mx_ints *widths) {
    char flat[MX_MAX_TEXT + 2] = "(";
    size_t length = 1;
    for (const char *c = pairs; *c; c++)
        if (!strchr("()[] ", *c) && !(*c == ',' && flat[length - 1] == ',')) flat[length++] = *c;
    flat[length] = ')';
    return mx_attr_set_text(&(mx_attr){.name = "pad_width", .kind = MX_ATTR_INTS, .bound = MX_NON_NEGATIVE}, widths,
                            flat);
}

/* What goes before x along an axis, or after it. */
static mx_value margin(const mx_parts *p, mx_value x, int axis, int64_t width, bool is_after) {
    const pad_attrs *a = p->attrs;
    if (a->mode == REFLECT || a->mode == SYMMETRIC) {
        const int64_t skip = a->mode == REFLECT;
        if (width + skip > LENGTH(x, axis))
            REFUSE("cannot mirror %" PRId64 " elements of an axis of %" PRId64, width, LENGTH(x, axis));
        return PART1(is_after ? mx_np_slice(p, x, axis, -width - skip, skip ? -1 : MX_NONE)
                              : mx_np_slice(p, x, axis, skip, width + skip),
                     "reverse axis=%d", axis);
    }
    mx_value line = is_after ? mx_np_slice(p, x, axis, -1, MX_NONE) : mx_np_slice(p, x, axis, 0, 1);
    if (a->mode == CONSTANT && LENGTH(x, axis) == 0) line = mx_np_reduce(p, "sum", x, MX_AT(axis), true);
    if (a->mode == CONSTANT)
        line = PART1(PART1(line, "zeros_like"), "_plus_scalar scalar=%s", NUMBER(a->constant_value));
    if (a->mode >= MAXIMUM) line = mx_np_reduce(p, a->mode == MAXIMUM ? "max" : "min", x, MX_AT(axis), true);
    return PART1(line, "broadcast_axis axis=%d size=%" PRId64, axis, width);
}

static void pad(const mx_parts *p) {
    mx_value x = p->in[0];
    mx_ints widths;
    if (!mx_parts_check(p, read_widths(((const pad_attrs *)p->attrs)->pad_width, &widths))) return;
    if (widths.count != 2 * (int64_t)RANK(x)) REFUSE("expected a pair in 'pad_width' for each of %d axes", RANK(x));
    for (int64_t side = 0; side < widths.count && mx_parts_check(p, MX_OK); side += 2) {
        const int axis = (int)(side / 2);
        mx_value pieces[3];
        int count = 0;
        if (widths.at[side]) pieces[count++] = margin(p, x, axis, widths.at[side], false);
        pieces[count++] = x;
        if (widths.at[side + 1]) pieces[count++] = margin(p, x, axis, widths.at[side + 1], true);
        if (count > 1) x = mx_part(p, pieces, count, "Concat dim=%d", axis);
    }
    p->out[0] = x;
}

NUMPY(pad, "_npi_pad", "Pads any axes.", .inputs = {"data"}, MX_SCHEMA(pad_attrs, pad_schema), MX_COMPOSITE(pad));
