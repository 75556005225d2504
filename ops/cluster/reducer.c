/* Sums gradients over the ranks in buckets, while backward is still making the later ones.
 *
 * An offer is a guess that a gradient is final. It is copied, and a bucket is sent once it is full and those before it
 * have gone. Finishing sends the rest, and compares what was offered with what the gradients hold by then; if any rank
 * finds a difference, all send again. So each rank sends the same buckets in the same order, whatever it was offered.
 */
#include <limits.h>
#include <string.h>

#include "ops/cluster/cluster.h"
#include "ops/core/invoke.h"

enum { BUCKET_BYTES = 1 << 20 };

typedef struct slot {
    mx_dtype dtype;
    size_t offset, bytes;
    int bucket;
    bool is_filled;
} slot;

typedef struct bucket {
    int first_slot, num_slots, num_filled;
    size_t bytes;
    mx_mpi_handle request;
} bucket;

typedef struct reducer {
    struct reducer *self; /* The bytes of the array. */
    mx_mpi *mpi;
    mx_mpi_handle channel;
    /* Laid out for the gradients that were finished last. The buckets have room for one a slot. */
    int num_slots, num_buckets;
    slot *slots;
    bucket *buckets;
    char *sent, *summed;
    int num_started, num_ended;
} reducer;

static void forget_layout(reducer *r) {
    mx_free(r->slots);
    mx_free(r->buckets);
    mx_free(r->sent);
    mx_free(r->summed);
    *r = (reducer){.self = r, .mpi = r->mpi, .channel = r->channel};
}

static void destroy(void *owner) {
    reducer *r = owner;
    if (r->num_ended < r->num_started) return; /* MPI holds the buffers, and waiting here could hang. */
    if (!r->mpi->is_broken) r->mpi->free_channel(&r->channel);
    forget_layout(r);
    mx_free(r);
}

mx_status mx_reducer_create(mx_ndarray **out) {
    reducer made = {0};
    mx_mpi_handle request;
    MX_TRY(mx_cluster_join(&made.mpi));
    MX_TRY(mx_cluster_rendezvous(made.mpi, mx_hash_combine(0, -1), &(bool){false}));
    reducer *r = mx_alloc(sizeof *r);
    if (!r) return MX_ERR_MEMORY;
    *r = made;
    r->self = r;
    mx_storage *storage = NULL;
    mx_status status = mx_cluster_check(r->mpi, r->mpi->start_channel(&r->channel, &request));
    if (status == MX_OK) status = mx_cluster_wait(r->mpi, &request);
    if (status == MX_OK) status = mx_storage_borrow(&r->self, sizeof(void *), destroy, r, &storage);
    if (status == MX_OK) status = mx_array_over(storage, 0, &MX_SHAPE(sizeof(void *)), MX_UINT8, MX_HOST, out);
    if (!storage) destroy(r);
    mx_storage_release(storage);
    return status;
}

static mx_status lay_out(reducer *r, const mx_tensor *grads, int count) {
    forget_layout(r);
    r->slots = mx_alloc_zeroed((size_t)count, sizeof *r->slots);
    r->buckets = mx_alloc_zeroed((size_t)count, sizeof *r->buckets);
    if (!r->slots || !r->buckets) return MX_ERR_MEMORY;
    size_t total = 0;
    int last = -1;
    for (int i = 0; i < count; i++) {
        if (mx_tensor_size(&grads[i]) > INT_MAX - BUCKET_BYTES)
            return mx_fail(MX_ERR_UNSUPPORTED, "a gradient of shape %s is too large for one message",
                           MX_SHAPE_TEXT(&grads[i].shape));
        if (i == 0 || r->buckets[last].bytes >= BUCKET_BYTES || grads[i].dtype != grads[i - 1].dtype) {
            r->buckets[++last].first_slot = i;
            total = mx_align_up(total);
        }
        r->slots[i] = (slot){grads[i].dtype, total, mx_tensor_bytes(&grads[i]), last, false};
        r->buckets[last].num_slots++;
        r->buckets[last].bytes += r->slots[i].bytes;
        total += r->slots[i].bytes;
    }
    r->sent = mx_alloc_zeroed(total, 1);
    r->summed = mx_alloc(total);
    if (!r->sent || !r->summed) return MX_ERR_MEMORY;
    r->num_slots = count;
    r->num_buckets = last + 1;
    return MX_OK;
}

static bool fits(const reducer *r, int64_t position, const mx_tensor *grad) {
    return position >= 0 && position < r->num_slots && r->slots[position].dtype == grad->dtype &&
           r->slots[position].bytes == mx_tensor_bytes(grad);
}

