/* What the bindings of images and of their queue share. */
#pragma once

#include "bindings/c/buffers.h"
#include "ndarray/image/augment.h"
#include "ndarray/image/codec.h"

/* Pushes an image that is still empty. The Lua value frees whatever is put there. */
mx_image *mxlua_new_image(lua_State *L);

/* Pushes an array with the pixels of such an image, as uint8 or for 16 bits int32, and frees the image. */
void mxlua_push_image(lua_State *L, mx_image *image, const char *who);

/* Reads an mx_colors at `index`, and `orient` after it. */
mx_decoding mxlua_check_decoding(lua_State *L, int index);

/* Pushes a copy of a list of edits, as mx/image/edits.lua makes them. */
const mx_edit *mxlua_check_edits(lua_State *L, int index, int *count);
