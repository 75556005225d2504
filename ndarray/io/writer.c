#include "ndarray/io/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "ndarray/core/alloc.h"
#include "ndarray/core/array.h"
#include "ndarray/core/error.h"
#include "ndarray/io/system.h"

struct mx_writer {
    mx_status status;
    FILE *file;
    int folder;         /* The descriptor of the target's folder, or -1. */
    int lock;           /* One of the temporary file, which stays open until that has been renamed; or -1. */
    char temporary[48]; /* A file of ours in that folder, or empty. */
    const char *target; /* One of the two below. */
    char resolved[PATH_MAX], path[];
};

/* Returns whether all is still well. */
static bool check(mx_writer *writer, bool succeeded) {
    if (!succeeded && writer->status == MX_OK) writer->status = mx_system_failure();
    return writer->status == MX_OK;
}

void mx_writer_bytes(mx_writer *writer, const void *bytes, size_t size) {
    if (writer->status == MX_OK) check(writer, fwrite(bytes, 1, size, writer->file) == size);
}

void mx_writer_seek(mx_writer *writer, int64_t offset, int whence) {
    if (writer->status == MX_OK) check(writer, fseeko(writer->file, offset, whence) == 0);
}

int64_t mx_writer_tell(mx_writer *writer) {
    const int64_t offset = ftello(writer->file);
    return check(writer, offset >= 0) ? offset : 0;
}

void mx_writer_flush(mx_writer *writer) {
    if (writer->status == MX_OK && check(writer, fflush(writer->file) == 0) && *writer->temporary)
        check(writer, fsync(fileno(writer->file)) == 0);
}

void mx_writer_report(mx_writer *writer, mx_status status) {
    if (writer->status == MX_OK) writer->status = status;
}

mx_status mx_writer_status(const mx_writer *writer) { return writer->status; }

void mx_writer_elements(mx_writer *writer, const mx_ndarray *array) {
    if (writer->status != MX_OK) return;
    const size_t bytes = mx_array_bytes(array);
    if (array->ctx.type == MX_CPU && array->storage->layout == MX_PLAIN) {
        mx_writer_bytes(writer, mx_array_data(array), bytes);
        return;
    }
    mx_block *copy = NULL;
    writer->status = mx_pool_acquire(MX_HOST, bytes, &copy);
    if (writer->status != MX_OK) return;
    writer->status = mx_ndarray_read(array, copy->data, array->dtype, mx_ndarray_size(array));
    mx_writer_bytes(writer, copy->data, bytes);
    mx_pool_release(copy);
}

