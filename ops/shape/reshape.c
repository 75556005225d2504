/* Reshape and its kin, which may regroup the elements in any way. */
#include "ops/shape/reshape.h"

#include "ops/core/axes.h"

void mx_reshape_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, reshape_like, NULL, g->dy[0], g->in[0]);
}

static mx_status refuse_size(const mx_shape *from, const mx_shape *to) {
    return mx_fail(MX_ERR_SHAPE, "cannot arrange the elements of %s as %s", MX_SHAPE_TEXT(from), MX_SHAPE_TEXT(to));
}

/* Fills in a dimension, if it is the only unknown one and the size decides it. False if no length would fit. */
static bool solve_for_size(mx_shape *shape, int64_t size) {
    int unknowns = 0, unknown = 0;
    int64_t known = 1;
    if (size == MX_UNKNOWN || !mx_shape_has_rank(shape)) return true;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != MX_UNKNOWN) {
            known *= shape->dims[axis];
            continue;
        }
        unknowns++;
        unknown = axis;
    }
    if (unknowns == 0 || known == 0) return known == size;
    if (size % known) return false;
    if (unknowns == 1) shape->dims[unknown] = size / known;
    return true;
}

static mx_status expect_same_size(const mx_shapes *s, mx_shape target) {
    MX_TRY(mx_shape_check_size(&target));
    if (!solve_for_size(&target, mx_shape_size(&s->in[0]))) return refuse_size(&s->in[0], &target);
    MX_TRY(mx_expect_output(s, 0, target));
    MX_TRY(mx_shape_check_size(&s->out[0]));
    if (solve_for_size(&s->out[0], mx_shape_size(&s->in[0])) && solve_for_size(&s->in[0], mx_shape_size(&s->out[0])))
        return MX_OK;
    return refuse_size(&s->in[0], &s->out[0]);
}

static const mx_attr reshape_schema[] = {
    {MX_FIELD(mx_reshape_attrs, shape, INTS), .preset = "()",
     .doc = "The new shape, read beside the input's axes: 0 copies an axis, -1 takes what is left, -2 copies all the "
            "rest, -3 merges two axes, and -4 splits one into the next two entries."},
    {MX_FIELD(mx_reshape_attrs, reverse, BOOL), .preset = "False", .doc = "Reads both shapes from the right."},
    {MX_FIELD(mx_reshape_attrs, target_shape, INTS), .preset = "()", .bound = MX_NON_NEGATIVE,
     .doc = "The old form of `shape`, in which 0 takes what is left."},
    {MX_FIELD(mx_reshape_attrs, keep_highest, BOOL), .preset = "False",
     .doc = "With `target_shape`: keeps the input's first dimension."},
    {0},
};

enum { INFER = -1 };

/* The codes that a new shape may hold. NumPy mode has others, since 0 is a length there. */
typedef struct codebook {
    int64_t copy_one, copy_rest, merge_two, split_one, drop_one;
} codebook;

static const codebook legacy_codes = {0, -2, -3, -4, MX_NONE}, numpy_codes = {-2, -4, -5, -6, -3};

/* Reshape's walk over the input's axes. Axes that a code carries over are struck from `rest` and left out of
 * `stated`, so that -1 is decided even when one of them is unknown or empty. */
typedef struct decoder {
    const codebook *book;
    mx_shape rest, stated, result;
    int cursor, inferred;
} decoder;

static mx_status emit(decoder *d, int64_t dim, bool is_carried) {
    MX_TRY(mx_shape_insert(&d->result, d->result.rank, dim));
    d->stated.dims[d->stated.rank++] = is_carried ? 1 : dim;
    return MX_OK;
}

static mx_status consume(decoder *d, int64_t code, int64_t *dim) {
    if (d->cursor >= d->rest.rank)
        return mx_fail(MX_ERR_SHAPE, "%" PRId64 " in 'shape' needs more than the input's %d axes", code, d->rest.rank);
    *dim = d->rest.dims[d->cursor];
    d->rest.dims[d->cursor++] = 1;
    return MX_OK;
}

static mx_status split_axis(decoder *d, const int64_t *lengths, int64_t available) {
    int64_t dim;
    if (available < 2 || lengths[0] < INFER || lengths[1] < INFER || (lengths[0] == INFER && lengths[1] == INFER))
        return mx_fail(MX_ERR_ARGUMENT, "expected two lengths after %" PRId64 " in 'shape', at most one of them -1",
                       d->book->split_one);
    mx_shape halves = MX_SHAPE(lengths[0], lengths[1]);
    MX_TRY(mx_shape_check_size(&halves));
    MX_TRY(consume(d, d->book->split_one, &dim));
    if (!solve_for_size(&halves, dim))
        return mx_fail(MX_ERR_SHAPE, "cannot split an axis of %" PRId64 " into %s", dim, MX_SHAPE_TEXT(&halves));
    MX_TRY(emit(d, halves.dims[0], true));
    return emit(d, halves.dims[1], true);
}

