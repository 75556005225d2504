#pragma once

#include "ops/gpu/teams_shared.h"

/* fold(id, start, term, join): an element x becomes `term`, and terms are joined in pairs, a with b. */
// clang-format off
#define MX_EACH_FOLD(fold)                                 \
    fold(SUM, 0, x, a + b)                                 \
    fold(NANSUM, 0, x == x ? x : 0, a + b)                 \
    fold(ABS_SUM, 0, x < 0 ? -x : x, a + b)                \
    fold(SQUARE_SUM, 0, (x - center) * (x - center), a + b) \
    fold(PROD, 1, x, (a * b))                              \
    fold(NANPROD, 1, x == x ? x : 1, (a * b))              \
    fold(MAX, LOWEST, x, MAXIMUM(a, b))                    \
    fold(MIN, HIGHEST, x, MINIMUM(a, b))
// clang-format on

#define MX_FOLD_NAME(id, ...) MX_FOLD_##id,
typedef enum mx_fold { MX_EACH_FOLD(MX_FOLD_NAME) MX_FOLDS } mx_fold;

typedef enum mx_finish { MX_AS_IS, MX_AVERAGED, MX_ROOTED } mx_finish;

enum { MX_REDUCE_RANK = 8 };

/* Some of the input's axes, in stored order, with neighbours merged where they can be. */
typedef struct mx_axis_list {
    int rank;
    int64_t size, dims[MX_REDUCE_RANK], in_strides[MX_REDUCE_RANK], out_strides[MX_REDUCE_RANK];
} mx_axis_list;

typedef struct mx_reduce_arguments {
    void *out, *partials; /* The latter are (results, parts). */
    const void *in;
    const double *centers;
    mx_axis_list kept, folded;
    mx_tiling tiling;
    mx_grouping joining;
    mx_finish finish;
} mx_reduce_arguments;
