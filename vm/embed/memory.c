/* The memory limit: Lua's share of the VM's account, and keeping garbage from using it up. */
#include <stdlib.h>

#include "vm/embed/vm.h"

enum { MOST_RESERVED = 256 << 10, RATIONS = 4, LEAST_GROWTH = 16 << 10 };

/* Calling a finalizer can itself take memory, and Lua skips one that it cannot call, which would leak an array. */
static bool may_grow(const mxlua_vm *vm, size_t bytes) {
    if (mx_account_allows(vm->account, bytes)) return true;
    const bool is_finalizing = vm->L && lua_gc(vm->L, LUA_GCISRUNNING) < 0;
    return is_finalizing && bytes <= MOST_RESERVED &&
           mx_account_used(vm->account) + bytes - vm->account->limit <= MOST_RESERVED;
}

void *mxlua_allocate(void *vm, void *block, size_t old_size, size_t size) {
    mx_account *account = ((mxlua_vm *)vm)->account;
    if (!block) old_size = 0;
    void *moved = NULL;
    if (size == 0)
        free(block);
    else if (size <= old_size || may_grow(vm, size - old_size))
        moved = realloc(block, size);
    if (moved || size == 0) account->outside += size - old_size;
    ((mxlua_vm *)vm)->ran_short |= size && !moved;
    return moved;
}

/* The top of the limit is held back and handed out a little for each call, so that after a script has filled the VM the
 * next one can still be compiled, and let go of something. */
void mxlua_ration_memory(mxlua_vm *vm) {
    const size_t limit = vm->config.memory_limit;
    const size_t reserve = limit / 16 < MOST_RESERVED ? limit / 16 : MOST_RESERVED;
    const size_t used = mx_account_used(vm->account), wanted = used + reserve / RATIONS;
    const size_t usual = limit - reserve, raised = wanted < limit ? wanted : limit;
    vm->account->limit = !limit ? SIZE_MAX : raised > usual ? raised : usual;
    if (used > usual - reserve) vm->least_used = 0; /* A full VM starts with a collection. */
}

/* Lua's last resort, an emergency collection, runs no finalizer and so frees no array. Hence a real one each time a
 * quarter of the free room has gone, and after a refusal. */
void mxlua_tend_memory(lua_State *L, mxlua_vm *vm) {
    mx_account *account = vm->account;
    const size_t used = mx_account_used(account);
    if (used < vm->least_used) vm->least_used = used;
    const size_t growth = used - vm->least_used;
    const bool is_due = growth > LEAST_GROWTH && growth > (vm->config.memory_limit - vm->least_used) / 4;
    if (!(is_due || account->has_refused) || lua_gc(L, LUA_GCISRUNNING) != 1) return;
    vm->met_limit |= account->has_refused;
    account->has_refused = false;
    lua_gc(L, LUA_GCCOLLECT);
    vm->least_used = mx_account_used(account);
}
