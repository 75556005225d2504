/* Offset assignment, which is NP-hard, by two greedy methods. "Greedy by size" takes the largest block first, and gives
 * each the smallest gap that fits among the blocks whose lifetimes meet its own. Its time is quadratic, so large graphs
 * get free lists by size class instead, as an allocator would keep. */
#include <stdlib.h>
#include <string.h>

#include "autograd/passes/plan_memory.h"
#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

enum { MOST_BLOCKS_BY_SIZE = 4096, CLASSES_PER_DOUBLING = 4, NUM_CLASSES = 64 * CLASSES_PER_DOUBLING };

static int compare_first(const void *left, const void *right) {
    return (*(mx_lifetime *const *)left)->first - (*(mx_lifetime *const *)right)->first;
}

static int compare_last(const void *left, const void *right) {
    return (*(mx_lifetime *const *)left)->last - (*(mx_lifetime *const *)right)->last;
}

static int compare_largest_first(const void *left, const void *right) {
    const size_t a = (*(mx_lifetime *const *)left)->bytes, b = (*(mx_lifetime *const *)right)->bytes;
    return a != b ? (a < b) - (a > b) : compare_first(left, right);
}

/* The smallest gap that holds `block` among those placed, which are in order of offset, or else their end. */
static size_t best_gap(const mx_lifetime *placed, int count, const mx_lifetime *block) {
    size_t end = 0, best = SIZE_MAX, best_bytes = SIZE_MAX;
    for (const mx_lifetime *other = placed; other < placed + count; other++) {
        if (other->last < block->first || other->first > block->last) continue;
        if (other->offset >= end + block->bytes && other->offset - end < best_bytes) {
            best = end;
            best_bytes = other->offset - end;
        }
        if (other->offset + other->bytes > end) end = other->offset + other->bytes;
    }
    return best == SIZE_MAX ? end : best;
}

static mx_status assign_by_size(mx_lifetime **blocks, int count, mx_scratch *scratch) {
    mx_lifetime *placed = MX_SCRATCH(scratch, mx_lifetime, count);
    if (!placed) return MX_ERR_MEMORY;
    qsort(blocks, (size_t)count, sizeof *blocks, compare_largest_first);
    for (int i = 0; i < count; i++) {
        blocks[i]->offset = best_gap(placed, i, blocks[i]);
        int at = i;
        for (; at > 0 && placed[at - 1].offset > blocks[i]->offset; at--) placed[at] = placed[at - 1];
        placed[at] = *blocks[i];
    }
    return MX_OK;
}

/* Sizes of one class differ by at most a quarter. */
static int size_class(size_t bytes, size_t *class_bytes) {
    const int shift = 63 - __builtin_clzll(bytes - 1) - 2;
    const size_t quarters = ((bytes - 1) >> shift) + 1;
    *class_bytes = mx_align_up(quarters << shift);
    return shift * CLASSES_PER_DOUBLING + (int)quarters - 5;
}

/* In order of time, a block takes the place of a dead one of its class. */
static mx_status assign_from_free_lists(mx_lifetime **blocks, int count, mx_scratch *scratch) {
    mx_lifetime **deaths = MX_SCRATCH(scratch, mx_lifetime *, count);
    int *next_free = MX_SCRATCH(scratch, int, count), first_free[NUM_CLASSES] = {0}; /* 1 + a position in deaths. */
    if (scratch->has_failed) return MX_ERR_MEMORY;
    memcpy(deaths, blocks, (size_t)count * sizeof *blocks);
    qsort(blocks, (size_t)count, sizeof *blocks, compare_first);
    qsort(deaths, (size_t)count, sizeof *deaths, compare_last);
    size_t end = 0, class_bytes;
    for (int i = 0, dead = 0; i < count; i++) {
        for (; deaths[dead]->last < blocks[i]->first; dead++) {
            int *list = &first_free[size_class(deaths[dead]->bytes, &class_bytes)];
            next_free[dead] = *list;
            *list = dead + 1;
        }
        int *list = &first_free[size_class(blocks[i]->bytes, &class_bytes)];
        blocks[i]->offset = *list ? deaths[*list - 1]->offset : end;
        if (*list)
            *list = next_free[*list - 1];
        else
            end += class_bytes;
    }
    return MX_OK;
}

mx_status mx_assign_offsets(mx_lifetime **blocks, int count, size_t *total_bytes) {
    mx_scratch scratch = {0};
    const mx_status status =
        (count <= MOST_BLOCKS_BY_SIZE ? assign_by_size : assign_from_free_lists)(blocks, count, &scratch);
    mx_scratch_free(&scratch);
    *total_bytes = 0;
    for (int i = 0; i < count; i++)
        if (blocks[i]->offset + blocks[i]->bytes > *total_bytes) *total_bytes = blocks[i]->offset + blocks[i]->bytes;
    return status;
}
