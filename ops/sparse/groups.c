#include "ops/sparse/kernel.h"

#include <string.h>

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef struct keyed {
    int64_t key, position;
} keyed;

static void sort_by_digit(keyed *to, const keyed *from, int64_t count, int shift) {
    int64_t next[DIGITS] = {0};
    for (int64_t i = 0; i < count; i++) next[from[i].key >> shift & (DIGITS - 1)]++;
    for (int64_t digit = 0, before = 0; digit < DIGITS; digit++) {
        const int64_t size = next[digit];
        next[digit] = before;
        before += size;
    }
    for (int64_t i = 0; i < count; i++) to[next[from[i].key >> shift & (DIGITS - 1)]++] = from[i];
}

static mx_status group_by_sorting(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound,
                                  mx_groups *groups) {
    int64_t *room;
    MX_TRY(mx_spare_positions(spares, 4 * count + 1, &room));
    keyed *sorted = (keyed *)room, *other = sorted + count;
    int passes = 0;
    for (int64_t rest = bound - 1; rest > 0; rest >>= DIGIT_BITS) passes++;
    for (int64_t i = 0; i < count; i++) (passes % 2 ? other : sorted)[i] = (keyed){keys[i], i};
    for (int pass = 0; pass < passes; pass++) {
        const bool ends_in_place = (passes - pass) % 2;
        sort_by_digit(ends_in_place ? sorted : other, ends_in_place ? other : sorted, count, pass * DIGIT_BITS);
    }

    groups->keys = room + 2 * count;
    groups->starts = room + 3 * count;
    for (int64_t i = 0; i < count; i++) {
        groups->members[i] = sorted[i].position;
        if (i > 0 && sorted[i].key == sorted[i - 1].key) continue;
        groups->keys[groups->count] = sorted[i].key;
        groups->starts[groups->count++] = i;
    }
    return MX_OK;
}

static mx_status group_by_counting(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound,
                                   mx_groups *groups) {
    int64_t *next;
    MX_TRY(mx_spare_positions(spares, 3 * bound + 1, &next));
    groups->keys = next + bound;
    groups->starts = next + 2 * bound;
    memset(next, 0, (size_t)bound * sizeof *next);
    for (int64_t i = 0; i < count; i++) next[keys[i]]++;
    for (int64_t key = 0, before = 0; key < bound; key++) {
        if (next[key] == 0) continue;
        groups->keys[groups->count] = key;
        groups->starts[groups->count++] = before;
        before += next[key];
        next[key] = before - next[key];
    }
    for (int64_t i = 0; i < count; i++) groups->members[next[keys[i]]++] = i;
    return MX_OK;
}

/* A counter for each possible key is faster than a radix sort, unless it would cost as much as a dense gradient. */
mx_status mx_group_by_key(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound, mx_groups *groups) {
    groups->count = 0;
    MX_TRY(mx_spare_positions(spares, count, &groups->members));
    MX_TRY((bound <= count + DIGITS ? group_by_counting : group_by_sorting)(spares, keys, count, bound, groups));
    groups->starts[groups->count] = count;
    return MX_OK;
}
