#include "ops/elementwise/promotion.h"

bool mx_dtype_holds(mx_dtype dtype, int64_t integer) {
    int64_t element, back;
    mx_convert(&element, dtype, &integer, MX_INT64, 1);
    mx_convert(&back, MX_INT64, &element, dtype, 1);
    return back == integer;
}

/* Whether converting would round some of an integer dtype's values. Where that matters, work is done in float64. */
static bool rounds_integers(mx_dtype from, mx_dtype to) {
    return mx_dtype_is_float(to) && !mx_dtype_is_float(from) &&
           mx_dtypes[from].largest_exact > mx_dtypes[to].largest_exact;
}

mx_promoted mx_promote_pair(const mx_op *op, mx_dtype a, mx_dtype b) {
    if (a == MX_DTYPE_UNKNOWN || b == MX_DTYPE_UNKNOWN) return (mx_promoted){MX_DTYPE_UNKNOWN, MX_DTYPE_UNKNOWN};
    mx_dtype dtype = mx_dtype_promote(a, b);
    if (op->promotion == MX_PROMOTE_COMPARISON)
        return (mx_promoted){rounds_integers(a, dtype) || rounds_integers(b, dtype) ? MX_FLOAT64 : dtype, dtype};
    if (op->promotion == MX_PROMOTE_DIVISION && !mx_dtype_is_float(dtype)) dtype = MX_FLOAT32;
    if (dtype == MX_BOOL) dtype = MX_INT32;
    return (mx_promoted){dtype, dtype};
}

/* Integer arrays stay integers for as long as the result is one. */
static mx_dtype result_for_integers(mx_promotion how, mx_dtype dtype, const mx_literal *number) {
    const int64_t integer = number->value.integer;
    if (how == MX_PROMOTE_COMPARISON) {
        const bool is_whole = number->is_integer || (mx_number_is_whole(number->value) && number->value.real < 0x1p63);
        if (!is_whole) return mx_dtype_size(dtype) < 4 ? MX_FLOAT32 : MX_FLOAT64;
        return mx_dtype_holds(dtype, integer) ? dtype : MX_INT64;
    }
    const bool may_be_fraction = how == MX_PROMOTE_POWER && (integer < 0 || number->is_left);
    if (how == MX_PROMOTE_DIVISION || !number->is_integer || may_be_fraction) return MX_FLOAT32;
    if (!mx_dtype_holds(MX_INT32, integer)) return MX_INT64;
    return mx_dtype_holds(dtype, integer) && dtype != MX_BOOL ? dtype : mx_dtype_promote(dtype, MX_INT32);
}

mx_promoted mx_promote_with_number(const mx_op *op, mx_dtype dtype, const mx_literal *number) {
    if (dtype == MX_DTYPE_UNKNOWN) return (mx_promoted){dtype, dtype};
    const mx_dtype result = mx_dtype_is_float(dtype) ? dtype : result_for_integers(op->promotion, dtype, number);
    const bool rounds_array = op->promotion == MX_PROMOTE_CANCELLING && rounds_integers(dtype, result);
    const bool rounds_number = op->promotion == MX_PROMOTE_COMPARISON && mx_dtype_is_float(result) &&
                               number->is_integer && !mx_dtype_holds(result, number->value.integer);
    return (mx_promoted){rounds_array || rounds_number ? MX_FLOAT64 : result, result};
}
