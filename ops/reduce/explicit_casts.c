/* Our sums and means of integers are wider than MXNet's. To mean the same there, a call casts its input and its
 * results, and turns `promote` off. */
#include <string.h>

#include "ops/core/registry.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

enum { MOST_OUTPUTS = 2 };

/* NULL if the operator has no such attribute, because MXNet refuses integers. */
static bool *promote_flag(const mx_op *op, mx_attrs *attrs) {
    for (const mx_attr *attr = op->schema; attr->name; attr++)
        if (strcmp(attr->name, "promote") == 0) return (bool *)(attrs->bytes + attr->offset);
    return NULL;
}

/* Unknown if the operator refuses that input. */
static mx_dtype result_dtype(const mx_op *op, const void *attrs, mx_dtype in) {
    mx_dtype out[MOST_OUTPUTS] = {MX_DTYPE_UNKNOWN, MX_DTYPE_UNKNOWN};
    const mx_types types = {op, attrs, 1, mx_op_num_outputs(op, attrs), &in, out};
    return mx_op_infer_dtype(&types) == MX_OK ? out[0] : MX_DTYPE_UNKNOWN;
}

/* What MXNet should compute in: a dtype that holds the input's elements, and that its operator takes. */
static mx_dtype working_dtype(mx_dtype in, mx_dtype result, bool takes_integers) {
    if (result == MX_INT64 && takes_integers) return MX_INT64;
    return result != MX_INT64 && mx_dtype_size(in) == 1 ? MX_FLOAT32 : MX_FLOAT64;
}

void mx_cast_explicitly(mx_builder *b, const mx_decomposition *d, mx_value *out) {
    const mx_dtype in = d->dtypes[0];
    mx_attrs attrs;
    memcpy(&attrs, d->attrs, d->op->attrs_size);
    bool *promotes = promote_flag(d->op, &attrs);
    if (in == MX_DTYPE_UNKNOWN || (promotes ? !*promotes : mx_dtype_is_float(in))) return;
    const mx_dtype result = result_dtype(d->op, d->attrs, in);
    if (result == MX_DTYPE_UNKNOWN) return;

    if (promotes) *promotes = false;
    const bool needs_casts = !promotes || result_dtype(d->op, &attrs, in) != result;
    const mx_dtype working = working_dtype(in, result, promotes != NULL);
    const mx_value x = needs_casts ? MX_APPLY(b, cast, &(mx_cast_attrs){working}, d->in[0]) : d->in[0];
    const mx_value first = mx_b_apply(b, d->op, &attrs, &x, 1);
    for (int i = 0; i < d->num_out; i++) {
        out[i] = mx_b_output(first, i);
        if (needs_casts && working != result) out[i] = MX_APPLY(b, cast, &(mx_cast_attrs){result}, out[i]);
    }
}
