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

    /* A rank that exits tells the others how many meetings it came to, so that none of them waits for it in vain. */
    int64_t meetings;
    const char *(*check_absentees)(void);

    /* Through NCCL, on the thread's current GPU. NULL if the module was built without it. */
    const char *(*load_nccl)(void);
    const char *(*enqueue)(const mx_collective *works, int count, void *stream);
} mx_mpi;

/* The first call loads the module, waits for the other ranks, and leaves this one its share of the host's threads. */
mx_status mx_cluster_join(mx_mpi **out);

mx_status mx_cluster_check(mx_mpi *mpi, const char *failure);

/* Heeds the thread's watch. */
mx_status mx_cluster_wait(mx_mpi *mpi, mx_mpi_handle *request);

/* Waits for all ranks, and fails on each unless all have come for the same `purpose`. If any brings `flag` set, all
 * leave with it set. */
mx_status mx_cluster_meet(mx_mpi *mpi, int64_t purpose, bool *flag);

/* Makes a purpose of any number of facts. */
static inline int64_t mx_purpose_with(int64_t purpose, int64_t fact) {
    return (int64_t)((((uint64_t)purpose ^ (uint64_t)fact) + 1) * 0x9E3779B97F4A7C15U >> 1);
}
