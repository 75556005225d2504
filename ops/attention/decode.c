/* A lone query does little arithmetic for each byte of the cache, so its time goes into reading that. As in
 * Flash-Decoding, the keys are cut into chunks, which threads share. A chunk serves all the heads, so the cache is read
 * once and in order, whatever the number of heads in a group. Each chunk leaves a partial softmax, and those are merged
 * in order, so the number of threads changes no bit. */
#include "ops/attention/decode.h"

#include <float.h>

#include "ndarray/base/tasks.h"
#include "ops/cpu/fold.h"
#include "ops/cpu/inline_math.h"
#include "ops/cpu/prefetch.h"

/* A piece is as many keys as are widened at once, and as a vector here has lanes. */
enum { CHUNK = 64, PIECE = 8 };

/* A partial softmax has a row for each head: the weighted values, and then these two. Both sums are relative to the
 * peak, which is finite even where nothing has been seen. */
enum { PEAK, SUM, STATISTICS };

/* Some neighbouring heads of one query, and the scratch memory of the thread that works on them. */
typedef struct worker {
    mx_sight sight;
    int64_t query, head, heads;
    mx_rows query_room, piece, weights, partial, total;
} worker;

static mx_rows carve_partials(const mx_attention *a, mx_carver *carver, int64_t count) {
    return mx_rows_carve(carver, count, mx_round_up(a->widths[MX_VALUE] + STATISTICS, PIECE), a->dtype);
}

static worker carve(const mx_attention *a, int64_t heads, mx_carver *carver) {
    const int64_t width = mx_max(a->widths[MX_KEY], a->widths[MX_VALUE]);
    worker w = {.heads = heads, .query_room = mx_rows_carve(carver, heads, a->widths[MX_QUERY], a->dtype)};
    w.piece = mx_rows_carve(carver, PIECE, mx_ceil_div(heads, a->group) * width, a->dtype);
    w.weights = mx_rows_carve(carver, heads, CHUNK, a->dtype);
    w.partial = carve_partials(a, carver, 1);
    w.total = carve_partials(a, carver, 1);
    return w;
}

static size_t room_for(const mx_attention *a, int64_t heads) {
    mx_carver carver = {0};
    carve(a, heads, &carver);
    return carver.used;
}

/* The worker's heads of up to PIECE keys or values, in the dtype of the arithmetic. */
static mx_rows read_piece(const worker *w, int part, int64_t key, int64_t count) {
    const mx_attention *a = w->sight.a;
    const mx_rows stored = mx_attention_head(a, a->parts, part, w->sight.sample, w->head, key);
    return mx_rows_as(w->piece, stored, count, mx_ceil_div(w->heads, a->group) * a->widths[part]);
}

/* Memory is slower than the arithmetic, so the two overlap: while a piece of keys is scored, its values are fetched,
 * and while those are mixed, the keys of the next chunk. Each head fetches a share. */
static mx_prefetch_stream stream_of(const worker *w, int part, int64_t key) {
    const mx_attention *a = w->sight.a;
    const mx_rows rows = mx_attention_head(a, a->parts, part, w->sight.sample, 0, 0);
    const int64_t row_bytes = rows.ld * (int64_t)mx_dtype_size(rows.dtype);
    if (w->heads < a->heads || key >= w->sight.length) return (mx_prefetch_stream){rows.data, 0};
    return (mx_prefetch_stream){rows.data + key * row_bytes, mx_round_up(PIECE * row_bytes / w->heads, MX_ALIGNMENT)};
}

#define MX_TEMPLATE "ops/attention/decode_cpu.inc"
#include "ops/cpu/each_real.h"

size_t mx_decode_room(const mx_attention *a) { return room_for(a, 1); }

