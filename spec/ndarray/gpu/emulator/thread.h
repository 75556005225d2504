/* What the scheduler and a compiled kernel share. Read by both C and kernels. */
#ifndef EMULATOR_THREAD_H
#define EMULATOR_THREAD_H

#include <stddef.h>
#include <stdint.h>

typedef struct triple {
    unsigned x, y, z;
} triple;

typedef enum thread_state { THREAD_READY, THREAD_AT_BARRIER, THREAD_IN_EXCHANGE, THREAD_DONE } thread_state;

/* In an exchange, each lane in `mask` offers a value and receives that of lane `source`. */
typedef struct emulated_thread {
    triple index;
    unsigned lane;
    thread_state state;
    unsigned mask, source;
    unsigned ballot; /* The lanes that offered something other than 0. */
    uint64_t offered, received;
} emulated_thread;

typedef struct emulated_grid {
    triple block, block_size, size;
    emulated_thread *thread; /* The one that is running. */
    void *shared;            /* For `extern __shared__`. */
    void (*yield)(void);
} emulated_grid;

/* A program exports one of these for each kernel, as entry_<name>. */
typedef struct emulated_entry {
    void (*run)(emulated_grid *grid, const void *arguments);
    size_t argument_bytes;
    char *shared_begin, *shared_end; /* Every `__shared__` variable of the program. */
} emulated_entry;

#endif
