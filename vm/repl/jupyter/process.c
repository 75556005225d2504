/* The kernel's two processes, and the descriptors between them. */
#include <errno.h>
#include <lauxlib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vm/repl/jupyter/jupyter.h"

enum { READ_END, WRITE_END, CHUNK_BYTES = 1 << 16 };

static int check_int(lua_State *L, int index) { return (int)luaL_checkinteger(L, index); }

static int push_three(lua_State *L, int first, int second, int third) {
    lua_pushinteger(L, first);
    lua_pushinteger(L, second);
    lua_pushinteger(L, third);
    return 3;
}

/* fork_relay(): in this process, true, the relay's id and the channel to it. In the relay, false, the other end of the
 * channel, and the pipes that have become this process's standard output and error. */
static int l_fork_relay(lua_State *L) {
    int channel[2], out[2], err[2];
    fflush(NULL);
    const bool is_ready =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0 && pipe(out) == 0 && pipe(err) == 0;
    const pid_t relay = is_ready ? fork() : -1;
    if (relay < 0) return luaL_error(L, "cannot start a process: %s", strerror(errno));
    lua_pushboolean(L, relay != 0);
    if (relay == 0) {
        /* Jupyter signals the whole group. The relay ends when the channel closes, so that no last words are lost. */
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
        close(channel[0]);
        return 1 + push_three(L, channel[1], out[READ_END], err[READ_END]);
    }
    dup2(out[WRITE_END], STDOUT_FILENO);
    dup2(err[WRITE_END], STDERR_FILENO);
    const int unused[] = {channel[1], out[READ_END], out[WRITE_END], err[READ_END], err[WRITE_END]};
    for (size_t i = 0; i < sizeof unused / sizeof *unused; i++) close(unused[i]);
    lua_pushinteger(L, relay);
    lua_pushinteger(L, channel[0]);
    return 3;
}

/* join_relay(id, channel): closes the channel, and waits. Says whether the relay ended well. */
static int l_join_relay(lua_State *L) {
    int status = -1;
    close(check_int(L, 2));
    while (waitpid(check_int(L, 1), &status, 0) < 0 && errno == EINTR) continue;
    lua_pushboolean(L, status == 0);
    return 1;
}

/* read_some(descriptor): waits for some bytes. A signal gives "", and the end gives nil. */
static int l_read_some(lua_State *L) {
    const int descriptor = check_int(L, 1);
    luaL_Buffer bytes;
    const ssize_t count = read(descriptor, luaL_buffinitsize(L, &bytes, CHUNK_BYTES), CHUNK_BYTES);
    if (count == 0 || (count < 0 && errno != EINTR)) return 0;
    luaL_pushresultsize(&bytes, count < 0 ? 0 : (size_t)count);
    return 1;
}

/* send_all(channel, bytes): no signal cuts it short. A channel that has closed takes nothing. */
static int l_send_all(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    for (size_t sent = 0; sent < size;) {
        const ssize_t count = send(check_int(L, 1), bytes + sent, size - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) break;
        if (count > 0) sent += (size_t)count;
    }
    return 0;
}

/* signal_session(id, is_fatal): from the relay, interrupts or ends the process that made it, if that still runs. */
static int l_signal_session(lua_State *L) {
    if (getppid() == check_int(L, 1)) kill(getppid(), lua_toboolean(L, 2) ? SIGTERM : SIGINT);
    return 0;
}

static int l_is_running(lua_State *L) {
    lua_pushboolean(L, kill(check_int(L, 1), 0) == 0 || errno != ESRCH);
    return 1;
}

static int l_process_id(lua_State *L) {
    lua_pushinteger(L, getpid());
    return 1;
}

static int l_program_path(lua_State *L) {
    luaL_Buffer path;
    const ssize_t length = readlink("/proc/self/exe", luaL_buffinitsize(L, &path, CHUNK_BYTES), CHUNK_BYTES);
    if (length < 0) return luaL_error(L, "cannot find this program: %s", strerror(errno));
    luaL_pushresultsize(&path, (size_t)length);
    return 1;
}

void mxlua_open_relay_process(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"fork_relay", l_fork_relay}, {"join_relay", l_join_relay},         {"read_some", l_read_some},
        {"send_all", l_send_all},     {"signal_session", l_signal_session}, {"is_running", l_is_running},
        {"process_id", l_process_id}, {"program_path", l_program_path},     {NULL, NULL},
    };
    luaL_setfuncs(L, functions, 0);
}
