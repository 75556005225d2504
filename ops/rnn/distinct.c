#include "ops/rnn/distinct.h"

#include <string.h>

enum {
    LEAST_ROWS = 64,
    LEAST_FEATURES = 64, /* With fewer, copying a row of gates costs too much of what computing it does. */
    PROBES_A_ROW = 4     /* On average. Past that the search gives up, so that no input can make it slow. */
};

mx_distinct mx_distinct_carve(mx_carver *carver, const mx_rnn *r, mx_dtype dtype) {
    const int64_t rows = mx_rnn_rows(r);
    if (r->gpu || rows < LEAST_ROWS || rows >= INT32_MAX || r->features < LEAST_FEATURES) return (mx_distinct){0};
    mx_distinct d = {.rows = rows, .most = rows / 4 * 3, .num_slots = 2 * rows};
    d.inputs = mx_rows_carve(carver, d.most, r->features, dtype);
    d.gates = mx_rows_carve(carver, d.most, r->gates, dtype);
    d.kinds = mx_carve(carver, rows, sizeof(int32_t));
    d.firsts = mx_carve(carver, d.num_slots, sizeof(int32_t));
    return d;
}

/* The terms are independent, so that the loop is vectorised. */
static uint32_t hash_of(const char *row, size_t bytes) {
    uint32_t sum = 0, factor = 0x9E3779B1;
    for (size_t at = 0; at < bytes; at += sizeof sum, factor += 0x3C6EF372) {
        uint32_t word;
        memcpy(&word, row + at, sizeof word);
        sum += (word ^ word >> 15) * factor;
    }
    return (sum ^ sum >> 16) * 0x85EBCA6B;
}

void mx_distinct_find(mx_distinct *d, mx_rows input) {
    d->count = 0;
    if (!d->rows) return;
    const size_t bytes = input.ld * mx_dtype_size(input.dtype);
    int64_t count = 0, probes_left = PROBES_A_ROW * d->rows;
    memset(d->firsts, 0, d->num_slots * sizeof(int32_t));
    for (int32_t row = 0; row < d->rows; row++) {
        const char *own = input.data + row * bytes;
        int64_t slot = (int64_t)((uint64_t)hash_of(own, bytes) * (uint64_t)d->num_slots >> 32);
        while (d->firsts[slot] && memcmp(own, input.data + (d->firsts[slot] - 1) * bytes, bytes) != 0) {
            if (--probes_left == 0) return;
            slot = (slot + 1) % d->num_slots;
        }
        if (d->firsts[slot]) {
            d->kinds[row] = d->kinds[d->firsts[slot] - 1];
            continue;
        }
        if (count == d->most) return;
        d->firsts[slot] = row + 1;
        d->kinds[row] = (int32_t)count++;
    }
    for (int64_t row = 0; d->count < count; row++)
        if (d->kinds[row] == d->count) memcpy(d->inputs.data + d->count++ * bytes, input.data + row * bytes, bytes);
}

void mx_distinct_spread(const mx_distinct *d, mx_rows all_gates, int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; row++)
        mx_rows_copy(mx_rows_from(all_gates, row, 0), mx_rows_from(d->gates, d->kinds[row], 0), 1, d->gates.ld);
}

typedef struct summing {
    const mx_distinct *d;
    mx_rows from;
} summing;

static void sum_columns(const void *context, int64_t begin, int64_t end) {
    const summing *s = context;
    const mx_distinct *d = s->d;
    mx_rows_copy(mx_rows_from(d->gates, 0, begin), (mx_rows){0}, d->count, end - begin);
    for (int64_t row = 0; row < d->rows; row++)
        mx_accumulate(mx_rows_from(d->gates, d->kinds[row], begin).data, d->gates.dtype,
                      mx_rows_from(s->from, row, begin).data, d->gates.dtype, end - begin);
}

void mx_distinct_sum(const mx_distinct *d, mx_rows all_gates) {
    mx_parallel_ranges(d->gates.ld, d->rows, 64, sum_columns, &(summing){d, all_gates});
}
