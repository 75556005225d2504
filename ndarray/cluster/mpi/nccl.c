/* Collectives on GPU memory. NCCL is loaded when first needed, and MPI only introduces its ranks to each other. */
#include "ndarray/cluster/mpi/module.h"

#ifdef MX_HAVE_NCCL

#include <dlfcn.h>
#include <nccl.h>

#define FUNCTIONS(X) \
    X(GetErrorString) X(GetUniqueId) X(CommInitRank) X(GroupStart) X(GroupEnd) X(AllReduce) X(Broadcast)
#define MEMBER(name) __typeof__(nccl##name) *(name);
#define FIND(name) \
    if (!(nccl.name = (__typeof__(nccl.name))dlsym(library, "nccl" #name))) return dlerror();

static struct { FUNCTIONS(MEMBER) } nccl;
static ncclComm_t comm; /* On the GPU that this rank used first. */

const char *mx_nccl_load(void) {
    if (nccl.Broadcast) return NULL;
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library) return dlerror();
    FUNCTIONS(FIND)
    return NULL;
}

static const char *failure_of(ncclResult_t result) {
    return result == ncclSuccess ? NULL : nccl.GetErrorString(result);
}

static const char *connect_ranks(void) {
    const mx_mpi *mpi = &mx_mpi_module;
    ncclUniqueId id;
    const char *failure = mpi->rank == 0 ? failure_of(nccl.GetUniqueId(&id)) : NULL;
    if (!failure) failure = mx_mpi_failure(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, *mx_mpi_comm(&mpi->world)));
    return failure ? failure : failure_of(nccl.CommInitRank(&comm, mpi->size, id, mpi->rank));
}

static ncclResult_t enqueue(const mx_collective *work, cudaStream_t stream) {
    static const ncclDataType_t types[] = {[MX_FLOAT32] = ncclFloat32,
                                           [MX_FLOAT64] = ncclFloat64,
                                           [MX_FLOAT16] = ncclFloat16,
                                           [MX_BFLOAT16] = ncclBfloat16,
                                           [MX_INT64] = ncclInt64};
    if (work->kind == MX_BROADCAST)
        return nccl.Broadcast(work->data, work->data, (size_t)work->count, ncclUint8, 0, comm, stream);
    return nccl.AllReduce(work->from ? work->from : work->data, work->data, (size_t)work->count, types[work->dtype],
                          work->kind == MX_ALL_SUM ? ncclSum : ncclMax, comm, stream);
}

/* NCCL runs a group as one kernel. */
const char *mx_nccl_enqueue(const mx_collective *works, int count, void *stream) {
    const char *failure = comm ? NULL : connect_ranks();
    if (!failure) failure = failure_of(nccl.GroupStart());
    if (failure) return failure;
    for (int i = 0; i < count && !failure; i++) failure = failure_of(enqueue(&works[i], stream));
    const char *last = failure_of(nccl.GroupEnd());
    return failure ? failure : last;
}

#endif
