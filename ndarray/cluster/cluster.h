/* The processes of one job, which MPI joins. One thread at a time may use any of this.
 *
 * Every rank starts the same collective operations in the same order on each channel. Once a wait has failed, MPI may
 * still hold buffers, so it is never entered again: every later call fails, and the buffers may be freed. */
#pragma once

#include <stdbool.h>

#include "mx/ndarray.h"

/* Rises with any change to this header. */
enum { MX_MPI_TABLE_VERSION = 1 };

/* Room for a handle of any MPI's. */
typedef struct mx_mpi_handle {
    void *room;
} mx_mpi_handle;

typedef enum mx_collective_kind { MX_ALL_SUM, MX_ALL_MAX, MX_BROADCAST } mx_collective_kind;

/* Arithmetic is on float32, float64 or int64, and on a GPU on 16-bit floats too. A broadcast is from rank 0. */
typedef struct mx_collective {
    mx_collective_kind kind;
    mx_dtype dtype;
    int count;        /* Of elements; for a broadcast, of bytes. */
    void *data;       /* Receives the result. */
    const void *from; /* NULL works in place. */
} mx_collective;

/* What the module exports as mx_mpi_module. A function that gives text has failed, and that is the reason. */
typedef struct mx_mpi {
    int version;
    int rank, size, local_rank, local_size; /* Set by `join`, as is the first channel. */
    mx_mpi_handle world;
    bool is_broken;

    const char *(*join)(void);
    const char *(*start_channel)(mx_mpi_handle *channel, mx_mpi_handle *request);
    void (*free_channel)(mx_mpi_handle *channel);
    const char *(*start)(const mx_mpi_handle *channel, const mx_collective *work, mx_mpi_handle *request);
    /* Moves all operations on, and says whether this one has ended. It may be asked again after that. */
    const char *(*test)(mx_mpi_handle *request, bool *has_ended);

    /* A rank that exits sends the others its count of rendezvous, so that a rank in a later one fails and does not
     * hang. */
    int64_t num_rendezvous;
    const char *(*check_exited_ranks)(void);

    /* Through NCCL, on the thread's current GPU. NULL if the module was built without it. */
    const char *(*load_nccl)(void);
    const char *(*enqueue)(const mx_collective *works, int count, void *stream);
} mx_mpi;

/* The first call loads the module, waits for the other ranks, and leaves this one its share of the host's threads. */
mx_status mx_cluster_join(mx_mpi **out);

mx_status mx_cluster_check(mx_mpi *mpi, const char *failure);

/* Polls until the request ends, a rank exits, or the thread is interrupted (see watch.h). */
mx_status mx_cluster_wait(mx_mpi *mpi, mx_mpi_handle *request);

/* A barrier that checks that all ranks are in the same collective: it fails on each of them unless all pass the same
 * `hash`. It also leaves in `flag` the logical OR of their flags. */
mx_status mx_cluster_rendezvous(mx_mpi *mpi, int64_t hash, bool *flag);

/* Adds one of a call's arguments to its hash. The result is never negative. */
static inline int64_t mx_hash_combine(int64_t hash, int64_t value) {
    return (int64_t)((((uint64_t)hash ^ (uint64_t)value) + 1) * 0x9E3779B97F4A7C15U >> 1);
}