static mx_status decode_one(decoder *d, int64_t code) {
    int64_t dim, second = 1;
    const codebook *book = d->book;
    if (code == book->copy_rest) {
        while (d->cursor < d->rest.rank) MX_TRY(decode_one(d, book->copy_one));
        return MX_OK;
    }
    if (code == book->copy_one || code == book->merge_two || code == book->drop_one) {
        MX_TRY(consume(d, code, &dim));
        if (code == book->merge_two) MX_TRY(consume(d, code, &second));
        if (code != book->drop_one) return emit(d, mx_shape_size(&MX_SHAPE(dim, second)), true);
        if (dim == 1 || dim == MX_UNKNOWN) return MX_OK;
        return mx_fail(MX_ERR_SHAPE, "expected an axis of length 1 for %" PRId64 " to drop, got %" PRId64, code, dim);
    }
    if (code < INFER)
        return mx_fail(MX_ERR_ARGUMENT, "expected entries of %" PRId64 " or more in 'shape', got %" PRId64,
                       book->split_one, code);
    if (code == INFER && d->inferred >= 0) return mx_fail(MX_ERR_ARGUMENT, "expected at most one -1 in 'shape'");
    if (code == INFER) d->inferred = d->result.rank;
    d->cursor++;
    return emit(d, code, false);
}

static void reverse_items(int64_t *items, int64_t count) {
    for (int64_t i = 0; i < count / 2; i++) {
        const int64_t item = items[i];
        items[i] = items[count - 1 - i];
        items[count - 1 - i] = item;
    }
}

static mx_status decode(const codebook *book, mx_ints codes, bool reverse, const mx_shape *from, mx_shape *to) {
    decoder d = {book, .rest = *from, .inferred = -1};
    if (reverse) {
        reverse_items(codes.at, codes.count);
        reverse_items(d.rest.dims, d.rest.rank);
    }
    for (int i = 0; i < codes.count; i += codes.at[i] == book->split_one ? 3 : 1)
        MX_TRY(codes.at[i] == book->split_one ? split_axis(&d, codes.at + i + 1, codes.count - i - 1)
                                              : decode_one(&d, codes.at[i]));
    MX_TRY(mx_shape_check_size(&d.result));
    if (d.inferred >= 0 && solve_for_size(&d.stated, mx_shape_size(&d.rest)))
        d.result.dims[d.inferred] = d.stated.dims[d.inferred];
    if (reverse) reverse_items(d.result.dims, d.result.rank);
    *to = d.result;
    return MX_OK;
}

static bool reads_input_axes(const codebook *book, const mx_ints *codes) {
    for (int i = 0; i < codes->count; i++)
        if (codes->at[i] == book->copy_one || codes->at[i] < INFER) return true;
    return false;
}

static mx_status infer_by_codes(const mx_shapes *s, const codebook *book, mx_ints codes, bool reverse) {
    if (!mx_shape_has_rank(&s->in[0]) && reads_input_axes(book, &codes)) return MX_OK;
    mx_shape target;
    MX_TRY(decode(book, codes, reverse, &s->in[0], &target));
    return expect_same_size(s, target);
}

static mx_status reshape_shape(const mx_shapes *s) {
    const mx_reshape_attrs *a = s->attrs;
    const bool is_legacy = a->shape.count == 0;
    mx_ints codes = is_legacy ? a->target_shape : a->shape;
    for (int i = 0; is_legacy && i < codes.count; i++)
        codes.at[i] = i == 0 && a->keep_highest ? legacy_codes.copy_one : codes.at[i] == 0 ? INFER : codes.at[i];
    return infer_by_codes(s, &legacy_codes, codes, a->reverse && !is_legacy);
}

MX_OP(reshape) = {
    .name = "Reshape",
    .aliases = {"reshape"},
    .doc = "The same elements in another shape.",
    MX_SCHEMA(mx_reshape_attrs, reshape_schema),
    .inputs = {"data"},
    .infer_shape = reshape_shape,
    MX_RESHAPES,
};

static const mx_attr numpy_schema[] = {
    {.name = "newshape", .kind = MX_ATTR_INTS, .doc = "The new shape; one dimension may be -1."},
    {MX_IGNORED(order)},
    {0},
};

static mx_status numpy_shape(const mx_shapes *s) {
    mx_shape target;
    MX_TRY(mx_shape_from_ints(s->attrs, &target));
    return expect_same_size(s, target);
}

MX_OP(np_reshape) = {
    .name = "_np_reshape",
    .doc = "The same elements in another shape, in which 0 is an empty axis.",
    MX_SCHEMA(mx_ints, numpy_schema),
    .inputs = {"a"},
    .infer_shape = numpy_shape,
    MX_RESHAPES,
};

