/* A plain mapping is at the mercy of other programs. If one overwrites the file, the mapped bytes change, and if one
 * truncates it, the next access raises SIGBUS. Pages that were copied on write are lost too.
 *
 * So a file is mapped only under a read lease (see fcntl(2)). Whoever opens it for writing or truncates it is then held
 * up by the kernel, which signals our watcher thread. That replaces each mapping of the file with an anonymous copy at
 * the same address, in one step, so kernels may go on reading meanwhile. The lease ends with the last mapping, and the
 * other program proceeds. The runtime makes the same copy before it writes, so no write can race with the watcher's.
 *
 * The signal goes to the watcher alone, which waits for it. No handler is installed. */
#include "ndarray/core/mapping.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ndarray/base/account.h"
#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

/* Descriptors and mappings are scarce, and the host needs its share. */
enum { MOST_FILES = 64, MOST_MAPPINGS = 16384 };

/* Ignored by default, unlike SIGIO, so a stray one cannot end the process. */
enum { LEASE_SIGNAL = SIGURG };

struct mx_mapped_file {
    int descriptor;
    int users; /* Its reader and its mappings. The slot is free at 0. */
};

typedef struct mapping {
    char *pages;
    size_t size;
    mx_mapped_file *file;         /* NULL once the pages are a copy. */
    struct mapping *next, **link; /* In `mappings`, while it has a file. */
    size_t charged;               /* 0 until it is written. */
    mx_account *account;
} mapping;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Of all below. */
static pthread_cond_t watcher_has_started = PTHREAD_COND_INITIALIZER;
static mx_mapped_file files[MOST_FILES];
static mapping *mappings;
static int num_mappings;
static pid_t watcher;

static void enter(void) { pthread_mutex_lock(&lock); }
static void leave(void) { pthread_mutex_unlock(&lock); }

static bool is_undisturbed(const mx_mapped_file *file) { return fcntl(file->descriptor, F_GETLEASE) == F_RDLCK; }

static void drop_user(mx_mapped_file *file) {
    if (--file->users == 0) close(file->descriptor);
}

static void leave_file(mapping *m) {
    if (!m->file) return;
    if (m->next) m->next->link = m->link;
    *m->link = m->next;
    num_mappings--;
    drop_user(m->file);
    m->file = NULL;
}

static void *map_zeros(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool replace_with_copy(mapping *m) {
    if (!m->file) return true;
    void *copy = map_zeros(m->size);
    if (copy == MAP_FAILED) return false;
    memcpy(copy, m->pages, m->size);
    if (mremap(copy, m->size, m->size, MREMAP_MAYMOVE | MREMAP_FIXED, m->pages) == MAP_FAILED) {
        munmap(copy, m->size);
        return false;
    }
    leave_file(m);
    return true;
}

/* Copies the mappings of the files that somebody is waiting to write, or else all. False if memory ran out. */
static bool copy_mappings(bool copies_all) {
    bool is_done = true;
    for (mapping *m = mappings, *next; m; m = next) {
        next = m->next;
        if (copies_all || (m->file && !is_undisturbed(m->file))) is_done &= replace_with_copy(m);
    }
    return is_done;
}

static void *watch(void *unused) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, LEASE_SIGNAL);
    enter();
    watcher = gettid();
    pthread_cond_broadcast(&watcher_has_started);
    for (;;) {
        const bool is_done = copy_mappings(false);
        leave();
        sigtimedwait(&awaited, NULL, is_done ? NULL : &(struct timespec){.tv_sec = 1});
        enter();
    }
    return NULL;
}

/* A child has no watcher, and is not told about the leases that it inherits. */
static void resume_in_child(void) {
    watcher = 0;
    copy_mappings(true);
    leave();
}

static void guard_forks(void) { pthread_atfork(enter, leave, resume_in_child); }

