#include "ndarray/core/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
