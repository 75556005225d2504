/* Joining arrays, cutting them, and the differences of neighbours. */
#include "ops/numpy/numpy.h"

typedef enum joining { FLATTENED, AS_GIVEN, AS_VECTORS, AS_ROWS, AS_COLUMNS, AS_PLANES } joining;

/* Gives an array the axes that a kind of joining needs, as atleast_1d and its kin do. */
static mx_value shaped_for(const mx_parts *p, mx_value x, joining kind) {
    const int rank = RANK(x);
    switch (kind) {
    case FLATTENED: return mx_np_vector(p, x);
    case AS_GIVEN: return x;
    case AS_VECTORS: return mx_np_expand(p, x, 1);
    case AS_ROWS: return mx_np_expand(p, x, 2);
    case AS_COLUMNS: return rank < 2 ? PART1(mx_np_expand(p, x, 1), "expand_dims axis=1") : x;
    case AS_PLANES: return rank < 3 ? PART1(mx_np_expand(p, x, 2), "expand_dims axis=2") : x;
    }
    return x;
}

static void join(const mx_parts *p, joining kind, int64_t axis) {
    mx_value *pieces = mx_parts_values(p, p->num_in);
    if (!pieces) return;
    mx_dtype dtype = MX_BOOL;
    for (int i = 0; i < p->num_in; i++) dtype = mx_dtype_promote(dtype, DTYPE(p->in[i]));
    for (int i = 0; i < p->num_in; i++) pieces[i] = shaped_for(p, CAST(p->in[i], dtype), kind);
    p->out[0] = mx_part(p, pieces, p->num_in, "Concat dim=%" PRId64, axis);
}

static void concatenate(const mx_parts *p) {
    const int64_t axis = *(const int64_t *)p->attrs;
    join(p, axis == MX_NONE ? FLATTENED : AS_GIVEN, axis == MX_NONE ? 0 : axis);
}

static void hstack(const mx_parts *p) { join(p, AS_VECTORS, RANK(p->in[0]) > 1); }
static void vstack(const mx_parts *p) { join(p, AS_ROWS, 0); }
static void column_stack(const mx_parts *p) { join(p, AS_COLUMNS, 1); }
static void dstack(const mx_parts *p) { join(p, AS_PLANES, 2); }

static const mx_attr concatenate_schema[] = {
    {.name = "axis", .kind = MX_ATTR_INT, .preset = "0", .optional = true, .doc = "None joins all elements in a row."},
    {MX_IGNORED(num_args)},
    {0},
};

static const mx_attr stack_schema[] = {{MX_IGNORED(num_args)}, {MX_IGNORED(dim)}, {0}};

#define JOINS(rule) .num_inputs = mx_any_count, MX_COMPOSITE(rule), .infer_dtype = mx_np_promoted_dtype

NUMPY(concatenate, "_npi_concatenate", "Joins arrays along an axis.", MX_SCHEMA(int64_t, concatenate_schema),
      JOINS(concatenate));
NUMPY(hstack, "_npi_hstack", "Joins arrays side by side.", .schema = stack_schema, JOINS(hstack));
NUMPY(vstack, "_npi_vstack", "Joins arrays as rows.", .schema = stack_schema, JOINS(vstack));
NUMPY(column_stack, "_npi_column_stack", "Joins arrays as columns.", .schema = stack_schema, JOINS(column_stack));
NUMPY(dstack, "_npi_dstack", "Joins arrays along a third axis.", .schema = stack_schema, JOINS(dstack));

enum { MOST_ARRAYS = 1 << 16 };

static const mx_attr count_schema[] = {
    {.name = "num_args", .kind = MX_ATTR_INT, .bound = MX_POSITIVE, .doc = "The number of arrays."},
    {0},
};

static int count_arrays(const void *attrs) { return (int)mx_max(1, mx_min(*(const int64_t *)attrs, MOST_ARRAYS)); }

static mx_status dtype_of_each(const mx_types *t) {
    for (int i = 0; i < t->num_in && i < t->num_out; i++)
        if (t->in[i] != MX_DTYPE_UNKNOWN) MX_TRY(mx_expect_output_dtype(t, i, t->in[i]));
    return MX_OK;
}

static void shape_each(const mx_parts *p, joining kind) {
    if (p->num_in != p->num_out) REFUSE("expected %d arrays, as 'num_args' says, got %d", p->num_out, p->num_in);
    for (int i = 0; i < p->num_out && i < p->num_in; i++) p->out[i] = shaped_for(p, p->in[i], kind);
}

static void atleast_1d(const mx_parts *p) { shape_each(p, AS_VECTORS); }
static void atleast_2d(const mx_parts *p) { shape_each(p, AS_ROWS); }
static void atleast_3d(const mx_parts *p) { shape_each(p, AS_PLANES); }

#define AT_LEAST(id, doc)                                                                                    \
    NUMPY(id, "_np_" #id, doc, .aliases = {"_npi_" #id}, MX_SCHEMA(int64_t, count_schema), MX_COMPOSITE(id), \
          .num_inputs = mx_any_count, .num_outputs = count_arrays, .infer_dtype = dtype_of_each)