void mx_decode_one(const mx_sight *sight, int64_t head, int64_t query, char *room) {
    const mx_attention *a = sight->a;
    const mx_span span = mx_sight_span(sight, query, 1);
    worker w = carve(a, 1, &(mx_carver){room, 0});
    w.sight = *sight;
    w.query = query;
    w.head = head;
    MX_PICK_REAL(attend, a->dtype)(&w, 0, 0, w.total);
    for (int64_t key = span.begin; key < span.end; key += CHUNK) {
        MX_PICK_REAL(attend, a->dtype)(&w, key, mx_min(CHUNK, span.end - key), w.partial);
        MX_PICK_REAL(merge, a->dtype)(a, w.total, w.partial);
    }
    MX_PICK_REAL(finish, a->dtype)(a, w.total, sight->sample, head, query);
}

/* A row is one query of one sample. Every row has at least one chunk, which may be empty. */
typedef struct job {
    const mx_attention *a;
    int64_t rows, chunks; /* The most that a row has. */
    int64_t *counts;      /* Of each row's chunks. */
    mx_rows partials;     /* By row, chunk and head. */
    char *rooms;
    size_t room, bytes;
} job;

static job job_of(const mx_attention *a, char *workspace) {
    job j = {a, a->batch * a->queries, .room = room_for(a, a->heads)};
    j.chunks = mx_max(mx_ceil_div(mx_min(a->keys, a->behind + 1 + a->ahead), CHUNK), 1);
    mx_carver carver = {.base = workspace};
    j.counts = mx_carve(&carver, j.rows, sizeof(int64_t));
    j.partials = carve_partials(a, &carver, j.rows * j.chunks * a->heads);
    j.rooms = mx_carve(&carver, mx_min(j.rows * j.chunks, mx_num_threads()), j.room);
    j.bytes = carver.used;
    return j;
}

size_t mx_decode_workspace(const mx_attention *a) { return job_of(a, NULL).bytes; }

static void attend_to_chunks(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_attention *a = j->a;
    worker w = carve(a, a->heads, &(mx_carver){j->rooms + mx_thread_index() * j->room, 0});
    for (int64_t task = begin; task < end; task++) {
        const int64_t row = task / j->chunks, chunk = task % j->chunks;
        if (task == begin || chunk == 0) w.sight = mx_sight_of(a, row / a->queries);
        if (chunk >= j->counts[row]) continue;
        w.query = row % a->queries;
        const mx_span span = mx_sight_span(&w.sight, w.query, 1);
        const int64_t key = span.begin + chunk * CHUNK;
        MX_PICK_REAL(attend, a->dtype)
        (&w, key, mx_min(CHUNK, span.end - key), mx_rows_from(j->partials, task * a->heads, 0));
    }
}

static void merge_chunks(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_attention *a = j->a;
    for (int64_t task = begin; task < end; task++) {
        const int64_t row = task / a->heads, head = task % a->heads;
        const mx_rows total = mx_rows_from(j->partials, row * j->chunks * a->heads + head, 0);
        for (int64_t chunk = 1; chunk < j->counts[row]; chunk++)
            MX_PICK_REAL(merge, a->dtype)(a, total, mx_rows_from(total, chunk * a->heads, 0));
        MX_PICK_REAL(finish, a->dtype)(a, total, row / a->queries, head, row % a->queries);
    }
}

void mx_decode(const mx_attention *a) {
    job j = job_of(a, a->call->workspace);
    j.chunks = 1; /* A cache has room for more than it holds. */
    for (int64_t row = 0; row < j.rows; row++) {
        const mx_sight sight = mx_sight_of(a, row / a->queries);
        const mx_span span = mx_sight_span(&sight, row % a->queries, 1);
        j.counts[row] = mx_max(mx_ceil_div(span.end - span.begin, CHUNK), 1);
        j.chunks = mx_max(j.chunks, j.counts[row]);
    }
    const int64_t units = a->heads * (a->widths[MX_KEY] + a->widths[MX_VALUE]);
    mx_parallel_tasks(j.rows * j.chunks, CHUNK * units / 4, 1, attend_to_chunks, &j);
    mx_parallel_tasks(j.rows * a->heads, j.chunks * a->widths[MX_VALUE] / 2, 1, merge_chunks, &j);
}
