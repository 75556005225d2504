/* A borrowed window on array bytes: all that a kernel sees. */
#pragma once

#include "ndarray/core/dtype.h"
#include "ndarray/core/shape.h"

/* A shape is always (N, C, H, W) to the user. Channels-last stores it in the order N, H, W, C. The data of a sparse
 * tensor is not its elements: see sparse.h. Only the kernels of ops/sparse ever meet one. */
typedef enum mx_layout { MX_PLAIN, MX_CHANNELS_LAST, MX_ROW_SPARSE, MX_CSR } mx_layout;

static inline bool mx_is_sparse(mx_layout layout) { return layout >= MX_ROW_SPARSE; }

/* A storage type is as much of a layout as users see. */
static inline mx_layout mx_stype_of(mx_layout layout) { return mx_is_sparse(layout) ? layout : MX_PLAIN; }

typedef struct mx_tensor {
    void *data;
    mx_shape shape;
    mx_dtype dtype;
    mx_layout layout;
} mx_tensor;

static inline int64_t mx_tensor_size(const mx_tensor *t) { return mx_shape_size(&t->shape); }
static inline size_t mx_tensor_bytes(const mx_tensor *t) { return (size_t)mx_tensor_size(t) * mx_dtype_size(t->dtype); }

/* The address of an element. NULL stays NULL. */
static inline void *mx_offset(const void *data, mx_dtype dtype, int64_t elements) {
    return data ? (char *)data + elements * (int64_t)mx_dtype_size(dtype) : NULL;
}

/* False when both layouts store the same bytes. */
static inline bool mx_layout_matters(const mx_shape *shape) {
    return shape->rank == 4 && shape->dims[1] > 1 && shape->dims[2] * shape->dims[3] > 1;
}

/* The dimensions in the order in which they are stored. */
static inline mx_shape mx_tensor_stored_shape(const mx_tensor *t) {
    const int64_t *d = t->shape.dims;
    return t->layout == MX_CHANNELS_LAST ? MX_SHAPE(d[0], d[2], d[3], d[1]) : t->shape;
}

/* Like mx_shape_split, of the elements as they are stored. */
static inline mx_axis_split mx_tensor_split(const mx_tensor *t, int64_t axis) {
    static const int stored_at[] = {0, 3, 1, 2};
    const mx_shape stored = mx_tensor_stored_shape(t);
    return mx_shape_split(&stored, t->layout == MX_CHANNELS_LAST ? stored_at[axis & 3] : axis);
}

/* The functions below work on dense host memory, on as many threads as repay it. */

/* to = from, and to += from. The sizes are equal; dtypes may differ, and so may the layouts if the shapes are equal.
 * The two are the same bytes or share none. */
void mx_tensor_assign(const mx_tensor *to, const mx_tensor *from);
void mx_tensor_accumulate(const mx_tensor *to, const mx_tensor *from);

void mx_tensor_fill(const mx_tensor *to, double value);

/* Transposes `batches` matrices of rows x columns elements. */
void mx_transpose(void *to, const void *from, int64_t batches, int64_t rows, int64_t columns, mx_dtype dtype);

/* Transposes one matrix that fits the cache, on the calling thread. Strides count elements of `size` bytes. */
void mx_transpose_tile(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                       int64_t columns, size_t size);
