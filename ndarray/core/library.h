/* A system library that few jobs need. It is loaded on first use, so that the others start without it. */
#pragma once

#include <stdbool.h>

#include "mx/status.h"

typedef struct mx_library_symbol {
    const char *name;
    void *pointer; /* The address of the function pointer that receives it. */
} mx_library_symbol;

typedef struct mx_library {
    const char *file;
    const mx_library_symbol *symbols; /* Ended by a zeroed one. */
    _Atomic bool is_loaded;
} mx_library;

/* Any thread may call it, and once it has succeeded the pointers are set for good. `users` says in an error what needs
 * the library, in the plural. */
mx_status mx_library_load(mx_library *library, const char *users);