static void fill(reducer *r, int64_t position, const mx_tensor *grad) {
    slot *s = &r->slots[position];
    if (s->is_filled) return;
    if (s->bytes) memcpy(r->sent + s->offset, grad->data, s->bytes);
    s->is_filled = true;
    r->buckets[s->bucket].num_filled++;
}

static mx_status start_next(reducer *r) {
    bucket *b = &r->buckets[r->num_started++];
    const slot *first = &r->slots[b->first_slot];
    const mx_collective work = {MX_ALL_SUM, first->dtype, (int)(b->bytes / mx_dtype_size(first->dtype)),
                                r->summed + first->offset, r->sent + first->offset};
    return mx_cluster_check(r->mpi, r->mpi->start(&r->channel, &work, &b->request));
}

static bool is_full(const bucket *b) { return b->num_filled == b->num_slots; }

static mx_status open_reducer(const mx_call *call, reducer **out) {
    *out = *(reducer **)call->in[0].data;
    mx_tensor_fill(call->out, 0);
    return mx_cluster_join(&(*out)->mpi);
}

/* MPI moves data only while it is called, so every offer gives it a turn. */
static mx_status offer_cpu(const mx_call *call) {
    reducer *r;
    MX_TRY(open_reducer(call, &r));
    const int64_t position = ((const mx_cluster_attrs *)call->attrs)->label;
    if (fits(r, position, &call->in[1])) fill(r, position, &call->in[1]);
    while (r->num_started < r->num_buckets && is_full(&r->buckets[r->num_started])) MX_TRY(start_next(r));
    for (; r->num_ended < r->num_started; r->num_ended++) {
        bool has_ended;
        MX_TRY(mx_cluster_check(r->mpi, r->mpi->test(&r->buckets[r->num_ended].request, &has_ended)));
        if (!has_ended) break;
    }
    return MX_OK;
}

/* Sends what has not gone yet, waits for all of it, and empties the slots. */
static mx_status end_round(reducer *r, const mx_tensor *grads, int count) {
    for (int i = 0; i < count; i++)
        if (fits(r, i, &grads[i])) fill(r, i, &grads[i]);
    while (r->num_started < r->num_buckets) MX_TRY(start_next(r));
    for (; r->num_ended < r->num_buckets; r->num_ended++)
        MX_TRY(mx_cluster_wait(r->mpi, &r->buckets[r->num_ended].request));
    for (int i = 0; i < r->num_slots; i++) r->slots[i].is_filled = false;
    for (int i = 0; i < r->num_buckets; i++) r->buckets[i].num_filled = 0;
    r->num_started = r->num_ended = 0;
    return MX_OK;
}

static mx_status finish_cpu(const mx_call *call) {
    reducer *r;
    MX_TRY(open_reducer(call, &r));
    const mx_tensor *grads = call->in + 1;
    const int count = call->num_in - 1;
    bool is_laid_out = count == r->num_slots, was_wrong = false;
    for (int i = 0; i < count && is_laid_out; i++) {
        const slot *s = &r->slots[i];
        is_laid_out = fits(r, i, &grads[i]);
        if (is_laid_out && s->is_filled && s->bytes)
            was_wrong |= memcmp(r->sent + s->offset, grads[i].data, s->bytes) != 0;
    }
    MX_TRY(mx_cluster_rendezvous(r->mpi, mx_cluster_call_hash(call, -2), &was_wrong));
    MX_TRY(end_round(r, grads, count));
    const mx_status status = is_laid_out ? MX_OK : lay_out(r, grads, count);
    r->mpi->is_broken |= status != MX_OK;
    MX_TRY(status);
    if (was_wrong || !is_laid_out) MX_TRY(end_round(r, grads, count));
    for (int i = 0; i < count; i++)
        if (r->slots[i].bytes) memcpy(grads[i].data, r->summed + r->slots[i].offset, r->slots[i].bytes);
    return MX_OK;
}

MX_OP(reducer_offer) = {
    .name = "_reducer_offer",
    .doc = "Lets a reducer start on a gradient.",
    MX_CLUSTER_OP,
    .mutates = MX_AT(0),
    .raw_inputs = MX_AT(0),
    .cpu = offer_cpu,
};

MX_OP(reducer_finish) = {
    .name = "_reducer_finish",
    .doc = "Replaces each gradient with its sum over the ranks.",
    MX_CLUSTER_OP,
    .mutates = MX_EVERY,
    .raw_inputs = MX_AT(0),
    .cpu = finish_cpu,
};

mx_status mx_reducer_offer(mx_ndarray *state, int64_t position, mx_ndarray *grad) {
    mx_ndarray *zero = NULL;
    const mx_status status = mx_op_invoke_simple(&mx_op_reducer_offer, &(mx_cluster_attrs){position},
                                                 (mx_ndarray *[]){state, grad}, 2, &zero);
    mx_ndarray_release(zero);
    return status;
}
