/* A Lua VM with mx inside, for a host to embed. Build with `pkg-config --cflags --libs mxlua`.
 *
 * One thread at a time uses a VM, and any thread may; only mxlua_interrupt may overlap another call. A failure leaves
 * its message in mx_last_error(), and the VM usable. */
#ifndef MXLUA_H
#define MXLUA_H

#include <stdbool.h>

#include "mx.h"

struct lua_State;
typedef struct mxlua_vm mxlua_vm;

/* Receives text in pieces, with its newlines and with no zero at the end. It must not throw. */
typedef void mxlua_writer(void *context, const char *text, size_t size);

/* Start from zeros, which mean the defaults. mxlua_open copies what it needs. */
typedef struct mxlua_config {
    bool sandbox;           /* Scripts get no io, process control, debug, bytecode, modules or finalizers. */
    bool single_threaded;   /* Operators stay on the calling thread, as suits many VMs at once. */
    uint32_t time_limit_ms; /* For each call. */
    size_t memory_limit;    /* Bytes of Lua's heap, arrays, tapes and graphs together. */

    /* Where mx may load, and may also save, in a sandbox. Each list ends with NULL. By default, nowhere. */
    const char *const *readable_folders;
    const char *const *writable_folders;

    mxlua_writer *print; /* Takes the place of standard output, */
    mxlua_writer *log;   /* and of standard error, and receives warnings. */
    void *context;       /* For those two. */

    /* Later versions turn these into fields, so the size never changes. A library refuses one that it does not know. */
    uint64_t reserved[16];
} mxlua_config;

/* `config` may be NULL. A failure sets *out to NULL. */
MX_API mx_status mxlua_open(const mxlua_config *config, mxlua_vm **out);

/* Accepts NULL. Not during a call. Arrays that the host holds stay valid. */
MX_API void mxlua_close(mxlua_vm *vm);

MX_API mx_status mxlua_run_string(mxlua_vm *vm, const char *code);
MX_API mx_status mxlua_run_file(mxlua_vm *vm, const char *path);

/* An array crosses between host and VM as a new handle on the same elements, with no gradient or history. A Lua number
 * or boolean comes out as an array of no dimensions, and NULL goes in as nil. The caller owns all that comes out. */

/* Calls a global function. A failure leaves every entry of `outputs` NULL. */
MX_API mx_status mxlua_call(mxlua_vm *vm, const char *function, mx_ndarray *const *inputs, int num_inputs,
                            mx_ndarray **outputs, int num_outputs);

typedef enum mxlua_kind { MXLUA_NIL, MXLUA_BOOLEAN, MXLUA_INTEGER, MXLUA_NUMBER, MXLUA_STRING, MXLUA_ARRAY } mxlua_kind;

/* An argument or a result. Only the fields of its kind are read. A result that is a number has both `integer`, which
 * is 0 unless it is whole, and `number`. */
typedef struct mxlua_value {
    mxlua_kind kind;
    int64_t integer; /* Or a boolean. */
    double number;
    const char *text; /* A result's ends in a zero, which `size` does not count. */
    size_t size;      /* 0 in an argument means up to its first zero. */
    mx_ndarray *array;
} mxlua_value;

/* mxlua_call for values of any of those kinds. Release each result; a failure leaves them all nil. */
MX_API mx_status mxlua_call_values(mxlua_vm *vm, const char *function, const mxlua_value *arguments, int num_arguments,
                                   mxlua_value *results, int num_results);
MX_API void mxlua_value_release(mxlua_value *result); /* Leaves it nil. */

/* Set and get global variables. */
MX_API mx_status mxlua_set_array(mxlua_vm *vm, const char *name, mx_ndarray *array);
MX_API mx_status mxlua_get_array(mxlua_vm *vm, const char *name, mx_ndarray **out);

/* It borrows its inputs, and the VM takes over whatever it leaves in *output. To raise an error in the script, it
 * returns mx_set_last_error(...) or another call's failure. */
typedef mx_status mxlua_function(void *context, mx_ndarray *const *inputs, int num_inputs, mx_ndarray **output);

/* Makes a global function of it. */
MX_API mx_status mxlua_register(mxlua_vm *vm, const char *name, mxlua_function *function, void *context);

/* The same, with each call made through `caller`. Nothing may unwind through the VM, so this is where a language with
 * exceptions catches them. */
typedef mx_status mxlua_caller(mxlua_function *function, void *context, mx_ndarray *const *inputs, int num_inputs,
                               mx_ndarray **output);
MX_API mx_status mxlua_register_with_caller(mxlua_vm *vm, const char *name, mxlua_function *function, void *context,
                                            mxlua_caller *caller);

/* In C++, mxlua_register turns an exception into an error in the script. */
#ifdef __cpp_exceptions
extern "C++" {
#include <exception>

inline mx_status mxlua_call_and_catch(mxlua_function *function, void *context, mx_ndarray *const *inputs,
                                      int num_inputs, mx_ndarray **output) {
    try {
        return function(context, inputs, num_inputs, output);
    } catch (const std::exception &error) {
        return mx_set_last_error(MX_ERR_SCRIPT, error.what());
    } catch (...) {
        return mx_set_last_error(MX_ERR_SCRIPT, "it threw a C++ exception");
    }
}
}
#define mxlua_register(...) mxlua_register_with_caller(__VA_ARGS__, mxlua_call_and_catch)
#endif

/* Makes the call in progress, if there is one, end with MX_ERR_INTERRUPTED. Safe in any thread or signal handler, until
 * the VM is closed. */
MX_API void mxlua_interrupt(mxlua_vm *vm);

/* Replaces the config's limits for the calls that follow; 0 means none. Not during a call. If the VM already holds more
 * than the new limit, it can allocate nothing until its scripts let go of enough. */
MX_API mx_status mxlua_set_limits(mxlua_vm *vm, uint32_t time_limit_ms, size_t memory_limit);

/* The bytes that count against the memory limit now. */
MX_API size_t mxlua_memory_used(const mxlua_vm *vm);

/* For Lua's own API. Leave the state's allocator and hook as they are. */
MX_API struct lua_State *mxlua_state(mxlua_vm *vm);

/* lua_pcall on that state, under the VM's limits. A failure leaves neither results nor an error on the stack. */
MX_API mx_status mxlua_pcall(mxlua_vm *vm, int num_arguments, int num_results);

/* These two serve any state that has loaded mx. The first raises a Lua error if memory runs out. */
MX_API void mxlua_pusharray(struct lua_State *L, mx_ndarray *array);
MX_API mx_status mxlua_toarray(struct lua_State *L, int index, mx_ndarray **out);

/* For a host with a state of its own: luaL_requiref(L, "mx", luaopen_mx, 1). */
MX_API int luaopen_mx(struct lua_State *L);

#endif
