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
 * share of a workspace. */
int mx_thread_index(void);

/* OpenBLAS and oneDNN take their team size from the calling thread's OpenMP setting, which is the host's. Calls into
 * them are bracketed: `const int saved = mx_threads_lend(n); ...; mx_threads_lend(saved);`. */
int mx_threads_lend(int count);

#define MX_PRAGMA(text) _Pragma(#text)
#define MX_PARALLEL_FOR(work) MX_PRAGMA(omp parallel for schedule(static) num_threads(mx_threads_for(work)))
#define MX_SIMD MX_PRAGMA(omp simd)
#define MX_SIMD_REDUCE(...) MX_PRAGMA(omp simd reduction(__VA_ARGS__))

/* Calls body(context, begin, end) over [0, count) in one range a thread; an item costs about `cost`. Unlike
 * MX_PARALLEL_FOR, a small job never enters OpenMP. With `count` in elements, pass a `multiple` of 64: ranges then
 * start on whole vectors, so that the result does not depend on the team's size. */
typedef void mx_range_body(const void *context, int64_t begin, int64_t end);
void mx_parallel_ranges(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context);

static inline int64_t mx_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t mx_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t mx_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t mx_round_up(int64_t a, int64_t multiple) { return mx_ceil_div(a, multiple) * multiple; }