static const mx_attr coded_schema[] = {
    {.name = "newshape",
     .offset = offsetof(mx_reshape_attrs, shape),
     .kind = MX_ATTR_INTS,
     .doc = "The new shape, read beside the input's axes: -1 takes what is left, -2 copies an axis, -3 drops one of "
            "length 1, -4 copies all the rest, -5 merges two, and -6 splits one into the next two entries."},
    {MX_FIELD(mx_reshape_attrs, reverse, BOOL), .preset = "False", .doc = "Reads both shapes from the right."},
    {MX_IGNORED(order)},
    {0},
};

static mx_status coded_shape(const mx_shapes *s) {
    const mx_reshape_attrs *a = s->attrs;
    return infer_by_codes(s, &numpy_codes, a->shape, a->reverse);
}

MX_OP(npx_reshape) = {
    .name = "_npx_reshape",
    .aliases = {"_npi_reshape"},
    .doc = "Reshape with the codes of NumPy mode, in which 0 is an empty axis.",
    MX_SCHEMA(mx_reshape_attrs, coded_schema),
    .inputs = {"a"},
    .infer_shape = coded_shape,
    MX_RESHAPES,
};

static mx_status flatten_shape(const mx_shapes *s) {
    mx_shape *from = &s->in[0];
    if (from->rank < 1) return mx_expect_output(s, 0, from->rank == 0 ? MX_SHAPE(1, 1) : mx_shape_of_rank(2));
    MX_TRY(mx_expect_output(s, 0, MX_SHAPE(from->dims[0], mx_shape_span(from, 1, from->rank))));
    from->dims[0] = s->out[0].dims[0];
    return expect_same_size(s, s->out[0]);
}

MX_OP(flatten) = {
    .name = "Flatten",
    .aliases = {"flatten", "_npx_batch_flatten"},
    .doc = "Keeps the first axis, and merges the others into one.",
    .inputs = {"data"},
    .infer_shape = flatten_shape,
    MX_RESHAPES,
};

typedef struct like_attrs {
    int64_t lhs_begin, lhs_end, rhs_begin, rhs_end;
} like_attrs;

static const mx_attr like_schema[] = {
    {MX_FIELD(like_attrs, lhs_begin, INT), .preset = "None", .doc = "The first axis of lhs to replace."},
    {MX_FIELD(like_attrs, lhs_end, INT), .preset = "None", .doc = "The axis of lhs after the last to replace."},
    {MX_FIELD(like_attrs, rhs_begin, INT), .preset = "None", .doc = "The first axis of rhs to use."},
    {MX_FIELD(like_attrs, rhs_end, INT), .preset = "None", .doc = "The axis of rhs after the last to use."},
    {0},
};

static mx_status resolve_axes(const char *side, int rank, int64_t *begin, int64_t *end) {
    *begin = *begin == MX_NONE ? 0 : *begin < 0 ? *begin + rank : *begin;
    *end = *end == MX_NONE ? rank : *end < 0 ? *end + rank : *end;
    if (*begin >= 0 && *begin <= *end && *end <= rank) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected a range of the %d axes of %s, got %" PRId64 " to %" PRId64, rank, side,
                   *begin, *end);
}

static mx_status like_shape(const mx_shapes *s) {
    like_attrs a = *(const like_attrs *)s->attrs;
    const mx_shape *lhs = &s->in[0], *rhs = &s->in[1];
    const bool replaces_all = a.lhs_begin == MX_NONE && a.lhs_end == MX_NONE;
    if (!mx_shape_has_rank(rhs) || (!mx_shape_has_rank(lhs) && !replaces_all)) return MX_OK;
    if (!replaces_all) MX_TRY(resolve_axes("lhs", lhs->rank, &a.lhs_begin, &a.lhs_end));
    MX_TRY(resolve_axes("rhs", rhs->rank, &a.rhs_begin, &a.rhs_end));
    mx_shape target = {0};
    if (!replaces_all) MX_TRY(mx_shape_append(&target, lhs, 0, (int)a.lhs_begin));
    MX_TRY(mx_shape_append(&target, rhs, (int)a.rhs_begin, (int)a.rhs_end));
    if (!replaces_all) MX_TRY(mx_shape_append(&target, lhs, (int)a.lhs_end, lhs->rank));
    return expect_same_size(s, target);
}

MX_OP(reshape_like) = {
    .name = "reshape_like",
    .doc = "The elements of lhs in the shape of rhs.",
    MX_SCHEMA(like_attrs, like_schema),
    .inputs = {"lhs", "rhs"},
    .shape_inputs = MX_AT(1),
    .infer_shape = like_shape,
    MX_RESHAPES,
};
