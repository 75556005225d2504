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
enum { DRAIN_SECONDS = 5, POLL_MICROSECONDS = 100 };

static char reason[MPI_MAX_ERROR_STRING];
static pid_t member;
static struct {
    int rank;
    int64_t num_rendezvous;
} first_to_leave = {.num_rendezvous = INT64_MAX};
static int num_exited; /* Ranks whose exit message has come. */
static struct {
    MPI_Request *at;
    int count, room;
} pending; /* Copies of the collectives' requests that have not been seen to end. */

static MPI_Comm world(void) { return *mx_mpi_comm(&mx_mpi_module.world); }

const char *mx_mpi_failure(int code) {
    if (code == MPI_SUCCESS) return NULL;
    MPI_Error_string(code, reason, &(int){0});
    return reason;
}

static const char *check_exited_ranks(void) {
    int has_message;
    MPI_Status message;
    TRY(MPI_Iprobe(MPI_ANY_SOURCE, EXIT_TAG, world(), &has_message, &message));
    int64_t num_rendezvous = INT64_MAX;
    if (has_message) TRY(MPI_Recv(&num_rendezvous, 1, MPI_INT64_T, message.MPI_SOURCE, EXIT_TAG, world(), &message));
    num_exited += has_message != 0;
    if (num_rendezvous < first_to_leave.num_rendezvous) {
        first_to_leave.rank = message.MPI_SOURCE;
        first_to_leave.num_rendezvous = num_rendezvous;
    }
    if (first_to_leave.num_rendezvous >= mx_mpi_module.num_rendezvous) return NULL;
    snprintf(reason, sizeof reason, "rank %d has exited without making this call; all must take the same steps",
             first_to_leave.rank);
    return reason;
}

/* A backward pass with no step after it leaves buckets on their way, and a rank that is still writing one when another
 * closes its sockets dies of SIGPIPE. One that not all ranks have started never ends, hence the deadline. */
static void drain(void) {
    while (pending.count && num_exited < mx_mpi_module.size - 1 && !check_exited_ranks()) usleep(POLL_MICROSECONDS);
    int have_ended = 0;
    for (const double deadline = MPI_Wtime() + DRAIN_SECONDS; !have_ended && MPI_Wtime() < deadline;)
        if (MPI_Testall(pending.count, pending.at, &have_ended, MPI_STATUSES_IGNORE) != MPI_SUCCESS) return;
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
    drain();
    MPI_Finalize();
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

static int post(MPI_Comm comm, const mx_collective *work, MPI_Request *request) {
    if (work->kind == MX_BROADCAST) return MPI_Ibcast(work->data, work->count, MPI_BYTE, 0, comm, request);
    MPI_Datatype type = work->dtype == MX_FLOAT32 ? MPI_FLOAT : work->dtype == MX_FLOAT64 ? MPI_DOUBLE : MPI_INT64_T;
    return MPI_Iallreduce(work->from ? work->from : MPI_IN_PLACE, work->data, work->count, type,
                          work->kind == MX_ALL_SUM ? MPI_SUM : MPI_MAX, comm, request);
}

static const char *start(const mx_mpi_handle *channel, const mx_collective *work, mx_mpi_handle *request) {
    if (pending.count == pending.room) {
        const int room = 2 * pending.room + 16;
        MPI_Request *at = realloc(pending.at, (size_t)room * sizeof(MPI_Request));
        if (!at) return "out of memory";
        pending.at = at;
        pending.room = room;
    }
    TRY(post(*mx_mpi_comm(channel), work, (MPI_Request *)request));
    pending.at[pending.count++] = *(MPI_Request *)request;
    return NULL;
}

static const char *test(mx_mpi_handle *request, bool *has_ended) {
    MPI_Request tested = *(MPI_Request *)request; /* Ending clears the original. */
    int flag = 0;
    const int code = MPI_Test((MPI_Request *)request, &flag, MPI_STATUS_IGNORE);
    *has_ended = flag;
    for (int i = pending.count - 1; flag && i >= 0; i--)
        if (pending.at[i] == tested) pending.at[i] = pending.at[--pending.count];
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
