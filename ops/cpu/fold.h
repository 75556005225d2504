/* Folding a contiguous row in vectors. An OpenMP reduction would wait on a single accumulator, and add up its lanes one
 * by one; this keeps several, and joins them as a tree. The order of operations is the same at every SIMD level. */
#pragma once

#include "ndarray/base/cpu.h"

enum { MX_LANES = 32 };

#define MX_PLUS(a, b) ((a) + (b))

/* These two may drop a NaN. */
#define MX_GREATER(a, b) ((a) > (b) ? (a) : (b))
#define MX_LESSER(a, b) ((a) < (b) ? (a) : (b))

/* Joins lanes [width, 2 * width) onto [0, width). */
#define MX_HALVE_LANES(lanes, join, width) \
    MX_SIMD                                \
    for (int k_ = 0; k_ < (width); k_++) (lanes)[k_] = join((lanes)[k_], (lanes)[k_ + (width)])

/* result = the join of `start`, which must be neutral, and of `term` for each `i` in [begin, end), in result's type. */
#define MX_FOLD_ROW(result, start, join, i, begin, end, term)                      \
    do {                                                                           \
        typedef __typeof__(result) folded_;                                        \
        const int64_t end_ = (end);                                                \
        int64_t at_ = (begin);                                                     \
        folded_ total_ = (start);                                                  \
        if (end_ - at_ >= MX_LANES) {                                              \
            folded_ lanes_[MX_LANES];                                              \
            for (int k_ = 0; k_ < MX_LANES; k_++) lanes_[k_] = total_;             \
            for (; end_ - at_ >= MX_LANES; at_ += MX_LANES) {                      \
                MX_SIMD                                                            \
                for (int k_ = 0; k_ < MX_LANES; k_++) {                            \
                    const int64_t i = at_ + k_;                                    \
                    const folded_ term_ = (term);                                  \
                    lanes_[k_] = join(lanes_[k_], term_);                          \
                }                                                                  \
            }                                                                      \
            MX_HALVE_LANES(lanes_, join, 16);                                      \
            MX_HALVE_LANES(lanes_, join, 8);                                       \
            MX_HALVE_LANES(lanes_, join, 4);                                       \
            total_ = join(join(lanes_[0], lanes_[2]), join(lanes_[1], lanes_[3])); \
        }                                                                          \
        for (int64_t i = at_; i < end_; i++) {                                     \
            const folded_ term_ = (term);                                          \
            total_ = join(total_, term_);                                          \
        }                                                                          \
        (result) = total_;                                                         \
    } while (0)
