#include "ops/sparse/storage.h"

#include "ops/index/gather.h"
#include "ops/sparse/kernel.h"

static mx_status read_axis(mx_spares *spares, const mx_ndarray *given, int64_t length, const char *name,
                           int64_t **positions) {
    const int64_t count = mx_ndarray_size(given);
    MX_TRY(mx_spare_positions(spares, count, positions));
    MX_TRY(mx_read_positions(given, name, *positions));
    const mx_status status = mx_resolve_indices(*positions, *positions, count, length, MX_RAISE);
    if (status != MX_OK) mx_error_prepend("among the %s, ", name);
    return status;
}

static mx_status fill(const mx_tensor *csr, const mx_ndarray *values, const mx_ndarray *rows, const mx_ndarray *columns,
                      mx_spares *spares) {
    const int64_t count = mx_ndarray_size(values), height = csr->shape.dims[0], width = csr->shape.dims[1];
    const size_t size = mx_dtype_size(csr->dtype);
    int64_t *places, *column_of;
    mx_tensor terms;
    mx_groups groups;
    MX_TRY(read_axis(spares, rows, height, "rows", &places));
    MX_TRY(read_axis(spares, columns, width, "columns", &column_of));
    MX_TRY(mx_spare(spares, &values->shape, csr->dtype, MX_PLAIN, &terms));
    MX_TRY(mx_ndarray_read(values, terms.data, terms.dtype, count));
    for (int64_t i = 0; i < count; i++) places[i] = places[i] * width + column_of[i];
    MX_TRY(mx_group_by_key(spares, places, count, height * width, &groups));
    MX_TRY(mx_sparse_reserve(csr, groups.count));

    const mx_tensor sums = mx_values_of(csr);
    int64_t *starts = mx_starts_of(csr), row = 0;
    mx_tensor_fill(&sums, 0);
    for (int64_t at = 0; at < groups.count; at++) {
        while (row <= groups.keys[at] / width) starts[row++] = at;
        mx_indices_of(csr)[at] = groups.keys[at] % width;
        for (int64_t i = groups.starts[at]; i < groups.starts[at + 1]; i++)
            mx_accumulate((char *)sums.data + at * size, sums.dtype, (char *)terms.data + groups.members[i] * size,
                          terms.dtype, 1);
    }
    while (row < height) starts[row++] = groups.count;
    return MX_OK;
}

mx_status mx_csr_from_coordinates(const mx_shape *shape, const mx_ndarray *values, const mx_ndarray *rows,
                                  const mx_ndarray *columns, mx_context ctx, mx_ndarray **out) {
    if (values->shape.rank != 1 || !mx_shape_equal(&rows->shape, &values->shape) ||
        !mx_shape_equal(&columns->shape, &values->shape))
        return mx_fail(MX_ERR_SHAPE, "expected data, rows and columns of one length, got shapes %s, %s and %s",
                       MX_SHAPE_TEXT(&values->shape), MX_SHAPE_TEXT(&rows->shape), MX_SHAPE_TEXT(&columns->shape));
    mx_ndarray *array;
    MX_TRY(mx_array_new_as(shape, values->dtype, ctx, MX_CSR, &array));
    const mx_tensor csr = mx_array_tensor(array);
    mx_spares spares = {0};
    const mx_status status = fill(&csr, values, rows, columns, &spares);
    mx_spares_free(&spares);
    if (status == MX_OK)
        *out = array;
    else
        mx_ndarray_release(array);
    return status;
}
