/* What the files of libmxnet_predict share. It uses nothing but the public interface of libmx. */
#pragma once

#include <mx.h>
#include <mxnet/c_predict_api.h>

enum { MOST_DIMS = 8 };

static inline int result_of(mx_status status) { return status == MX_OK ? 0 : -1; }
static inline mx_status out_of_memory(void) { return mx_set_last_error(MX_ERR_MEMORY, "out of memory"); }

/* Sets the message, and gives MX_ERR_ARGUMENT. */
mx_status refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

mx_status load_params(const void *bytes, int size, mx_array_list **out);
mx_status narrow_shape(const mx_ndarray *array, uint32_t dims[MOST_DIMS]);

/* Copies as many elements as both arrays have, in row-major order. Any others of `to` become zeros. */
mx_status copy_elements(mx_ndarray *to, const mx_ndarray *from);

/* A copy of an array in another dtype or context, or the array itself. The caller owns *out, even on failure. */
mx_status convert(mx_ndarray *array, mx_dtype dtype, mx_context ctx, mx_ndarray **out);
