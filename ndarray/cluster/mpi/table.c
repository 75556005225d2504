/* The table of cluster.h, on MPI. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ndarray/cluster/mpi/module.h"

_Static_assert(sizeof(MPI_Comm) <= sizeof(mx_mpi_handle) && sizeof(MPI_Request) <= sizeof(mx_mpi_handle), "handles");

#define TRY(call)                                    \
    do {                                             \
        const char *failure_ = mx_mpi_failure(call); \
        if (failure_) return failure_;               \
    } while (0)

enum { EXIT_TAG = 1 }; /* Of the message that a rank sends as it exits. */

static char reason[MPI_MAX_ERROR_STRING];
static pid_t member;
static struct {
    int rank;
    int64_t num_rendezvous;
} first_to_leave = {.num_rendezvous = INT64_MAX};

static MPI_Comm world(void) { return *mx_mpi_comm(&mx_mpi_module.world); }

const char *mx_mpi_failure(int code) {
    if (code == MPI_SUCCESS) return NULL;
    MPI_Error_string(code, reason, &(int){0});
    return reason;
}

/* MPI_Finalize waits for the other ranks. After a failure they may be waiting for this one, so it exits without
 * finalizing, and the launcher then kills them. */
static void leave(int status, void *unused) {
    const mx_mpi *self = &mx_mpi_module;
    int is_finalized;
    MPI_Finalized(&is_finalized);
    if (status != EXIT_SUCCESS || self->is_broken || is_finalized || getpid() != member) return;
    for (int rank = 0; rank < self->size; rank++)
        if (rank != self->rank) MPI_Send(&self->num_rendezvous, 1, MPI_INT64_T, rank, EXIT_TAG, world());
    MPI_Finalize();
}

static const char *check_exited_ranks(void) {
    int has_message;
    MPI_Status message;
    TRY(MPI_Iprobe(MPI_ANY_SOURCE, EXIT_TAG, world(), &has_message, &message));
    int64_t num_rendezvous = INT64_MAX;
    if (has_message) TRY(MPI_Recv(&num_rendezvous, 1, MPI_INT64_T, message.MPI_SOURCE, EXIT_TAG, world(), &message));
    if (num_rendezvous < first_to_leave.num_rendezvous) {
        first_to_leave.rank = message.MPI_SOURCE;
        first_to_leave.num_rendezvous = num_rendezvous;
    }
    if (first_to_leave.num_rendezvous >= mx_mpi_module.num_rendezvous) return NULL;
    snprintf(reason, sizeof reason, "rank %d has exited without making this call; all must take the same steps",
             first_to_leave.rank);
    return reason;
}

/* A host that has started MPI itself also ends it. */
static const char *join(void) {
    mx_mpi *self = &mx_mpi_module;
    int is_started, is_finalized;
    TRY(MPI_Initialized(&is_started));
    TRY(MPI_Finalized(&is_finalized));
    if (is_finalized) return "MPI has been finalized";
    if (!is_started) {
        TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}));
        member = getpid();
        on_exit(leave, NULL);
    }
    TRY(MPI_Comm_dup(MPI_COMM_WORLD, mx_mpi_comm(&self->world)));
    TRY(MPI_Comm_set_errhandler(world(), MPI_ERRORS_RETURN));
    MPI_Comm host;
    TRY(MPI_Comm_split_type(world(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
    TRY(MPI_Comm_rank(host, &self->local_rank));
    TRY(MPI_Comm_size(host, &self->local_size));
    TRY(MPI_Comm_free(&host));
    TRY(MPI_Comm_rank(world(), &self->rank));
    return mx_mpi_failure(MPI_Comm_size(world(), &self->size));
}

static const char *start_channel(mx_mpi_handle *channel, mx_mpi_handle *request) {
    return mx_mpi_failure(MPI_Comm_idup(world(), mx_mpi_comm(channel), (MPI_Request *)request));
}

static void free_channel(mx_mpi_handle *channel) {
    int is_finalized;
    MPI_Finalized(&is_finalized);
    if (!is_finalized) MPI_Comm_free(mx_mpi_comm(channel));
}

static const char *start(const mx_mpi_handle *channel, const mx_collective *work, mx_mpi_handle *request) {
    MPI_Comm comm = *mx_mpi_comm(channel);
    if (work->kind == MX_BROADCAST)
        return mx_mpi_failure(MPI_Ibcast(work->data, work->count, MPI_BYTE, 0, comm, (MPI_Request *)request));
    MPI_Datatype type = work->dtype == MX_FLOAT32 ? MPI_FLOAT : work->dtype == MX_FLOAT64 ? MPI_DOUBLE : MPI_INT64_T;
    return mx_mpi_failure(MPI_Iallreduce(work->from ? work->from : MPI_IN_PLACE, work->data, work->count, type,
                                         work->kind == MX_ALL_SUM ? MPI_SUM : MPI_MAX, comm, (MPI_Request *)request));
}

static const char *test(mx_mpi_handle *request, bool *has_ended) {
    int flag = 0;
    const int code = MPI_Test((MPI_Request *)request, &flag, MPI_STATUS_IGNORE);
    *has_ended = flag;
    return mx_mpi_failure(code);
}

mx_mpi mx_mpi_module = {
    .version = MX_MPI_TABLE_VERSION,
    .join = join,
    .start_channel = start_channel,
    .free_channel = free_channel,
    .start = start,
    .test = test,
    .check_exited_ranks = check_exited_ranks,
#ifdef MX_HAVE_NCCL
    .load_nccl = mx_nccl_load,
    .enqueue = mx_nccl_enqueue,
#endif
};
