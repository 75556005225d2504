/* The memory of intermediate values: a block for each context. Frames that take turns may share one. */
#pragma once

#include "autograd/passes/plan_memory.h"
#include "ndarray/core/pool.h"

typedef struct mx_arena {
    int references;
    bool is_busy;       /* A run is under way. */
    const void *holder; /* The frame whose values it holds, if any. */
    struct mx_arena_block {
        mx_context ctx;
        mx_block *memory;
    } * blocks;
    size_t num_blocks, blocks_room;
} mx_arena;

mx_status mx_arena_create(mx_arena **out);
mx_arena *mx_arena_retain(mx_arena *arena);
void mx_arena_release(mx_arena *arena); /* Accepts NULL. */

/* Makes room for a region. Growing moves the block, and loses what it held. */
mx_status mx_arena_reserve(mx_arena *arena, mx_arena_region region);

/* Of a context that has been reserved. */
char *mx_arena_base(const mx_arena *arena, mx_context ctx);

/* Fails during a run, which an observer may not disturb. */
mx_status mx_arena_check_idle(const mx_arena *arena);
