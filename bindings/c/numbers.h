/* Lua numbers, held to the rule by which the cells of a file are stored. */
#pragma once

#include "bindings/c/glue.h"
#include "ndarray/io/cell.h"

/* Anything but a number is a missing value. */
mx_cell mxlua_to_cell(lua_State *L, int index);

void mxlua_open_numbers(lua_State *L);
