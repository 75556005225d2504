#include "ndarray/image/queue.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "ndarray/base/account.h"
#include "ndarray/base/watch.h"
#include "ndarray/io/records.h"

enum { POLL_NANOSECONDS = 20 * 1000 * 1000, NANOSECONDS = 1000 * 1000 * 1000 };

typedef struct record_header {
    uint32_t num_labels; /* That follow the header. */
    float label;
    uint64_t id, id2;
} record_header;

typedef struct task {
    struct task *next;
    bool is_done; /* From then on, the rest belongs to the queue's user. */
    mx_status status;
    char *message; /* Of a failure, or NULL if memory ran out. */
    mx_image image;
    mx_buffer header;
    uint64_t seed;
    int64_t offset;
    char path[];
} task;

struct mx_image_queue {
    mx_records *records;
    mx_decoding decoding;
    mx_edit *edits;
    int num_edits, num_workers;
    pid_t process;  /* Workers do not survive a fork, and may have held the lock at the time. */
    mx_watch watch; /* The workers', which says when to end. */
    pthread_mutex_t lock;
    pthread_cond_t has_work, oldest_is_done;
    task *oldest, *unclaimed, *newest; /* Places in one list. */
    pthread_t workers[];
};

static mx_status decode_record(const mx_image_queue *queue, const mx_buffer *record, task *t) {
    record_header header = {0};
    if (record->size >= sizeof header) memcpy(&header, record->data, sizeof header);
    const size_t start = sizeof header + header.num_labels * sizeof(float);
    if (start > record->size) return mx_fail(MX_ERR_FORMAT, "it does not start with an image's header and labels");
    MX_TRY(mx_buffer_append(&t->header, record->data, start));
    const mx_status status = mx_image_decode(record->data + start, record->size - start, queue->decoding, &t->image);
    if (status != MX_OK) mx_error_prepend("image %" PRIu64 ": ", header.id);
    return status;
}

static mx_status load_record(const mx_image_queue *queue, task *t) {
    mx_buffer record = {0};
    mx_status status = mx_records_read(queue->records, &(int64_t){t->offset}, &record);
    if (status == MX_OK) {
        status = decode_record(queue, &record, t);
        if (status != MX_OK) mx_records_blame(queue->records, t->offset);
    }
    mx_buffer_free(&record);
    return status;
}

static mx_status prepare(const mx_image_queue *queue, task *t) {
    MX_TRY(queue->records ? load_record(queue, t) : mx_image_load(t->path, queue->decoding, &t->image));
    mx_status status = mx_image_edit(&t->image, queue->edits, queue->num_edits, t->seed);
    if (status == MX_OK) status = mx_image_compact(&t->image); /* A crop would hold on to the whole picture. */
    if (status == MX_OK || status == MX_ERR_MEMORY) return status;
    if (queue->records)
        mx_records_blame(queue->records, t->offset);
    else
        mx_error_prepend("cannot load '%s': ", t->path);
    return MX_ERR_FORMAT;
}

/* Called, and returns, with the lock held. */
static void do_next_task(mx_image_queue *queue) {
    task *t = queue->unclaimed;
    queue->unclaimed = t->next;
    pthread_mutex_unlock(&queue->lock);
    t->status = prepare(queue, t);
    if (t->status != MX_OK) {
        mx_image_free(&t->image);
        t->message = mx_strdup(mx_last_error());
    }
    pthread_mutex_lock(&queue->lock);
    t->is_done = true;
    if (t == queue->oldest) pthread_cond_signal(&queue->oldest_is_done);
}

