/* Shared libraries that few jobs need. They are loaded on first use, so that other jobs start without them. */
#pragma once

#include <stdbool.h>

#include "mx/status.h"

typedef struct mx_library_symbol {
    const char *name;
    void *pointer; /* The address of the function pointer that receives it. */
} mx_library_symbol;

/* One of the system's. */
typedef struct mx_library {
    const char *file;
    const mx_library_symbol *symbols; /* Ended by a zeroed one. */
    _Atomic bool is_loaded;
} mx_library;

/* Any thread may call it, and once it has succeeded the pointers are set for good. `users` says in an error what needs
 * the library, in the plural. */
mx_status mx_library_load(mx_library *library, const char *users);

/* Opens a module of our own, such as CUDA's. It looks beside the program or library that holds this code; failing
 * that, wherever the dynamic loader does. NULL leaves the reason in dlerror. */
void *mx_module_open(const char *name);
