/* Parts of the runtime that bring large libraries with them, and so are loaded on first use. */
#pragma once

/* Looks beside the program or library that holds this code; failing that, wherever the dynamic loader does. NULL leaves
 * the reason in dlerror. */
void *mx_module_open(const char *name);
