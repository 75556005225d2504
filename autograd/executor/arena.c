#include "autograd/executor/program.h"

mx_status mx_arena_create(mx_arena **out) {
    mx_arena *arena = mx_alloc_zeroed(1, sizeof *arena);
    if (!arena) return MX_ERR_MEMORY;
    *out = mx_arena_retain(arena);
    return MX_OK;
}

mx_arena *mx_arena_retain(mx_arena *arena) {
    arena->references++;
    return arena;
}

void mx_arena_release(mx_arena *arena) {
    if (!arena || --arena->references) return;
    for (size_t i = 0; i < arena->num_blocks; i++) mx_pool_release(arena->blocks[i].memory);
    mx_free(arena->blocks);
    mx_free(arena);
}

static size_t find_block(const mx_arena *arena, mx_context ctx) {
    size_t at = 0;
    while (at < arena->num_blocks && !mx_context_equal(arena->blocks[at].ctx, ctx)) at++;
    return at;
}

mx_status mx_arena_check_idle(const mx_arena *arena) {
    if (!arena->is_busy) return MX_OK;
    return mx_fail(MX_ERR_STATE, "this executor, or one that shares its memory, is in the middle of a run");
}

mx_status mx_arena_reserve(mx_arena *arena, mx_arena_region region) {
    const size_t at = find_block(arena, region.ctx);
    if (at < arena->num_blocks && arena->blocks[at].memory->bytes >= region.bytes) return MX_OK;
    MX_TRY(mx_arena_check_idle(arena));
    if (!mx_reserve(&arena->blocks, &arena->blocks_room, at + 1, sizeof *arena->blocks)) return MX_ERR_MEMORY;
    mx_block *grown;
    MX_TRY(mx_pool_acquire(region.ctx, region.bytes, &grown));
    if (at < arena->num_blocks)
        mx_pool_release(arena->blocks[at].memory);
    else
        arena->num_blocks++;
    arena->blocks[at] = (struct mx_arena_block){region.ctx, grown};
    arena->holder = NULL;
    return MX_OK;
}

char *mx_arena_base(const mx_arena *arena, mx_context ctx) {
    return arena->blocks[find_block(arena, ctx)].memory->data;
}
