/* Making and checking sparse arrays. */
#include "ndarray/core/sparse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/number.h"
#include "ndarray/core/scalar.h"

static const struct stype {
    mx_layout layout;
    const char *name;
} stypes[] = {{MX_PLAIN, "default"}, {MX_ROW_SPARSE, "row_sparse"}, {MX_CSR, "csr"}};

int mx_stype_code(mx_layout layout) { return layout == MX_CSR ? 2 : layout == MX_ROW_SPARSE; }
const char *mx_stype_name(mx_layout layout) { return stypes[mx_stype_code(layout)].name; }

mx_status mx_stype_of_code(int64_t code, mx_layout *stype) {
    if (code < 0 || code >= MX_COUNT(stypes)) return mx_fail(MX_ERR_FORMAT, "there is no storage type %" PRId64, code);
    *stype = stypes[code].layout;
    return MX_OK;
}

mx_status mx_stype_parse(const char *name, mx_layout *stype) {
    for (int code = 0; code < MX_COUNT(stypes); code++)
        if (strcmp(name, stypes[code].name) == 0) return mx_stype_of_code(code, stype);
    return mx_fail(MX_ERR_ARGUMENT, "expected the storage type \"default\", \"row_sparse\" or \"csr\", got '%.80s'",
                   name);
}

mx_status mx_stype_check(mx_layout stype, const mx_shape *shape, mx_context ctx) {
    if (!mx_is_sparse(stype)) return MX_OK;
    if (ctx.type == MX_GPU)
        return mx_fail(MX_ERR_UNSUPPORTED, "%s arrays live on the CPU, so there can be none on %s",
                       mx_stype_name(stype), MX_CONTEXT_TEXT(ctx));
    if (!mx_shape_has_rank(shape) || (stype == MX_CSR ? shape->rank == 2 : shape->rank > 0)) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected %s for %s storage, got shape %s",
                   stype == MX_CSR ? "2 dimensions" : "at least 1 dimension", mx_stype_name(stype),
                   MX_SHAPE_TEXT(shape));
}

static int64_t num_lines(const mx_tensor *sparse) { return sparse->layout == MX_CSR ? sparse->shape.dims[0] : 1; }

mx_lines mx_lines_of(const mx_tensor *sparse) {
    const mx_sparse *parts = mx_parts_of(sparse);
    const int axis = sparse->layout == MX_CSR;
    const int64_t width = mx_shape_span(&sparse->shape, axis + 1, sparse->shape.rank);
    return (mx_lines){.count = num_lines(sparse),
                      .length = sparse->shape.dims[axis],
                      .width = width,
                      .item_bytes = width * (int64_t)mx_dtype_size(sparse->dtype),
                      .num_stored = parts->indices->shape.dims[0],
                      .starts = mx_part_data(parts->starts),
                      .indices = mx_part_data(parts->indices),
                      .values = mx_part_data(parts->values)};
}

