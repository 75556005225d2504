/* An elementwise formula, written once in unary.def or binary.def, as every back end and fusion use it. */
#pragma once

#include "ops/cpu/inline_math.h"
#define DECAY MX_EXP
#include "ops/core/formula_shared.h"

/* out[i] = formula(a[i], b[i]) for `count` elements. `out` may be `a` or `b`. A unary loop ignores `b`. */
typedef void mx_loop(int64_t count, void *out, const void *a, const void *b);

/* Which operands of a loop advance; one that does not is a single element. */
typedef enum mx_stride { MX_BOTH_ADVANCE, MX_A_ADVANCES, MX_B_ADVANCES, MX_STRIDES } mx_stride;

enum { MX_FORMULA_BYTES = 256 }; /* The most that a text may have. */

typedef struct mx_formula {
    const char *text; /* A C expression in x, or in a and b. */
    int cost;         /* Of one element, in additions. */
    mx_loop *loops[MX_STRIDES][MX_INSTANCES];
    /* The gradients of a and b, in the shape of the result y. */
    void (*derive)(mx_builder *builder, mx_value dy, mx_value a, mx_value b, mx_value y, mx_value *da, mx_value *db);
} mx_formula;

/* The dtype in which a formula computes a result of this one: float32, float64 or int64. */
mx_dtype mx_formula_dtype(const mx_formula *formula, mx_dtype result);

/* A loop for operands of any dtypes. Those that are not its own are converted a tile at a time, within the cache. */
typedef struct mx_typed_loop {
    mx_loop *loop;
    mx_stride stride;
    mx_dtype own, out, a, b;
    bool converts;
} mx_typed_loop;

mx_typed_loop mx_formula_loop(const mx_formula *formula, mx_stride stride, mx_dtype out, mx_dtype a, mx_dtype b);
void mx_loop_converting(const mx_typed_loop *loop, int64_t count, void *out, const void *a, const void *b);

static inline void mx_loop_run(const mx_typed_loop *loop, int64_t count, void *out, const void *a, const void *b) {
    if (loop->converts)
        mx_loop_converting(loop, count, out, a, b);
    else
        loop->loop(count, out, a, b);
}

/* Applies a formula on as many threads as repay it. The inputs broadcast to `out`; `b` is NULL for a unary one. */
void mx_formula_apply(const mx_formula *formula, const mx_tensor *out, const mx_tensor *a, const mx_tensor *b);

/* The same for arrays of reals, with a number as b. */
void mx_formula_apply_real(const mx_formula *formula, const mx_tensor *out, const mx_tensor *a, double b);

/* Costs. */
enum { MX_CHEAP = 1, MX_DIVISION = 2, MX_TRANSCENDENTAL = 8 };