AT_LEAST(atleast_1d, "Gives each array at least one axis.");
AT_LEAST(atleast_2d, "Gives each array at least two axes.");
AT_LEAST(atleast_3d, "Gives each array at least three axes.");

typedef struct split_attrs {
    mx_ints indices;
    int64_t axis, sections;
} split_attrs;

static const mx_attr split_schema[] = {
    {MX_FIELD(split_attrs, indices, INTS), .doc = "Where each part starts, from 0 on."},
    {MX_FIELD(split_attrs, axis, INT), .preset = "1", .doc = "Not read here, but MXNet reads it."},
    {MX_IGNORED(squeeze_axis)},
    {MX_FIELD(split_attrs, sections, INT), .preset = "0", .bound = MX_NON_NEGATIVE, .doc = "Or the number of parts."},
    {0},
};

static int count_parts(const void *attrs) {
    const split_attrs *a = attrs;
    return count_arrays(a->sections ? &a->sections : &a->indices.count);
}

static void split(const mx_parts *p, int axis) {
    const split_attrs *a = p->attrs;
    const mx_value first =
        PART1(p->in[0], "_split_v2 indices=%s sections=%" PRId64 " axis=%d", TUPLE(a->indices), a->sections, axis);
    for (int i = 0; i < p->num_out; i++) p->out[i] = mx_b_output(first, i);
}

static void hsplit(const mx_parts *p) { split(p, RANK(p->in[0]) > 1); }
static void dsplit(const mx_parts *p) { split(p, 2); }

#define CUTS(rule) \
    .inputs = {"data"}, MX_SCHEMA(split_attrs, split_schema), .num_outputs = count_parts, MX_COMPOSITE(rule)

NUMPY(hsplit, "_npi_hsplit", "Cuts the second axis, or a vector.", CUTS(hsplit));
NUMPY(dsplit, "_npi_dsplit", "Cuts the third axis.", CUTS(dsplit));

typedef struct edit_attrs {
    int64_t start, stop, step, int_ind, axis;
    mx_number val;
} edit_attrs;

#define OPTIONAL(field, its_doc) \
    { MX_FIELD(edit_attrs, field, INT), .preset = "None", .doc = (its_doc) }
#define PLACES                                                                                    \
    OPTIONAL(start, "Of a slice."), OPTIONAL(stop, "Of a slice."), OPTIONAL(step, "Of a slice."), \
        OPTIONAL(int_ind, "One position."), OPTIONAL(axis, "The axis; by default all elements in a row.")

static const mx_attr delete_schema[] = {PLACES, {0}};
static const mx_attr insert_schema[] = {
    {MX_FIELD(edit_attrs, val, NUMBER), .preset = "None", .doc = "The value, if it is not an input."},
    PLACES,
    {0},
};

/* The array to insert into or delete from, which is flattened if no axis is given. */
static mx_value edited(const mx_parts *p, int *axis) {
    const int64_t given = ((const edit_attrs *)p->attrs)->axis;
    *axis = given == MX_NONE ? 0 : mx_np_axis(p, given, RANK(p->in[0]));
    return given == MX_NONE ? mx_np_vector(p, p->in[0]) : p->in[0];
}

/* `most` is the last position that may be named. */
static int64_t position_in(const mx_parts *p, int64_t length, int64_t most) {
    const int64_t index = ((const edit_attrs *)p->attrs)->int_ind;
    if (index >= -length && index <= most) return index < 0 ? index + length : index;
    REFUSE("expected 'int_ind' from %" PRId64 " to %" PRId64, -length, most);
    return 0;
}

/* Marks the deleted positions with 1. A stable argsort of the marks then lists the kept ones first, in order. */
static void delete_slices(const mx_parts *p) {
    const edit_attrs *a = p->attrs;
    int axis;
    const mx_value x = edited(p, &axis);
    const int64_t length = LENGTH(x, axis), at = a->step == MX_NONE ? position_in(p, length, length - 1) : 0;
    const bool is_one = a->step == MX_NONE;
    const mx_ints begin = {1, {is_one ? at : a->start}}, end = {1, {is_one ? at + 1 : a->stop}};
    const mx_ints step = {1, {a->step}};
    const mx_value zeros = PART0("_zeros shape=%" PRId64 " dtype=int32", length);
    const mx_value gone = PART1(zeros, "slice begin=%s end=%s step=%s", TUPLE(begin), TUPLE(end), TUPLE(step));
    const mx_value marks =
        PART1(zeros, "_slice_assign_scalar scalar=1 begin=%s end=%s step=%s", TUPLE(begin), TUPLE(end), TUPLE(step));
    const mx_value kept = mx_np_slice(p, PART1(marks, "argsort dtype=int64"), 0, 0, length - LENGTH(gone, 0));
    p->out[0] = PART2(x, kept, "take axis=%d", axis);
}