int64_t mx_lines_find(const mx_lines *lines, int64_t line, int64_t index, int64_t guess) {
    int64_t low = lines->starts[line];
    const int64_t end = lines->starts[line + 1];
    if (end - low == lines->length) return low + index;
    if (guess >= low && guess < end && lines->indices[guess] == index) return guess;
    for (int64_t high = end; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (lines->indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && lines->indices[low] == index ? low : -1;
}

mx_shape mx_sparse_values_shape(const mx_tensor *sparse, int64_t count) {
    mx_shape shape = sparse->shape;
    shape.dims[0] = count;
    if (sparse->layout == MX_CSR) shape.rank = 1;
    return shape;
}

mx_status mx_sparse_allocate(const mx_tensor *like, int64_t count, mx_sparse *parts) {
    const mx_shape shape = mx_sparse_values_shape(like, count);
    if (!parts->values) MX_TRY(mx_array_new(&shape, like->dtype, MX_HOST, &parts->values));
    if (!parts->indices) MX_TRY(mx_array_new(&MX_SHAPE(count), MX_INT64, MX_HOST, &parts->indices));
    if (parts->starts) return MX_OK;
    MX_TRY(mx_array_zeros(&MX_SHAPE(num_lines(like) + 1), MX_INT64, MX_HOST, &parts->starts));
    ((int64_t *)mx_part_data(parts->starts))[num_lines(like)] = count;
    return MX_OK;
}

void mx_sparse_release(mx_sparse *parts) {
    mx_ndarray_release(parts->values);
    mx_ndarray_release(parts->indices);
    mx_ndarray_release(parts->starts);
    *parts = (mx_sparse){0};
}

mx_status mx_sparse_install(const mx_tensor *sparse, mx_sparse *parts, mx_status status) {
    if (status == MX_OK) {
        const mx_sparse old = *mx_parts_of(sparse);
        *mx_parts_of(sparse) = *parts;
        *parts = old;
    }
    mx_sparse_release(parts);
    return status;
}

mx_sparse mx_sparse_pattern(const mx_tensor *sparse) {
    const mx_sparse *parts = mx_parts_of(sparse);
    return (mx_sparse){NULL, mx_ndarray_retain(parts->indices), mx_ndarray_retain(parts->starts)};
}

mx_status mx_sparse_clear(const mx_tensor *to) {
    if (!mx_is_sparse(to->layout)) return mx_device_fill(to, MX_HOST, 0);
    mx_sparse parts = {0};
    return mx_sparse_install(to, &parts, mx_sparse_allocate(to, 0, &parts));
}

static void free_parts(void *parts) {
    mx_sparse_release(parts);
    mx_free(parts);
}

/* The storage counts the bytes that the array would have if it were dense, as it is always seen whole. */
static mx_status make_sparse(mx_ndarray *array, mx_layout stype) {
    mx_sparse *parts = mx_alloc_zeroed(1, sizeof *parts);
    if (!parts || mx_storage_borrow(parts, mx_array_bytes(array), free_parts, parts, &array->storage) != MX_OK) {
        mx_free(parts);
        return MX_ERR_MEMORY;
    }
    array->storage->layout = stype;
    const mx_tensor tensor = mx_array_tensor(array);
    return mx_sparse_clear(&tensor);
}

static mx_status hand_over(mx_status status, mx_ndarray *array, mx_ndarray **out) {
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}

mx_status mx_array_new_as(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_layout layout, mx_ndarray **out) {
    if (!mx_is_sparse(layout)) {
        MX_TRY(mx_array_new(shape, dtype, ctx, out));
        (*out)->storage->layout = layout;
        return MX_OK;
    }
    MX_TRY(mx_stype_check(layout, shape, ctx));
    mx_ndarray *array;
    MX_TRY(mx_array_over(NULL, 0, shape, dtype, ctx, &array));
    return hand_over(make_sparse(array, layout), array, out);
}

static mx_status check_starts(const mx_lines *lines) {
    if (lines->starts[0] != 0 || lines->starts[lines->count] != lines->num_stored)
        return mx_fail(MX_ERR_ARGUMENT,
                       "expected indptr to run from 0 to the number of values, %" PRId64 ", got %" PRId64
                       " to %" PRId64,
                       lines->num_stored, lines->starts[0], lines->starts[lines->count]);
    for (int64_t line = 0; line < lines->count; line++)
        if (lines->starts[line + 1] < lines->starts[line])
            return mx_fail(MX_ERR_ARGUMENT, "expected indptr never to fall, got %" PRId64 " after %" PRId64,
                           lines->starts[line + 1], lines->starts[line]);
    return MX_OK;
}

static mx_status check_line(const mx_lines *lines, int64_t line, const char *what) {
    for (int64_t at = lines->starts[line], last = -1; at < lines->starts[line + 1]; last = lines->indices[at++]) {
        const int64_t index = lines->indices[at];
        if (index < 0 || index >= lines->length)
            return mx_fail(MX_ERR_ARGUMENT, "%s index %" PRId64 " is out of range: expected 0 to %" PRId64, what, index,
                           lines->length - 1);
        if (index <= last)
            return mx_fail(MX_ERR_ARGUMENT,
                           "expected %s indices in ascending order with no repeats, got %" PRId64 " after %" PRId64,
                           what, index, last);
    }
    return MX_OK;
}

typedef struct element {
    int64_t column;
    uint64_t bits;
} element;

static int compare_columns(const void *a, const void *b) {
    const int64_t first = ((const element *)a)->column, second = ((const element *)b)->column;
    return (first > second) - (first < second);
}

static mx_status sort_row(const mx_sparse *parts, int64_t begin, int64_t count) {
    const size_t size = mx_dtype_size(parts->values->dtype);
    int64_t *columns = (int64_t *)mx_part_data(parts->indices) + begin, ordered = 1;
    char *values = (char *)mx_part_data(parts->values) + begin * size;
    while (ordered < count && columns[ordered - 1] < columns[ordered]) ordered++;
    if (ordered >= count) return MX_OK;
    element *row = mx_alloc_zeroed((size_t)count, sizeof *row);
    if (!row) return MX_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        row[i].column = columns[i];
        memcpy(&row[i].bits, values + i * size, size);
    }
    qsort(row, (size_t)count, sizeof *row, compare_columns);
    for (int64_t i = 0; i < count; i++) {
        columns[i] = row[i].column;
        memcpy(values + i * size, &row[i].bits, size);
    }
    mx_free(row);
    return MX_OK;
}

/* Also puts the columns of each row in order. */
static mx_status check_positions(const mx_tensor *sparse) {
    const mx_lines lines = mx_lines_of(sparse);
    MX_TRY(check_starts(&lines));
    if (sparse->layout == MX_ROW_SPARSE) return check_line(&lines, 0, "row");
    for (int64_t line = 0; line < lines.count; line++) {
        MX_TRY(sort_row(sparse->data, lines.starts[line], lines.starts[line + 1] - lines.starts[line]));
        if (check_line(&lines, line, "column") == MX_OK) continue;
        mx_error_append(" (in row %" PRId64 ", counting from 0)", line);
        return MX_ERR_ARGUMENT;
    }
    return MX_OK;
}

mx_status mx_read_positions(const mx_ndarray *given, const char *name, int64_t *positions) {
    const int64_t count = mx_ndarray_size(given);
    if (!mx_dtype_is_float(given->dtype)) return mx_ndarray_read(given, positions, MX_INT64, count);
    MX_TRY(mx_ndarray_read(given, positions, MX_FLOAT64, count));
    for (int64_t i = 0; i < count; i++) {
        double real;
        memcpy(&real, &positions[i], sizeof real);
        positions[i] = mx_to_int64(real);
        if ((double)positions[i] != real)
            return mx_fail(MX_ERR_ARGUMENT, "expected whole numbers in %s, got %s", name, MX_NUMBER_TEXT(real));
    }
    return MX_OK;
}

/* An empty list says nothing of the shape of its items. */
static mx_status check_part(const mx_ndarray *given, mx_shape shape, const char *name) {
    if (mx_shape_equal(&given->shape, &shape) || (mx_ndarray_size(given) == 0 && shape.dims[0] == 0)) return MX_OK;
    return mx_fail(MX_ERR_SHAPE, "expected %s of shape %s, got %s", name, MX_SHAPE_TEXT(&shape),
                   MX_SHAPE_TEXT(&given->shape));
}

static mx_status check_shapes(const mx_tensor *like, const mx_sparse *given) {
    const int64_t count = mx_ndarray_size(given->indices);
    MX_TRY(check_part(given->indices, MX_SHAPE(count), "indices"));
    MX_TRY(check_part(given->values, mx_sparse_values_shape(like, count), "data"));
    return given->starts ? check_part(given->starts, MX_SHAPE(num_lines(like) + 1), "indptr") : MX_OK;
}

static mx_status copy_parts(const mx_tensor *sparse, const mx_sparse *given, mx_sparse *parts) {
    MX_TRY(mx_sparse_allocate(sparse, mx_ndarray_size(given->indices), parts));
    MX_TRY(mx_ndarray_read(given->values, mx_part_data(parts->values), sparse->dtype, mx_ndarray_size(parts->values)));
    MX_TRY(mx_read_positions(given->indices, "indices", mx_part_data(parts->indices)));
    return given->starts ? mx_read_positions(given->starts, "indptr", mx_part_data(parts->starts)) : MX_OK;
}

mx_status mx_sparse_from_parts(mx_layout stype, const mx_shape *shape, const mx_sparse *given, mx_context ctx,
                               mx_ndarray **out) {
    mx_ndarray *array;
    MX_TRY(mx_stype_check(stype, shape, ctx));
    MX_TRY(check_shapes(&(mx_tensor){.shape = *shape, .layout = stype}, given));
    MX_TRY(mx_array_new_as(shape, given->values->dtype, ctx, stype, &array));
    const mx_tensor tensor = mx_array_tensor(array);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_install(&tensor, &parts, copy_parts(&tensor, given, &parts));
    return hand_over(status == MX_OK ? check_positions(&tensor) : status, array, out);
}
