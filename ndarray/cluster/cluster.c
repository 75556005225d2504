#include "ndarray/cluster/cluster.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "mx/runtime.h"
#include "ndarray/base/cpu.h"
#include "ndarray/base/error.h"
#include "ndarray/base/library.h"
#include "ndarray/base/processors.h"
#include "ndarray/base/watch.h"

static mx_mpi *joined;

/* A rank that the launcher has bound to fewer cores keeps to those. */
static mx_status share_threads(const mx_mpi *mpi) {
    if (getenv("OMP_NUM_THREADS")) return MX_OK;
    const int64_t processors = mx_min(sysconf(_SC_NPROCESSORS_ONLN), mx_processor_quota());
    const int64_t share = mx_max(processors / mpi->local_size, 1);
    return mx_set_num_threads((int)mx_min(mx_num_threads(), share));
}

mx_status mx_cluster_join(mx_mpi **out) {
    if (!joined) {
        void *module = mx_module_open("libmx_mpi.so");
        if (!module) return mx_fail(MX_ERR_UNSUPPORTED, "the MPI module is missing (%s)", dlerror());
        mx_mpi *mpi = dlsym(module, "mx_mpi_module");
        if (!mpi || mpi->version != MX_MPI_TABLE_VERSION)
            return mx_fail(MX_ERR_UNSUPPORTED, "the MPI module is from another build");
        if (!mpi->size) MX_TRY(mx_cluster_check(mpi, mpi->join()));
        MX_TRY(share_threads(mpi));
        joined = mpi;
    }
    *out = joined;
    return joined->is_broken ? mx_fail(MX_ERR_STATE, "the ranks are out of step since an earlier failure") : MX_OK;
}

mx_status mx_cluster_check(mx_mpi *mpi, const char *failure) {
    mpi->is_broken |= failure != NULL;
    return failure ? mx_fail(MX_ERR_DEVICE, "on rank %d: %s", mpi->rank, failure) : MX_OK;
}

mx_status mx_cluster_wait(mx_mpi *mpi, mx_mpi_handle *request) {
    for (;;) {
        bool has_ended;
        MX_TRY(mx_cluster_check(mpi, mpi->test(request, &has_ended)));
        if (has_ended) return MX_OK;
        MX_TRY(mx_cluster_check(mpi, mpi->check_exited_ranks()));
        const mx_status status = mx_check_interrupt();
        mpi->is_broken = status != MX_OK;
        MX_TRY(status);
    }
}

/* One all-reduce finds both extremes of the hashes, as the maximum of -hash is minus the minimum. */
mx_status mx_cluster_rendezvous(mx_mpi *mpi, int64_t hash, bool *flag) {
    int64_t most[] = {hash, -hash, *flag};
    const mx_collective work = {MX_ALL_MAX, MX_INT64, MX_COUNT(most), most, NULL};
    mx_mpi_handle request;
    mpi->num_rendezvous++;
    MX_TRY(mx_cluster_check(mpi, mpi->start(&mpi->world, &work, &request)));
    MX_TRY(mx_cluster_wait(mpi, &request));
    *flag = most[2];
    if (most[0] == -most[1]) return MX_OK;
    return mx_fail(MX_ERR_STATE, "the ranks disagree: each must make the same calls in the same order, on arrays of "
                                 "the same shapes and dtypes, and a step needs the same parameters and batch size");
}
