#include "ops/gpu/kernel.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "ops/core/upcalls.h"
#include "ops/gpu/indices_shared.h"
#include "ops/gpu/settings.h"

extern const char mx_cu_gpu_indices[];

const mx_gpu_properties *mx_gpu_properties_of(const mx_call *call) {
    /* A device that cannot be opened fails the launch that follows. */
    static const mx_gpu_properties unopened = {.multiprocessors = 1, .threads_per_block = MX_GPU_THREADS};
    const mx_gpu *gpu;
    const mx_gpu_properties *found;
    return mx_gpu_of(call->ctx.id, &gpu) == MX_OK && gpu->properties(call->ctx.id, &found) == MX_OK ? found : &unopened;
}

/* A site has to outlive every launch and graph that names it, so each is kept for good. Past the last slot, only the
 * operator is named. */
static const char *site_of(const mx_op *op) {
    enum { SITES = 512, SITE_BYTES = 160 };
    static char sites[SITES][SITE_BYTES];
    static int num_sites;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char place[SITE_BYTES / 2], site[SITE_BYTES];
    if (!mx_gpu_locate(place, sizeof place)) return op->name;
    snprintf(site, sizeof site, "%s (called at %s)", op->name, place);
    pthread_mutex_lock(&lock);
    int at = 0;
    while (at < num_sites && strcmp(sites[at], site) != 0) at++;
    if (at == num_sites && at < SITES) memcpy(sites[num_sites++], site, sizeof site);
    pthread_mutex_unlock(&lock);
    return at < SITES ? sites[at] : op->name;
}

mx_gpu_reporter mx_gpu_reporter_of(const mx_call *call) {
    return (mx_gpu_reporter){mx_gpu_properties_of(call)->fault, site_of(call->op)};
}

mx_status mx_gpu_check_indices_fit(const mx_call *call, const mx_tensor *indices, mx_dtype dtype) {
    if (mx_dtype_size(dtype) == sizeof(int64_t)) return MX_OK;
    const mx_indices_arguments a = {indices->data, mx_tensor_size(indices), mx_dtypes[dtype].largest_exact + 1,
                                    mx_gpu_reporter_of(call)};
    return MX_LAUNCH(call, mx_gpu_grid(a.count), a, mx_cu_gpu_indices, "check_indices", .types = {MX_INT64});
}