NUMPY(delete, "_npi_delete", "Leaves out one position along an axis, or a slice of them.", .inputs = {"arr"},
      MX_SCHEMA(edit_attrs, delete_schema), MX_COMPOSITE(delete_slices));

static int insert_inputs(const void *attrs) { return 1 + !!isnan(((const edit_attrs *)attrs)->val.real); }

/* As in NumPy, the first axis of the values runs along `axis`, and the rest broadcast. */
static void insert_slices(const mx_parts *p) {
    int axis;
    const mx_value x = edited(p, &axis);
    const int64_t at = position_in(p, LENGTH(x, axis), LENGTH(x, axis));
    mx_value values =
        p->num_in == 2 ? CAST(p->in[1], DTYPE(x)) : mx_np_constant(p, ((const edit_attrs *)p->attrs)->val, DTYPE(x));
    values = mx_np_move_axis(p, mx_np_expand(p, values, RANK(x)), 0, axis);
    mx_shape shape = mx_part_shape(p, x);
    shape.dims[axis] = LENGTH(values, axis);
    values = PART1(values, "broadcast_to shape=%s", DIMS(shape));
    p->out[0] =
        PART3(mx_np_slice(p, x, axis, 0, at), values, mx_np_slice(p, x, axis, at, MX_NONE), "Concat dim=%d", axis);
}

NUMPY(insert, "_npi_insert_scalar", "Puts values in before one position along an axis.", .inputs = {"arr", "values"},
      MX_SCHEMA(edit_attrs, insert_schema), .num_inputs = insert_inputs, MX_COMPOSITE(insert_slices),
      .infer_dtype = mx_np_dtype_of_first);

typedef struct difference_attrs {
    int64_t n, axis;
    bool to_begin_arr_given, to_end_arr_given;
    mx_number to_begin_scalar, to_end_scalar;
} difference_attrs;

static const mx_attr diff_schema[] = {
    {MX_FIELD(difference_attrs, n, INT), .preset = "1", .bound = MX_NON_NEGATIVE, .doc = "How many times."},
    {MX_FIELD(difference_attrs, axis, INT), .preset = "-1", .doc = "The axis."},
    {0},
};

static mx_value differences(const mx_parts *p, mx_value x, int axis) {
    return PART2(mx_np_slice(p, x, axis, 1, MX_NONE), mx_np_slice(p, x, axis, 0, -1), "elemwise_sub");
}

static void diff(const mx_parts *p) {
    const difference_attrs *a = p->attrs;
    mx_value x = p->in[0];
    const int axis = mx_np_axis(p, a->axis, RANK(x));
    for (int64_t i = 0; i < a->n && mx_parts_check(p, MX_OK) && LENGTH(x, axis); i++) x = differences(p, x, axis);
    p->out[0] = x;
}

NUMPY(diff, "_npi_diff", "The differences of neighbours along an axis.", .inputs = {"a"},
      MX_SCHEMA(difference_attrs, diff_schema), MX_COMPOSITE(diff));

static const mx_attr ediff_schema[] = {
    {MX_FIELD(difference_attrs, to_begin_arr_given, BOOL), .preset = "False", .doc = "An input goes in front."},
    {MX_FIELD(difference_attrs, to_end_arr_given, BOOL), .preset = "False", .doc = "The last input goes at the end."},
    {MX_FIELD(difference_attrs, to_begin_scalar, NUMBER), .preset = "None", .doc = "A number to go in front."},
    {MX_FIELD(difference_attrs, to_end_scalar, NUMBER), .preset = "None", .doc = "A number to go at the end."},
    {0},
};

static int ediff_inputs(const void *attrs) {
    const difference_attrs *a = attrs;
    return 1 + a->to_begin_arr_given + a->to_end_arr_given;
}

static void ediff(const mx_parts *p) {
    const difference_attrs *a = p->attrs;
    const mx_dtype dtype = DTYPE(p->in[0]);
    mx_value pieces[3];
    int count = 0;
    if (a->to_begin_arr_given || !isnan(a->to_begin_scalar.real))
        pieces[count++] = a->to_begin_arr_given ? p->in[1] : mx_np_constant(p, a->to_begin_scalar, dtype);
    pieces[count++] = differences(p, mx_np_vector(p, p->in[0]), 0);
    if (a->to_end_arr_given || !isnan(a->to_end_scalar.real))
        pieces[count++] = a->to_end_arr_given ? p->in[p->num_in - 1] : mx_np_constant(p, a->to_end_scalar, dtype);
    for (int i = 0; i < count; i++) pieces[i] = mx_np_vector(p, pieces[i]);
    p->out[0] = mx_part(p, pieces, count, "Concat dim=0");
}

NUMPY(ediff1d, "_npi_ediff1d", "The differences of all elements in a row.", .inputs = {"input1", "input2", "input3"},
      MX_SCHEMA(difference_attrs, ediff_schema), .num_inputs = ediff_inputs, MX_COMPOSITE(ediff));
