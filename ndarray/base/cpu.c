#include "ndarray/base/cpu.h"

#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#include "ndarray/base/error.h"

enum { MAX_THREADS = 1024 };

static mx_simd simd_level;
static atomic_int num_threads;
static atomic_bool forked;
static _Thread_local bool works_alone;
static _Thread_local bool is_in_serial_loop;

const char *mx_version(void) { return MX_VERSION; }

const char *mx_simd_name(mx_simd level) {
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    return names[level];
}

static mx_simd detect_simd(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return MX_SIMD_BASELINE;
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? MX_SIMD_AVX512 : MX_SIMD_AVX2;
#else
    return MX_SIMD_BASELINE;
#endif
}

/* OpenMP's workers do not survive a fork, and a child that waited for them would hang. */
static void note_fork(void) { forked = true; }

/* OpenBLAS hangs, and oneDNN leaves work undone, in a team that is smaller than they asked for. */
static int within_limit(int count) { return (int)mx_min(count, mx_min(omp_get_thread_limit(), MAX_THREADS)); }

__attribute__((constructor)) static void survey_processor(void) {
    simd_level = detect_simd();
    const char *cap = getenv("MXLUA_SIMD");
    for (mx_simd level = MX_SIMD_BASELINE; cap && level < simd_level; level++)
        if (strcasecmp(cap, mx_simd_name(level)) == 0) simd_level = level;
    num_threads = within_limit(omp_get_max_threads());
    pthread_atfork(NULL, NULL, note_fork);
}

mx_simd mx_simd_level(void) { return simd_level; }

/* OpenBLAS and oneDNN split their work for the number of threads that they are told of. Inside the host's parallel
 * region, or with OpenMP's parallelism switched off, they would get only one. */
static bool can_start_team(void) { return !forked && !omp_in_parallel() && omp_get_max_active_levels() > 0; }

int mx_num_threads(void) { return !works_alone && can_start_team() ? num_threads : 1; }

bool mx_set_single_threaded(bool is_single_threaded) {
    const bool previous = works_alone;
    works_alone = is_single_threaded;
    return previous;
}

mx_status mx_set_num_threads(int count) {
    if (count < 1 || count > MAX_THREADS)
        return mx_fail(MX_ERR_ARGUMENT, "set_num_threads: expected 1 to %d threads, got %d", MAX_THREADS, count);
    num_threads = within_limit(count);
    return MX_OK;
}

int mx_threads_for(int64_t work) {
    if (work < 2 * (int64_t)MX_WORK_PER_THREAD) return 1;
    /* Use all the threads or one: libgomp ends the workers that a smaller team leaves out, and must restart them. */
    return mx_num_threads();
}

/* A loop that runs serially never enters OpenMP, where omp_get_thread_num would give the index in the host's team. */
int mx_thread_index(void) { return is_in_serial_loop ? 0 : omp_get_thread_num(); }

/* A negative count is one that OpenMP may reduce, as under OMP_DYNAMIC. Only the host's own can be. */
int mx_threads_lend(int count) {
    const int saved = omp_get_dynamic() ? -omp_get_max_threads() : omp_get_max_threads();
    if (count == saved) return saved;
    omp_set_dynamic(count < 0);
    omp_set_num_threads(abs(count));
    return saved;
}

void mx_parallel_ranges(int64_t count, int64_t cost, int64_t multiple, mx_range_body *body, const void *context) {
    int64_t work;
    if (__builtin_mul_overflow(count, cost, &work)) work = INT64_MAX;
    const int threads = count > multiple ? mx_threads_for(work) : 1;
    if (threads == 1) {
        const bool was_serial = is_in_serial_loop;
        is_in_serial_loop = true;
        if (count > 0) body(context, 0, count);
        is_in_serial_loop = was_serial;
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        const int64_t share = mx_ceil_div(mx_ceil_div(count, omp_get_num_threads()), multiple) * multiple;
        const int64_t begin = share * omp_get_thread_num();
        if (begin < count) body(context, begin, mx_min(begin + share, count));
    }
}
