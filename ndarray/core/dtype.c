#include "ndarray/core/dtype.h"

#include <string.h>

#include "ndarray/base/error.h"

const mx_dtype_facts mx_dtypes[MX_DTYPE_CODES] = {
    [MX_FLOAT32] = {"float32", 4, 1 << 24},
    [MX_FLOAT64] = {"float64", 8, (int64_t)1 << 53},
    [MX_FLOAT16] = {"float16", 2, 1 << 11},
    [MX_BFLOAT16] = {"bfloat16", 2, 1 << 8},
    [MX_UINT8] = {"uint8", 1, UINT8_MAX},
    [MX_INT8] = {"int8", 1, INT8_MAX},
    [MX_INT32] = {"int32", 4, INT32_MAX},
    [MX_INT64] = {"int64", 8, INT64_MAX},
    [MX_BOOL] = {"bool", 1, 1},
};

mx_status mx_dtype_parse(const char *name, mx_dtype *dtype) {
    for (int code = 0; code < MX_DTYPE_CODES; code++) {
        if (!mx_dtypes[code].name || strcmp(name, mx_dtypes[code].name) != 0) continue;
        *dtype = (mx_dtype)code;
        return MX_OK;
    }
    return mx_fail(MX_ERR_DTYPE,
                   "expected float32, float64, float16, bfloat16, int8, uint8, int32, int64 or bool, got '%s'", name);
}

mx_dtype mx_dtype_promote(mx_dtype a, mx_dtype b) {
    if (a == b || b == MX_BOOL) return a;
    if (a == MX_BOOL) return b;
    if (mx_dtype_is_float(a) != mx_dtype_is_float(b)) return mx_dtype_is_float(a) ? a : b;
    if (mx_dtype_size(a) != mx_dtype_size(b)) return mx_dtype_size(a) > mx_dtype_size(b) ? a : b;
    return mx_dtype_is_float(a) ? MX_FLOAT32
                                : MX_INT32; /* float16 with bfloat16, or int8 with uint8: neither holds the other. */
}
