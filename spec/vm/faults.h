/* What the tests of faults share. They sample by MXLUA_FAULTS_SEED, or with MXLUA_FAULTS=all leave nothing out. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "host.h"
#include "vm/embed/vm.h"

static inline bool is_exhaustive(void) {
    const char *extent = getenv("MXLUA_FAULTS");
    return extent && strcmp(extent, "all") == 0;
}

static inline int64_t setting(const char *variable, int64_t preset) {
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 10) : preset;
}

static inline void discard_text(void *context, const char *text, size_t size) {}

/* A VM that finds spec/support, and prints nothing. */
static inline mxlua_vm *open_spec_vm(size_t memory_limit) {
    mxlua_vm *vm = open_vm((mxlua_config){
        .single_threaded = true, .memory_limit = memory_limit, .print = discard_text, .log = discard_text});
    RUNS(vm, "package.path = [[" SOURCE_ROOT "/?.lua;]] .. package.path");
    return vm;
}

/* Closes a VM, and says whether all that the runtime allocated for it has been freed. */
static inline bool closes_whole(mxlua_vm *vm) {
    mx_account *account = vm->account;
    account->held++; /* So that it outlasts the VM. */
    mxlua_close(vm);
    const bool is_whole = account->held == 1;
    mx_account_close(account);
    return is_whole && mx_memory_live() == 0;
}

static inline lua_Integer global_integer(mxlua_vm *vm, const char *name) {
    lua_getglobal(vm->L, name);
    const lua_Integer value = lua_tointeger(vm->L, -1);
    lua_pop(vm->L, 1);
    return value;
}

static inline void enter_scratch(void) {
    char name[] = "faults.XXXXXX";
    CHECK(mkdtemp(name) && chdir(name) == 0);
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    return remove(path);
}

static inline void leave_scratch(void) {
    char folder[PATH_MAX];
    CHECK(getcwd(folder, sizeof folder) && chdir("..") == 0);
    CHECK(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}
