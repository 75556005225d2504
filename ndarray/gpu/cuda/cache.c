/* Compiled kernels on disk. A file holds its whole key, so two keys with one hash only displace each other. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"
#include "ndarray/gpu/cuda/cubin.h"

enum { FORMAT_VERSION = 1, LARGEST_FILE = 1 << 30 };

/* The value follows, and then the key. */
typedef struct header {
    char magic[8];
    uint64_t version, value_size, value_hash;
} header;

static header header_for(const char *value, size_t size) {
    return (header){"mxcubin", FORMAT_VERSION, size, mx_cuda_hash(value, size)};
}

static bool path_of(const char *key, char path[PATH_MAX]) {
    static const char *const places[][2] = {
        {"MXLUA_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/mxlua"}, {"HOME", "/.cache/mxlua"}};
    for (int i = 0; i < MX_COUNT(places); i++) {
        const char *root = secure_getenv(places[i][0]);
        if (root && *root)
            return snprintf(path, PATH_MAX, "%s%s/kernels/%016" PRIx64, root, places[i][1],
                            mx_cuda_hash(key, strlen(key))) < PATH_MAX;
    }
    return false;
}

static bool read_entry(int file, const char *key, mx_cuda_bytes *value) {
    struct stat facts;
    header found;
    const size_t key_size = strlen(key);
    if (fstat(file, &facts) != 0 || facts.st_size > LARGEST_FILE || (size_t)facts.st_size < sizeof found + key_size)
        return false;
    const size_t size = (size_t)facts.st_size - sizeof found - key_size;
    char *data = mx_alloc_zeroed(size + key_size, 1);
    if (data && readv(file, (struct iovec[]){{&found, sizeof found}, {data, size + key_size}}, 2) == facts.st_size) {
        const header expected = header_for(data, size);
        if (memcmp(&found, &expected, sizeof found) == 0 && memcmp(data + size, key, key_size) == 0) {
            *value = (mx_cuda_bytes){data, size};
            return true;
        }
    }
    mx_free(data);
    return false;
}

bool mx_cuda_cache_read(const char *key, mx_cuda_bytes *value) {
    char path[PATH_MAX];
    const int file = path_of(key, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return false;
    const bool found = read_entry(file, key, value);
    close(file);
    return found;
}

static void make_folders_above(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

void mx_cuda_cache_write(const char *key, mx_cuda_bytes value) {
    char path[PATH_MAX], draft[PATH_MAX + sizeof ".XXXXXX"];
    if (!path_of(key, path)) return;
    make_folders_above(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    const int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0) return;
    header head = header_for(value.data, value.size);
    const struct iovec parts[] = {{&head, sizeof head}, {value.data, value.size}, {(char *)key, strlen(key)}};
    const bool whole = writev(file, parts, MX_COUNT(parts)) == (ssize_t)(sizeof head + value.size + strlen(key));
    if (close(file) != 0 || !whole || rename(draft, path) != 0) unlink(draft);
}