/* It blocks every signal, so the host's are never handled there. */
static bool start_watcher(void) {
    sigset_t all, former;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    const bool is_started = pthread_create(&thread, NULL, watch, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (is_started) pthread_detach(thread);
    while (is_started && !watcher) pthread_cond_wait(&watcher_has_started, &lock);
    return is_started;
}

static bool take_lease(int descriptor) {
    return (watcher || start_watcher()) && fcntl(descriptor, F_SETSIG, LEASE_SIGNAL) == 0 &&
           fcntl(descriptor, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, watcher}) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

mx_mapped_file *mx_mapped_file_open(int descriptor) {
    static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
    pthread_once(&fork_guard, guard_forks);
    enter();
    mx_mapped_file *file = files;
    while (file < files + MOST_FILES && file->users) file++;
    const int own = file < files + MOST_FILES && take_lease(descriptor) ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (own >= 0) *file = (mx_mapped_file){own, 1};
    leave();
    return own >= 0 ? file : NULL;
}

void mx_mapped_file_close(mx_mapped_file *file) {
    if (!file) return;
    enter();
    drop_user(file);
    leave();
}

/* The lease is checked under the lock, so that either this sees a writer waiting, or the watcher sees the mapping. */
static bool join_file(mapping *m, mx_mapped_file *file, uint64_t offset) {
    if (num_mappings == MOST_MAPPINGS || !is_undisturbed(file)) return false;
    m->pages = mmap(NULL, m->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file->descriptor, (off_t)offset);
    if (m->pages == MAP_FAILED) return false;
    m->file = file;
    m->next = mappings;
    m->link = &mappings;
    if (mappings) mappings->link = &m->next;
    mappings = m;
    num_mappings++;
    file->users++;
    return true;
}

static size_t bytes_of(const mx_shape *shape, mx_dtype dtype) {
    return (size_t)mx_shape_size(shape) * mx_dtype_size(dtype);
}

/* Takes over the mapping, which ends with the elements. */
static mx_status make_array(mapping *m, const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    const size_t bytes = bytes_of(shape, dtype);
    mx_storage *storage = NULL;
    mx_status status = mx_storage_borrow(m->pages + m->size - bytes, bytes, mx_mapping_release, m, &storage);
    if (status == MX_OK)
        status = mx_array_over(storage, 0, shape, dtype, ctx, out);
    else
        mx_mapping_release(m);
    mx_storage_release(storage);
    return status;
}

mx_status mx_array_map(mx_mapped_file *file, uint64_t offset, const mx_shape *shape, mx_dtype dtype, mx_ndarray **out) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = offset % page, bytes = bytes_of(shape, dtype);
    *out = NULL;
    if (!file || bytes < page) return MX_OK;
    mapping *m = mx_alloc_zeroed(1, sizeof *m);
    if (!m) return MX_ERR_MEMORY;
    m->size = lead + bytes;
    enter();
    const bool is_mapped = join_file(m, file, offset - lead);
    leave();
    if (!is_mapped) {
        mx_free(m);
        return MX_OK;
    }
    return make_array(m, shape, dtype, MX_HOST, out);
}

mx_status mx_array_mapped_zeros(const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    const size_t bytes = bytes_of(shape, dtype);
    mapping *m = mx_alloc(sizeof *m);
    if (!m) return MX_ERR_MEMORY;
    *m = (mapping){.pages = map_zeros(bytes), .size = bytes};
    if (m->pages != MAP_FAILED) return make_array(m, shape, dtype, ctx, out);
    mx_free(m);
    return mx_fail(MX_ERR_MEMORY, "out of memory: cannot map %zu bytes", bytes);
}

static void refund(mapping *m) {
    if (!m->charged) return;
    mx_account_refund(m->account, m->charged);
    mx_memory_refund(m->charged);
    m->charged = 0;
}

static mx_status charge(mapping *m, size_t bytes) {
    m->account = mx_current_account();
    if (!mx_account_charge(m->account, bytes)) return MX_ERR_MEMORY;
    const mx_status status = mx_memory_charge(bytes);
    if (status == MX_OK)
        m->charged = bytes;
    else
        mx_account_refund(m->account, bytes);
    return status;
}

void mx_mapping_release(void *owner) {
    mapping *m = owner;
    enter();
    leave_file(m);
    munmap(m->pages, m->size);
    leave();
    refund(m);
    mx_free(m);
}

mx_status mx_storage_copy_on_write(const mx_storage *storage) {
    mapping *m = storage->owner;
    enter();
    mx_status status = m->charged ? MX_OK : charge(m, storage->bytes);
    if (status == MX_OK && !replace_with_copy(m)) {
        refund(m);
        status = mx_fail(MX_ERR_MEMORY, "out of memory: cannot copy %zu bytes from a mapped file", storage->bytes);
    }
    leave();
    return status;
}
