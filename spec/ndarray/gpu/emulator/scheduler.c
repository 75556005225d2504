/* Runs a grid, each thread as a fiber. A warp goes as far ahead of the others as it can, and blocks, warps and lanes
 * are taken now in one order and now in the other, so that a missing barrier reads poison. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "emulator.h"

/* Tops of stacks are staggered, or they would all share one set of the cache. */
enum { STACK_BYTES = (128 << 10) + 320, SAVED_REGISTERS = 6, MOST_ARGUMENT_BYTES = 32764, MOST_BLOCKS_ACROSS = 65535 };

typedef struct fiber {
    void *top; /* Where it resumes. */
    const void *stack;
    size_t stack_bytes;
} fiber;

static emulated_grid grid;
static emulated_thread threads[MOST_THREADS];
static fiber fibers[MOST_THREADS], scheduler;
static const emulated_entry *running;
static const void *running_arguments;

void switch_stacks(void **from, void *to);
__asm__(".pushsection .text\n.globl switch_stacks\n.hidden switch_stacks\nswitch_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n.popsection");

#ifndef __SANITIZE_ADDRESS__
#define __sanitizer_start_switch_fiber(kept, stack, bytes) ((void)(kept))
#define __sanitizer_finish_switch_fiber(kept, stack, bytes) ((void)(kept))
#endif

__attribute__((no_sanitize_address)) static void transfer(fiber *from, const fiber *to) {
    void *kept = NULL;
    __sanitizer_start_switch_fiber(&kept, to->stack, to->stack_bytes);
    switch_stacks(&from->top, to->top);
    __sanitizer_finish_switch_fiber(kept, NULL, NULL);
}

static void yield(void) {
    fiber *self = &fibers[grid.thread - threads];
    transfer(self, &scheduler);
}

static void serve(void) {
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_bytes);
    for (;;) {
        running->run(&grid, running_arguments);
        grid.thread->state = THREAD_DONE;
        yield();
    }
}

/* Gives a fiber, new or abandoned in a failed launch, a stack that returns into `serve`. */
static mx_status start(fiber *f) {
    if (!f->stack) {
        void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack == MAP_FAILED) return mx_fail(MX_ERR_MEMORY, "out of memory for a thread's stack");
        *f = (fiber){.stack = stack, .stack_bytes = STACK_BYTES - (size_t)(f - fibers) % 64 * 64};
    }
    ASAN_UNPOISON_MEMORY_REGION(f->stack, f->stack_bytes);
    void **end = (void **)((char *)f->stack + f->stack_bytes);
    end[-2] = (void *)serve;
    f->top = (void *)(end - 2 - SAVED_REGISTERS);
    return MX_OK;
}

static bool toss(void) {
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 63;
}

/* Completes the exchange that `lane` waits in, if every lane that it names has come to it. */
static bool exchange(emulated_thread *warp, unsigned lanes, unsigned lane) {
    const unsigned mask = warp[lane].mask;
    unsigned ballot = 0;
    for (unsigned i = 0; i < WARP; i++) {
        if (!(mask >> i & 1)) continue;
        if (i >= lanes || warp[i].state != THREAD_IN_EXCHANGE || warp[i].mask != mask) return false;
        ballot |= (unsigned)(warp[i].offered != 0) << i;
    }
    for (unsigned i = 0; i < lanes; i++) {
        if (!(mask >> i & 1)) continue;
        warp[i].received = mask >> warp[i].source & 1 ? warp[warp[i].source].offered : UINT64_MAX;
        warp[i].ballot = ballot;
        warp[i].state = THREAD_READY;
    }
    return mask != 0;
}

/* Until every lane has finished or waits at a barrier. */
static mx_status run_warp(emulated_thread *warp, unsigned lanes, bool backwards) {
    for (;;) {
        for (unsigned i = 0; i < lanes; i++) {
            grid.thread = &warp[backwards ? lanes - 1 - i : i];
            if (grid.thread->state == THREAD_READY) transfer(&scheduler, &fibers[grid.thread - threads]);
        }
        bool waiting = false, moved = false;
        for (unsigned i = 0; i < lanes; i++) {
            if (warp[i].state != THREAD_IN_EXCHANGE) continue;
            waiting = true;
            moved |= exchange(warp, lanes, i);
        }
        if (!waiting) return MX_OK;
        if (!moved) return mx_fail(MX_ERR_DEVICE, "a shuffle waits for a lane that never comes to it");
    }
}

