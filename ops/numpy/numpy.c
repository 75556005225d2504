#include "ops/numpy/numpy.h"

mx_attr_text mx_np_format(const mx_attr *attr, const void *attrs) {
    mx_attr_text value = mx_attr_format(attr, attrs);
    char *kept = value.text;
    for (const char *c = value.text; *c; c++)
        if (*c != ' ') *kept++ = *c;
    *kept = '\0';
    return value;
}

mx_ints mx_np_dims(mx_shape shape) {
    mx_ints dims = {.count = shape.rank};
    memcpy(dims.at, shape.dims, sizeof shape.dims);
    return dims;
}

mx_status mx_np_give_dtype(const mx_types *t, mx_dtype dtype) {
    for (int i = 0; i < t->num_out && dtype != MX_DTYPE_UNKNOWN; i++) MX_TRY(mx_expect_output_dtype(t, i, dtype));
    return MX_OK;
}

mx_status mx_np_dtype_of_first(const mx_types *t) { return mx_np_give_dtype(t, t->in[0]); }
mx_status mx_np_bool_dtype(const mx_types *t) { return mx_np_give_dtype(t, MX_BOOL); }
mx_status mx_np_int64_dtype(const mx_types *t) { return mx_np_give_dtype(t, MX_INT64); }

mx_status mx_np_promoted_dtype(const mx_types *t) {
    mx_dtype dtype = MX_BOOL;
    for (int i = 0; i < t->num_in; i++) {
        if (t->in[i] == MX_DTYPE_UNKNOWN) return MX_OK;
        dtype = mx_dtype_promote(dtype, t->in[i]);
    }
    return mx_np_give_dtype(t, dtype);
}

int mx_np_axis(const mx_parts *p, int64_t axis, int rank) {
    int resolved;
    return mx_parts_check(p, MX_OK) && mx_parts_check(p, mx_axis_resolve(axis, rank, &resolved)) ? resolved : 0;
}

mx_mask mx_np_axes(const mx_parts *p, mx_ints axes, int rank) {
    mx_mask mask = MX_AT(rank) - 1;
    return mx_parts_check(p, MX_OK) && (!axes.count || mx_parts_check(p, mx_axes_mask(&axes, rank, &mask))) ? mask : 0;
}

mx_value mx_np_constant(const mx_parts *p, mx_number number, mx_dtype dtype) {
    return PART1(PART0("_full shape=1 value=%s dtype=%s", NUMBER(number), mx_dtype_name(dtype)), "_np_squeeze");
}

mx_value mx_np_vector(const mx_parts *p, mx_value x) { return RANK(x) == 1 ? x : PART1(x, "_np_reshape newshape=-1"); }

mx_value mx_np_expand(const mx_parts *p, mx_value x, int rank) {
    for (int added = RANK(x); added < rank; added++) x = PART1(x, "expand_dims axis=0");
    return x;
}

mx_value mx_np_slice(const mx_parts *p, mx_value x, int axis, int64_t begin, int64_t end) {
    mx_ints begins = {.count = axis + 1}, ends = {.count = axis + 1};
    for (int i = 0; i <= axis; i++) {
        begins.at[i] = i < axis ? MX_NONE : begin;
        ends.at[i] = i < axis ? MX_NONE : end;
    }
    return PART1(x, "slice begin=%s end=%s", TUPLE(begins), TUPLE(ends));
}

mx_value mx_np_move_axis(const mx_parts *p, mx_value x, int from, int to) {
    mx_ints order = {.count = RANK(x)};
    for (int i = 0, next = 0; i < order.count; i++) {
        next += i != to && next == from;
        order.at[i] = i == to ? from : next++;
    }
    return from == to ? x : PART1(x, "transpose axes=%s", TUPLE(order));
}

mx_value mx_np_reduce(const mx_parts *p, const char *reduction, mx_value x, mx_mask axes, bool keeps) {
    mx_ints list = {0};
    for (int axis = 0; axis < RANK(x); axis++)
        if (mx_mask_has(axes, axis)) list.at[list.count++] = axis;
    if (!list.count) return x;
    x = PART1(x, "%s axis=%s keepdims=True", reduction, TUPLE(list));
    return keeps ? x : PART1(x, "_np_squeeze axis=%s", TUPLE(list));
}
