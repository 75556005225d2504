#include "ndarray/io/libzip.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#include "ndarray/core/error.h"

mx_libzip mx_zip;
static bool is_loaded;

static void load(void) {
    void *library = dlopen(MX_LIBZIP, RTLD_LAZY | RTLD_LOCAL);
    is_loaded = library;
#define X(name) is_loaded = is_loaded && (*(void **)&mx_zip.name = dlsym(library, "zip_" #name));
    MX_ZIP_FUNCTIONS(X)
#undef X
}

mx_status mx_zip_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return is_loaded ? MX_OK : mx_fail(MX_ERR_UNSUPPORTED, ".npz files need %s, which cannot be loaded", MX_LIBZIP);
}

mx_status mx_zip_failure(zip_error_t *error) {
    if (error->zip_err == ZIP_ER_MEMORY) return mx_fail(MX_ERR_MEMORY, "out of memory");
    return mx_fail(MX_ERR_FORMAT, "the archive is cut short or damaged: %s", mx_zip.error_strerror(error));
}