static void *work(void *argument) {
    mx_image_queue *queue = argument;
    mx_watch_swap(&queue->watch);
    pthread_mutex_lock(&queue->lock);
    while (!queue->watch.is_interrupted)
        if (queue->unclaimed)
            do_next_task(queue);
        else
            pthread_cond_wait(&queue->has_work, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* Starts as many of the threads as the system allows. They block all signals, which are the host's to handle. */
static void start_workers(mx_image_queue *queue, int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (queue->num_workers < count && pthread_create(&queue->workers[queue->num_workers], NULL, work, queue) == 0)
        queue->num_workers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

mx_status mx_image_queue_create(const mx_image_recipe *recipe, int workers, mx_image_queue **out) {
    mx_image_queue *queue = mx_alloc(sizeof *queue + workers * sizeof(pthread_t));
    if (!queue) return MX_ERR_MEMORY;
    *queue = (mx_image_queue){.decoding = recipe->decoding,
                              .edits = mx_alloc_zeroed(recipe->num_edits, sizeof(mx_edit)),
                              .num_edits = recipe->num_edits,
                              .process = getpid(),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_work = PTHREAD_COND_INITIALIZER,
                              .oldest_is_done = PTHREAD_COND_INITIALIZER};
    mx_status status = queue->edits ? MX_OK : MX_ERR_MEMORY;
    if (status == MX_OK && recipe->records) status = mx_records_open(recipe->records, &queue->records);
    if (status != MX_OK) {
        mx_image_queue_free(queue);
        return status;
    }
    for (int i = 0; i < recipe->num_edits; i++) queue->edits[i] = recipe->edits[i];
    const mx_account *account = mx_current_account(); /* It belongs to one thread, so workers would escape its limit. */
    if (workers > 0 && (!account || account->limit == SIZE_MAX)) start_workers(queue, workers);
    *out = queue;
    return MX_OK;
}

static void free_task(task *t) {
    mx_image_free(&t->image);
    mx_buffer_free(&t->header);
    mx_free(t->message);
    mx_free(t);
}

static mx_status check_process(const mx_image_queue *queue) {
    if (queue->num_workers == 0 || queue->process == getpid()) return MX_OK;
    return mx_fail(MX_ERR_STATE, "an epoch that began before a fork cannot go on in the child");
}

void mx_image_queue_free(mx_image_queue *queue) {
    if (!queue || check_process(queue) != MX_OK) return;
    pthread_mutex_lock(&queue->lock);
    queue->watch.is_interrupted = true;
    pthread_cond_broadcast(&queue->has_work);
    pthread_mutex_unlock(&queue->lock);
    for (int i = 0; i < queue->num_workers; i++) pthread_join(queue->workers[i], NULL);
    for (task *t = queue->oldest, *next; t; t = next) {
        next = t->next;
        free_task(t);
    }
    mx_records_close(queue->records);
    mx_free(queue->edits);
    mx_free(queue);
}

mx_status mx_image_queue_push(mx_image_queue *queue, const char *path, int64_t offset, uint64_t seed) {
    MX_TRY(check_process(queue));
    const size_t length = path ? strlen(path) : 0;
    task *t = mx_alloc_zeroed(1, sizeof *t + length + 1);
    if (!t) return MX_ERR_MEMORY;
    t->seed = seed;
    t->offset = offset;
    if (path) memcpy(t->path, path, length + 1);

    pthread_mutex_lock(&queue->lock);
    if (queue->oldest)
        queue->newest->next = t;
    else
        queue->oldest = t;
    queue->newest = t;
    if (!queue->unclaimed) queue->unclaimed = t;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    return MX_OK;
}

/* With the lock held. It wakes now and then, as nothing signals an interrupt. */
static mx_status await_oldest(mx_image_queue *queue) {
    if (!queue->oldest) return mx_fail(MX_ERR_STATE, "no image was asked for");
    if (queue->num_workers == 0) do_next_task(queue);
    while (!queue->oldest->is_done) {
        MX_TRY(mx_check_interrupt());
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        const long nanoseconds = until.tv_nsec + POLL_NANOSECONDS;
        until = (struct timespec){until.tv_sec + nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS};
        pthread_cond_clockwait(&queue->oldest_is_done, &queue->lock, CLOCK_MONOTONIC, &until);
    }
    return MX_OK;
}

mx_status mx_image_queue_pop(mx_image_queue *queue, mx_image *image, mx_buffer *header) {
    MX_TRY(check_process(queue));
    pthread_mutex_lock(&queue->lock);
    mx_status status = await_oldest(queue);
    task *t = status == MX_OK ? queue->oldest : NULL;
    if (t) queue->oldest = t->next;
    pthread_mutex_unlock(&queue->lock);
    if (!t) return status;

    if (t->status == MX_OK) {
        *image = t->image;
        *header = t->header;
        mx_free(t);
        return MX_OK;
    }
    status = t->message ? mx_fail(t->status, "%s", t->message) : mx_fail(MX_ERR_MEMORY, "out of memory");
    free_task(t);
    return status;
}
