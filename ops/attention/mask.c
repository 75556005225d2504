#include "ops/attention/mask.h"

#include "ops/cpu/rows.h"
#include "ops/elementwise/checked.h"

static int64_t length_of(const mx_mask_reader *reader, int64_t sample) {
    int64_t length = reader->keys;
    if (reader->attrs->masking == MX_BY_LENGTH)
        mx_convert(&length, MX_INT64, mx_element(reader->mask, sample), reader->mask->dtype, 1);
    return length;
}

mx_status mx_mask_check(const mx_mask_reader *reader) {
    const mx_masking masking = reader->attrs->masking;
    if (masking == MX_UNMASKED || (masking == MX_BY_MASK && reader->mask->dtype == MX_BOOL)) return MX_OK;
    const mx_bounds bounds = {0, masking == MX_BY_MASK ? 1 : (double)reader->keys, true};
    double found;
    if (!mx_find_out_of_bounds(reader->mask, bounds, &found)) return MX_OK;
    if (masking == MX_BY_MASK) return mx_fail(MX_ERR_ARGUMENT, MX_EXPECTED_MASK ", got %.9g", found);
    return mx_fail(MX_ERR_ARGUMENT, "expected whole lengths from 0 to %" PRId64 ", got %.9g", reader->keys, found);
}

/* The queries are the last steps within the length, as new tokens are over a cache. If the keys have room for them
 * and the length does not, both are one right-padded sequence, and start together. */
int64_t mx_mask_first_step(const mx_mask_reader *reader, int64_t sample) {
    const int64_t step = length_of(reader, sample) - reader->queries;
    return reader->queries <= reader->keys ? mx_max(step, 0) : step;
}

int64_t mx_mask_horizon(const mx_mask_reader *reader, int64_t sample, int64_t query) {
    const int64_t length = length_of(reader, sample);
    if (!reader->attrs->causal) return length;
    return mx_min(length, mx_max(mx_mask_first_step(reader, sample) + query + 1, 0));
}

void mx_mask_read(const mx_mask_reader *reader, int64_t sample, int64_t query, int64_t key, int64_t count,
                  uint8_t *shown) {
    const mx_shape *shape = &reader->mask->shape;
    const int64_t samples = shape->rank == 3 ? shape->dims[0] : 1, queries = shape->dims[shape->rank - 2];
    const int64_t row = (samples > 1 ? sample * queries : 0) + (queries > 1 ? query : 0);
    mx_convert(shown, MX_BOOL, mx_element(reader->mask, row * reader->keys + key), reader->mask->dtype, count);
}