static bool is_temporary(const mx_writer *writer, int descriptor) {
    struct stat held, named;
    return fstat(descriptor, &held) == 0 &&
           fstatat(writer->folder, writer->temporary, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/* A writer holds a lock on its temporary file, so one that can be locked was left by a process that died. */
static void remove_if_abandoned(const mx_writer *writer) {
    const int descriptor = openat(writer->folder, writer->temporary, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && is_temporary(writer, descriptor))
        unlinkat(writer->folder, writer->temporary, 0);
    close(descriptor);
}

/* The name follows from the target's, so the next save there finds what a killed one left. Unlike mkstemp, this gives
 * the permissions that the umask asks for. */
static int create_temporary(mx_writer *writer, const char *name) {
    const unsigned long hash = crc32(0, (const Bytef *)name, (uInt)strlen(name));
    for (unsigned serial = 0;; serial++) {
        snprintf(writer->temporary, sizeof writer->temporary, ".mx-%08lx-%u.tmp", hash, serial);
        remove_if_abandoned(writer);
        const int descriptor = openat(writer->folder, writer->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && errno == EEXIST) continue;
        if (descriptor < 0) break;
        /* Some file systems have no locks. Until it is locked, another writer may take the file for abandoned. */
        if ((flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && is_temporary(writer, descriptor))
            return descriptor;
        close(descriptor);
    }
    writer->temporary[0] = '\0';
    return -1;
}

/* `old` describes the file that is being replaced, if there is one. */
static void open_beside(mx_writer *writer, const char *target, const struct stat *old) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", target);
    writer->folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!check(writer, writer->folder >= 0)) return;
    const char *slash = strrchr(target, '/');
    writer->lock = create_temporary(writer, slash ? slash + 1 : target);
    const int descriptor = writer->lock < 0 ? -1 : fcntl(writer->lock, F_DUPFD_CLOEXEC, 0);
    if (!check(writer, descriptor >= 0)) return;
    if (old) fchmod(descriptor, old->st_mode & ACCESSPERMS); /* Some file systems have no permissions to keep. */
    writer->file = fdopen(descriptor, "wb");
    if (!check(writer, writer->file)) close(descriptor);
}

static void begin(mx_writer *writer, const char *target) {
    struct stat old;
    if (stat(target, &old) != 0) {
        const bool names_a_file = *target && target[strlen(target) - 1] != '/';
        if (check(writer, errno == ENOENT && names_a_file)) open_beside(writer, target, NULL);
    } else if (S_ISREG(old.st_mode)) {
        /* Renaming would replace even a file that its owner has made read-only. */
        if (check(writer, faccessat(AT_FDCWD, target, W_OK, AT_EACCESS) == 0)) open_beside(writer, target, &old);
    } else if (S_ISCHR(old.st_mode)) {
        writer->file = fopen(target, "wbe"); /* Such as /dev/null, which must stay what it is. */
        check(writer, writer->file);
    } else {
        writer->status = mx_fail(MX_ERR_IO, "it is %s", S_ISDIR(old.st_mode) ? "a folder" : "not an ordinary file");
    }
}

/* The bytes reach the disk before the name does. */
static void finish(mx_writer *writer, const char *target) {
    if (writer->file) {
        mx_writer_flush(writer);
        check(writer, fclose(writer->file) == 0);
    }
    if (*writer->temporary) {
        if (writer->status == MX_OK &&
            check(writer, renameat(writer->folder, writer->temporary, AT_FDCWD, target) == 0))
            fsync(writer->folder); /* The new file is in place even where this is not supported. */
        else
            unlinkat(writer->folder, writer->temporary, 0);
    }
    if (writer->lock >= 0) close(writer->lock);
    if (writer->folder >= 0) close(writer->folder);
}

mx_status mx_writer_open(const char *path, mx_writer **out) {
    const size_t bytes = strlen(path) + 1;
    mx_writer *writer = mx_alloc_zeroed(1, sizeof *writer + bytes);
    if (!writer) return MX_ERR_MEMORY;
    writer->folder = writer->lock = -1;
    memcpy(writer->path, path, bytes);
    /* A link keeps pointing at the file. */
    writer->target = realpath(path, writer->resolved) ? writer->resolved : writer->path;
    begin(writer, writer->target);
    const mx_status status = writer->status;
    if (status == MX_OK)
        *out = writer;
    else
        mx_writer_close(writer, true);
    return status;
}

mx_status mx_writer_close(mx_writer *writer, bool is_kept) {
    if (!is_kept) mx_writer_report(writer, MX_ERR_STATE);
    finish(writer, writer->target);
    const mx_status status = is_kept ? writer->status : MX_OK;
    if (status != MX_OK) mx_error_prepend("cannot save '%s': ", writer->path);
    mx_free(writer);
    return status;
}

mx_status mx_write_file(const char *path, void (*write)(mx_writer *writer, const void *context), const void *context) {
    mx_writer *writer;
    MX_TRY(mx_writer_open(path, &writer));
    write(writer, context);
    return mx_writer_close(writer, true);
}

typedef struct contents {
    const void *bytes;
    size_t size;
} contents;

static void write_contents(mx_writer *writer, const void *context) {
    const contents *whole = context;
    mx_writer_bytes(writer, whole->bytes, whole->size);
}

mx_status mx_write_bytes(const char *path, const void *bytes, size_t size) {
    return mx_write_file(path, write_contents, &(contents){bytes, size});
}
