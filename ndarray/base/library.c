#include "ndarray/base/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ndarray/base/error.h"

static bool bind_symbols(const mx_library *library) {
    void *handle = dlopen(library->file, RTLD_LAZY | RTLD_LOCAL);
    for (const mx_library_symbol *symbol = library->symbols; handle && symbol->name; symbol++) {
        void *function = dlsym(handle, symbol->name);
        if (!function) return false;
        memcpy(symbol->pointer, (const void *)&function, sizeof function);
    }
    return handle;
}

mx_status mx_library_load(mx_library *library, const char *users) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (library->is_loaded) return MX_OK;
    pthread_mutex_lock(&lock);
    if (!library->is_loaded) library->is_loaded = bind_symbols(library);
    pthread_mutex_unlock(&lock);
    if (library->is_loaded) return MX_OK;
    return mx_fail(MX_ERR_UNSUPPORTED, "%s need %s, which cannot be loaded", users, library->file);
}

void *mx_module_open(const char *name) {
    static const char landmark;
    Dl_info info;
    struct link_map *self;
    char own[PATH_MAX], beside[PATH_MAX + NAME_MAX];
    if (dladdr1(&landmark, &info, (void **)&self, RTLD_DL_LINKMAP) &&
        realpath(*self->l_name ? self->l_name : "/proc/self/exe", own)) {
        snprintf(beside, sizeof beside, "%.*s/%s", (int)(strrchr(own, '/') - own), own, name);
        if (access(beside, F_OK) == 0) return dlopen(beside, RTLD_NOW);
    }
    return dlopen(name, RTLD_NOW);
}
