#include "ops/loss/head.h"

#include "ops/elementwise/elementwise.h"

#include "ndarray/base/number.h"

mx_status mx_infer_labelled_dtype(const mx_types *t) {
    MX_TRY(mx_infer_same_float(t));
    if (t->in[1] == MX_DTYPE_UNKNOWN) t->in[1] = t->in[0];
    return MX_OK;
}

mx_status mx_read_labels_but(const mx_tensor *label, int64_t classes, int64_t ignored, int64_t *labels) {
    enum { BATCH = 256 };
    const int64_t count = mx_tensor_size(label);
    for (int64_t at = 0; at < count; at += BATCH) {
        double values[BATCH];
        const int64_t length = mx_min(BATCH, count - at);
        mx_convert(values, MX_FLOAT64, (const char *)label->data + at * mx_dtype_size(label->dtype), label->dtype,
                   length);
        for (int64_t i = 0; i < length; i++) {
            labels[at + i] = -1;
            if (ignored != MX_NONE && values[i] == (double)ignored) continue;
            const bool is_in_range = values[i] >= 0 && values[i] < (double)classes;
            if (!is_in_range || (double)(int64_t)values[i] != values[i])
                return mx_fail(MX_ERR_ARGUMENT, "expected labels that are whole numbers from 0 to %" PRId64 ", got %s",
                               classes - 1, MX_NUMBER_TEXT(values[i]));
            labels[at + i] = (int64_t)values[i];
        }
    }
    return MX_OK;
}

void mx_predict_copy(mx_builder *b, const mx_decomposition *d, mx_value *out) {
    out[0] = MX_APPLY(b, copy, NULL, d->in[0]);
}
