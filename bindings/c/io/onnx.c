/* Writes a Lua table as an ONNX model. The table mirrors ONNX's schema, whose descriptors say how to read each field.
 */
#include <protobuf-c/protobuf-c.h>
#include <string.h>

#include "bindings/c/io/io.h"
#include "ndarray/io/identify.h"
#include "ndarray/io/writer.h"

/* Generated at build time. */
extern const ProtobufCMessageDescriptor onnx__model_proto__descriptor;

/* The stack of l_stage_onnx. The messages point into MODEL and into what KEPT lists. */
enum { PATH = 1, MODEL, KEPT };

enum { MOST_SLOTS = 200 }; /* Each level of nesting takes one or two. */

static void keep(lua_State *L) { lua_rawseti(L, KEPT, (lua_Integer)lua_rawlen(L, KEPT) + 1); }

static void *kept_room(lua_State *L, size_t count, size_t size) {
    void *room = mxlua_new_room(L, count, size);
    keep(L);
    return room;
}

/* A string, or the elements of an array, which are not copied. */
static ProtobufCBinaryData read_bytes(lua_State *L) {
    if (lua_type(L, -1) == LUA_TSTRING) return (ProtobufCBinaryData){lua_rawlen(L, -1), (uint8_t *)lua_tostring(L, -1)};
    mx_ndarray **slot = mxlua_new_array(L);
    keep(L);
    mx_ndarray *array = mxlua_check_array(L, -1, "export_model");
    if (array->ctx.type != MX_CPU) mxlua_raise(L, "export_model: expected an array on the CPU");
    mxlua_check(L, mx_array_make_plain(array));
    *slot = mx_ndarray_retain(array);
    return (ProtobufCBinaryData){mx_array_bytes(*slot), mx_array_data(*slot)};
}

static ProtobufCMessage *read_message(lua_State *L, const ProtobufCMessageDescriptor *descriptor);

/* Stores the value on top of the stack as item `i`. ONNX's other types are in fields that we never write. */
static void read_item(lua_State *L, const ProtobufCFieldDescriptor *field, void *items, size_t i) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_INT32: ((int32_t *)items)[i] = (int32_t)luaL_checkinteger(L, -1); break;
    case PROTOBUF_C_TYPE_INT64: ((int64_t *)items)[i] = luaL_checkinteger(L, -1); break;
    case PROTOBUF_C_TYPE_FLOAT: ((float *)items)[i] = (float)luaL_checknumber(L, -1); break;
    case PROTOBUF_C_TYPE_STRING: ((const char **)items)[i] = mxlua_check_text(L, -1, "export_model", "name"); break;
    case PROTOBUF_C_TYPE_BYTES: ((ProtobufCBinaryData *)items)[i] = read_bytes(L); break;
    case PROTOBUF_C_TYPE_MESSAGE: ((ProtobufCMessage **)items)[i] = read_message(L, field->descriptor); break;
    default: mxlua_raise(L, "export_model: cannot write the field '%s'", field->name);
    }
}

static void read_field(lua_State *L, const ProtobufCFieldDescriptor *field, char *message) {
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        /* The quantifier of a `oneof` says which field is there; that of another field, whether it is. */
        const uint32_t presence = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field->id : true;
        if (field->quantifier_offset) memcpy(message + field->quantifier_offset, &presence, sizeof presence);
        read_item(L, field, message + field->offset, 0);
        return;
    }
    luaL_checktype(L, -1, LUA_TTABLE);
    const size_t count = lua_rawlen(L, -1);
    void *items = kept_room(L, count, sizeof(ProtobufCBinaryData)); /* The widest kind of item. */
    memcpy(message + field->quantifier_offset, &count, sizeof count);
    memcpy(message + field->offset, (void *)&items, sizeof items);
    for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, (lua_Integer)i + 1);
        read_item(L, field, items, i);
    }
}

static ProtobufCMessage *read_message(lua_State *L, const ProtobufCMessageDescriptor *descriptor) {
    luaL_checktype(L, -1, LUA_TTABLE);
    if (lua_gettop(L) > MOST_SLOTS) mxlua_raise(L, "export_model: the model is nested too deeply");
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    ProtobufCMessage *message = kept_room(L, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    for (unsigned i = 0; i < descriptor->n_fields; i++, lua_pop(L, 1))
        if (lua_getfield(L, -1, descriptor->fields[i].name) != LUA_TNIL)
            read_field(L, &descriptor->fields[i], (char *)message);
    return message;
}

typedef struct file_buffer {
    ProtobufCBuffer base;
    mx_writer *writer;
} file_buffer;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
    if (size) mx_writer_bytes(((file_buffer *)buffer)->writer, bytes, size);
}

/* stage_onnx(path, model): a writer that holds it. */
static int l_stage_onnx(lua_State *L) {
    const char *path = mxlua_check_path(L, PATH, "export_model", MXLUA_WRITE);
    mxlua_check(L, mx_check_extension(path, ".onnx .pb"));
    lua_settop(L, MODEL);
    lua_newtable(L);
    mx_writer **writer = mxlua_new_writer(L);
    lua_pushvalue(L, MODEL);
    const ProtobufCMessage *model = read_message(L, &onnx__model_proto__descriptor);
    const size_t size = protobuf_c_message_get_packed_size(model);
    if (size > INT32_MAX)
        mxlua_raise(L, "cannot save '%s': an ONNX file holds less than 2 GiB, and this graph takes %I bytes", path,
                    (lua_Integer)size);
    mxlua_check(L, mx_writer_open(path, writer));
    protobuf_c_message_pack_to_buffer(model, &(file_buffer){{append}, *writer}.base);
    lua_pop(L, 1);
    return 1;
}

void mxlua_open_onnx(lua_State *L) {
    lua_pushcfunction(L, l_stage_onnx);
    lua_setfield(L, -2, "stage_onnx");
}