/* Not by memset, since ASan keeps red zones between variables. */
static void poison(void *data, size_t bytes) {
    __asm__ volatile("rep stosb" : "+D"(data), "+c"(bytes) : "a"(POISON) : "memory");
}

static mx_status run_block(unsigned count) {
    const unsigned warps = (count + WARP - 1) / WARP;
    const bool backwards = toss();
    for (unsigned waiting = count; waiting;) {
        for (unsigned i = 0; i < count; i++) threads[i].state = THREAD_READY;
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = WARP * (backwards ? warps - 1 - i : i);
            MX_TRY(run_warp(&threads[first], count - first < WARP ? count - first : WARP, backwards));
        }
        waiting = 0;
        for (unsigned i = 0; i < count; i++) waiting += threads[i].state == THREAD_AT_BARRIER;
        if (waiting && waiting < count)
            return mx_fail(MX_ERR_DEVICE, "a thread has left while others are at a barrier");
    }
    return MX_OK;
}

static triple extent(const uint32_t axes[3]) { return (triple){axes[0], axes[1] ? axes[1] : 1, axes[2] ? axes[2] : 1}; }
static uint64_t volume(triple size) { return (uint64_t)size.x * size.y * size.z; }

static triple place(uint64_t number, triple size) {
    return (triple){(unsigned)(number % size.x), (unsigned)(number / size.x % size.y),
                    (unsigned)(number / size.x / size.y)};
}

static mx_status run_grid(size_t shared_bytes) {
    const unsigned count = (unsigned)volume(grid.block_size);
    for (unsigned i = 0; i < count; i++) {
        threads[i] = (emulated_thread){.index = place(i, grid.block_size), .lane = i % WARP};
        if (!fibers[i].top) MX_TRY(start(&fibers[i]));
    }
    const uint64_t blocks = volume(grid.size);
    const bool backwards = toss();
    for (uint64_t i = 0; i < blocks; i++) {
        grid.block = place(backwards ? blocks - 1 - i : i, grid.size);
        poison(running->shared_begin, (size_t)(running->shared_end - running->shared_begin));
        poison(grid.shared, shared_bytes);
        MX_TRY(run_block(count));
    }
    return MX_OK;
}

mx_status run_kernel(const mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, const void *arguments) {
    grid = (emulated_grid){.block_size = extent(geometry->threads), .size = extent(geometry->blocks), .yield = yield};
    running = kernel->entry;
    running_arguments = arguments;
    if (geometry->shared_bytes && !(grid.shared = malloc(geometry->shared_bytes)))
        return mx_fail(MX_ERR_MEMORY, "out of memory for a block");
    const mx_status status = run_grid(geometry->shared_bytes);
    free(grid.shared);
    if (status == MX_OK) return MX_OK;
    for (int i = 0; i < MOST_THREADS; i++) fibers[i].top = NULL;
    mx_error_prepend("kernel '%s': ", kernel->name);
    return status;
}

mx_status check_launch(const mx_gpu_kernel *kernel, const mx_gpu_geometry *geometry, size_t argument_bytes) {
    const triple blocks = extent(geometry->blocks), block = extent(geometry->threads);
    if (argument_bytes != kernel->entry->argument_bytes || argument_bytes > MOST_ARGUMENT_BYTES)
        return mx_fail(MX_ERR_ARGUMENT, "kernel '%s': takes %zu bytes of arguments, but was given %zu", kernel->name,
                       kernel->entry->argument_bytes, argument_bytes);
    if (geometry->shared_bytes > MOST_SHARED_BYTES)
        return mx_fail(MX_ERR_DEVICE, "kernel '%s': cannot have that much shared memory", kernel->name);
    if (!blocks.x || blocks.x > INT32_MAX || blocks.y > MOST_BLOCKS_ACROSS || blocks.z > MOST_BLOCKS_ACROSS ||
        !block.x || block.z > 64 || volume(block) > MOST_THREADS)
        return mx_fail(MX_ERR_DEVICE, "kernel '%s': cannot be launched as (%u, %u, %u) blocks of (%u, %u, %u) threads",
                       kernel->name, blocks.x, blocks.y, blocks.z, block.x, block.y, block.z);
    return MX_OK;
}
