/* A file that Lua reads at any offset, for formats that are parsed there and whose tensors should stay out of it. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bindings/c/io/io.h"
#include "ndarray/io/elements.h"

#define BINARY "mx.BinaryFile"

enum { SELF = 1, OFFSET };

typedef struct binary_file {
    bool is_open, was_mapping_tried;
    int descriptor;
    int64_t size;
    mx_mapped_file *mapped;
} binary_file;

static int l_close(lua_State *L) {
    binary_file *file = luaL_checkudata(L, SELF, BINARY);
    mx_mapped_file_close(file->mapped);
    if (file->is_open) close(file->descriptor);
    *file = (binary_file){0};
    return 0;
}

/* open_binary(path): the file and its size. Messages do not name it. */
static int l_open_binary(lua_State *L) {
    const char *path = mxlua_check_path(L, 1, "load", MXLUA_READ);
    binary_file *file = mxlua_new_room(L, 1, sizeof *file);
    luaL_setmetatable(L, BINARY);
    const mx_status status = mx_open_file(path, &file->descriptor, &file->size);
    file->is_open = file->descriptor >= 0;
    mxlua_check(L, status);
    lua_pushinteger(L, file->size);
    return 2;
}

static binary_file *check_range(lua_State *L, int64_t bytes) {
    binary_file *file = luaL_checkudata(L, SELF, BINARY);
    const int64_t offset = luaL_checkinteger(L, OFFSET);
    if (!file->is_open || offset < 0 || bytes < 0 || offset > file->size || bytes > file->size - offset)
        mxlua_raise(L, "expected %I bytes at offset %I, but the file has %I", (lua_Integer)bytes, (lua_Integer)offset,
                    (lua_Integer)file->size);
    return file;
}

static void read_range(lua_State *L, char *to, int64_t bytes) {
    const binary_file *file = check_range(L, bytes);
    for (int64_t done = 0; done < bytes;) {
        const ssize_t got = pread(file->descriptor, to + done, (size_t)(bytes - done), lua_tointeger(L, OFFSET) + done);
        if (got == 0) mxlua_raise(L, "the file was cut short while it was read");
        if (got < 0 && errno != EINTR) mxlua_check(L, mx_system_failure());
        if (got > 0) done += got;
    }
}

/* Into a new string buffer, which is left open. */
static char *buffer_range(lua_State *L, luaL_Buffer *buffer, int64_t bytes) {
    check_range(L, bytes);
    char *text = luaL_buffinitsize(L, buffer, (size_t)bytes);
    read_range(L, text, bytes);
    return text;
}

/* file:read(offset, bytes): a string. */
static int l_read(lua_State *L) {
    const int64_t bytes = luaL_checkinteger(L, 3);
    luaL_Buffer buffer;
    buffer_range(L, &buffer, bytes);
    luaL_pushresultsize(&buffer, (size_t)bytes);
    return 1;
}

/* file:varints(offset, bytes, size): a string with the lowest `size` bytes of each of protobuf's varints there. */
static int l_varints(lua_State *L) {
    enum { GROUP_BITS = 7, MORE = 0x80, MOST_BITS = 64 };
    const int64_t bytes = luaL_checkinteger(L, 3), size = luaL_checkinteger(L, 4);
    luaL_argcheck(L, size > 0 && size <= (int64_t)sizeof(uint64_t), 4, "expected from 1 to 8");
    luaL_Buffer stored, elements;
    const unsigned char *text = (unsigned char *)buffer_range(L, &stored, bytes);
    luaL_buffinit(L, &elements);
    uint64_t value = 0;
    int shift = 0;
    for (int64_t i = 0; i < bytes && shift < MOST_BITS; i++) {
        value |= (uint64_t)(text[i] & (MORE - 1)) << shift;
        shift += GROUP_BITS;
        if (text[i] & MORE) continue;
        luaL_addlstring(&elements, (const char *)&value, (size_t)size);
        value = 0;
        shift = 0;
    }
    if (shift) mxlua_raise(L, "it is damaged: an integer does not end");
    luaL_pushresult(&elements);
    return 1;
}

/* The lease keeps the file whole from now on, but it may have been cut since it was opened. */
static mx_mapped_file *mapped_file(binary_file *file) {
    if (file->was_mapping_tried) return file->mapped;
    file->was_mapping_tried = true;
    mx_mapped_file *mapped = mx_mapped_file_open(file->descriptor);
    struct stat facts;
    if (fstat(file->descriptor, &facts) == 0 && facts.st_size >= file->size)
        file->mapped = mapped;
    else
        mx_mapped_file_close(mapped);
    return file->mapped;
}

static int64_t bytes_of(const mx_shape *shape, mx_dtype dtype) {
    return mx_shape_size(shape) * (int64_t)mx_dtype_size(dtype);
}

static int check_elements(lua_State *L, mx_ndarray *array) {
    const mx_stored_type type = {.dtype = array->dtype, .size = (uint8_t)mx_dtype_size(array->dtype)};
    mxlua_check(L, mx_decode_elements(mx_array_data(array), mx_shape_size(&array->shape), type));
    return 1;
}

/* file:elements(offset, shape, dtype): a host array, which is mapped if it is aligned and the file allows that. */
static int l_elements(lua_State *L) {
    const mx_shape shape = mxlua_check_shape(L, 3, "load");
    const mx_dtype dtype = mxlua_opt_dtype(L, 4, MX_FLOAT32, "load");
    mx_ndarray **slot = mxlua_new_array(L);
    binary_file *file = check_range(L, bytes_of(&shape, dtype));
    const uint64_t offset = (uint64_t)lua_tointeger(L, OFFSET);
    if (dtype != MX_BOOL && offset % mx_dtype_size(dtype) == 0)
        mxlua_check(L, mx_array_map(mapped_file(file), offset, &shape, dtype, slot));
    if (*slot) return 1;
    mx_ndarray *array = mxlua_push_empty(L, &shape, dtype, MX_HOST, "load");
    read_range(L, mx_array_data(array), bytes_of(&shape, dtype));
    return check_elements(L, array);
}

/* elements_of(string, shape, dtype): a host array with those bytes. */
static int l_elements_of(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    const mx_shape shape = mxlua_check_shape(L, 2, "load");
    const mx_dtype dtype = mxlua_opt_dtype(L, 3, MX_FLOAT32, "load");
    luaL_argcheck(L, (int64_t)size == bytes_of(&shape, dtype), 1, "expected as many bytes as the elements have");
    mx_ndarray *array = mxlua_push_empty(L, &shape, dtype, MX_HOST, "load");
    if (size) memcpy(mx_array_data(array), bytes, size);
    return check_elements(L, array);
}

void mxlua_open_binary(lua_State *L) {
    static const luaL_Reg functions[] = {{"open_binary", l_open_binary}, {"elements_of", l_elements_of}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"__gc", l_close}, {"__close", l_close},   {"close", l_close},
                                       {"read", l_read},  {"varints", l_varints}, {"elements", l_elements},
                                       {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
    mxlua_new_handle_type(L, BINARY, methods);
}
