/* Room on the C stack. Lua's limit of 200 nested C calls protects only a stack of some hundreds of KB, so a script that
 * recursed through string.gsub would overflow a small thread's, or a fiber's. There, the VM runs on a stack of its own.
 */
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "vm/embed/vm.h"

enum { ENOUGH_BYTES = 768 << 10, OWN_BYTES = 4 << 20, GUARD_BYTES = 256 << 10 };

/* False on a fiber too, whose size nobody can tell. */
static bool thread_has_room(void) {
    static _Thread_local struct {
        void *lowest;
        size_t bytes;
    } stack;
    pthread_attr_t attributes;
    if (!stack.bytes && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &stack.lowest, &stack.bytes);
        pthread_attr_destroy(&attributes);
    }
    const uintptr_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.lowest;
    return left >= ENOUGH_BYTES && left <= stack.bytes;
}

static bool map_stack(mxlua_vm *vm) {
    char *start = mmap(NULL, OWN_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (start == MAP_FAILED) return false;
    if (mprotect(start + GUARD_BYTES, OWN_BYTES - GUARD_BYTES, PROT_READ | PROT_WRITE) == 0)
        vm->stack = start;
    else
        munmap(start, OWN_BYTES);
    return vm->stack;
}

/* makecontext can pass no pointer. */
static _Thread_local struct {
    void (*function)(void *);
    void *argument;
} pending;

static void call_pending(void) { pending.function(pending.argument); }

static __attribute__((noinline)) void call_on_own_stack(mxlua_vm *vm, void (*function)(void *), void *argument) {
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = vm->stack, .ss_size = OWN_BYTES};
    callee.uc_link = &caller;
    makecontext(&callee, call_pending, 0);
    pending.function = function;
    pending.argument = argument;
    vm->is_on_own_stack = true;
    swapcontext(&caller, &callee);
    vm->is_on_own_stack = false;
}

bool mxlua_call_with_room(mxlua_vm *vm, void (*function)(void *), void *argument) {
    if (vm->is_on_own_stack || thread_has_room())
        function(argument);
    else if (vm->stack || map_stack(vm))
        call_on_own_stack(vm, function, argument);
    else
        return false;
    return true;
}

void mxlua_free_stack(mxlua_vm *vm) {
    if (vm->stack) munmap(vm->stack, OWN_BYTES);
}
