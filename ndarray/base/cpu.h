/* The processor: which vector instructions kernels may use, and how many threads. */
#pragma once

#include <stdint.h>

#include "mx/runtime.h"

typedef enum mx_simd { MX_SIMD_BASELINE, MX_SIMD_AVX2, MX_SIMD_AVX512, MX_SIMD_LEVELS } mx_simd;

/* The best level that the processor has, capped by MXLUA_SIMD (baseline, avx2 or avx512). */
mx_simd mx_simd_level(void);
const char *mx_simd_name(mx_simd level);

/* The number of cheap element operations that makes it worth waking another thread. */
enum { MX_WORK_PER_THREAD = 16384 };

/* How many threads to use for a loop that costs about `work` cheap element operations: 1 for a small loop, and
 * inside another parallel one. */
int mx_threads_for(int64_t work);

/* This thread's number within a parallel loop, below what mx_num_threads() was outside the loop: the index of its
 * share of a workspace. In a loop over ranges, it is below their count too. */
int mx_thread_index(void);

#define MX_PRAGMA(text) _Pragma(#text)
#define MX_SIMD MX_PRAGMA(omp simd)
#define MX_SIMD_REDUCE(...) MX_PRAGMA(omp simd reduction(__VA_ARGS__))

/* Calls body(context, begin, end) over [0, count), cut into one range for each thread; an item costs about `cost`. A
 * thread may run any number of the ranges, in any order, so none may wait for another. With `count` in elements, pass a
 * `multiple` of 64: ranges then start on whole vectors, so that the result does not depend on the number of threads. */
typedef void mx_range_body(const void *context, int64_t begin, int64_t end);
void mx_parallel_ranges(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context);

static inline int64_t mx_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t mx_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t mx_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t mx_round_up(int64_t a, int64_t multiple) { return mx_ceil_div(a, multiple) * multiple; }
