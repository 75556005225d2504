/* Reading and writing at arrays of positions, which MXNet 2.0 added. */
#include "ops/numpy/numpy.h"

static void gather_rows(const mx_parts *p) {
    if (DTYPE(p->in[1]) == MX_BOOL)
        REFUSE("the shape that a mask selects depends on the data, so no graph can hold it");
    p->out[0] = PART2(p->in[0], PART1(p->in[1], "expand_dims axis=0"), "gather_nd");
}

static void gather_points(const mx_parts *p) { p->out[0] = PART2(p->in[0], p->in[1], "gather_nd"); }

#define READS(rule) .inputs = {"data", "indices"}, SINCE_2_0, MX_COMPOSITE(rule), .infer_dtype = mx_np_dtype_of_first

NUMPY(advanced_indexing, "_npi_advanced_indexing", "The rows at some positions.", READS(gather_rows));
NUMPY(advanced_indexing_multiple, "_npi_advanced_indexing_multiple", "The elements or slices at some coordinates.",
      READS(gather_points));

/* The coordinates are a matrix with a row for each axis; a vector is one row. */
static mx_value coordinates(const mx_parts *p) { return mx_np_expand(p, p->in[1], 2); }

static mx_value values_to_write(const mx_parts *p) {
    const mx_value slots = PART2(p->in[0], coordinates(p), "gather_nd");
    return PART2(mx_np_expand(p, CAST(p->in[2], DTYPE(slots)), RANK(slots)), slots, "broadcast_like");
}

static void add_at(const mx_parts *p) {
    p->out[0] = PART3(p->in[0], coordinates(p), values_to_write(p), "_contrib_index_add");
}

static void write_at(const mx_parts *p) {
    p->out[0] = PART3(p->in[0], values_to_write(p), coordinates(p), "_scatter_set_nd shape=%s",
                      DIMS(mx_part_shape(p, p->in[0])));
}

#define WRITES(rule) .inputs = {"a", "ind", "val"}, SINCE_2_0, MX_COMPOSITE(rule), .infer_dtype = mx_np_dtype_of_first

NUMPY(index_add, "_npx_index_add", "A copy with values added at some coordinates.", WRITES(add_at));
NUMPY(index_update, "_npx_index_update", "A copy with values written at some coordinates.", WRITES(write_at));
