/* .mxlua files, which hold a graph and its weights. The caller owns each result. */
#ifndef MX_MODEL_H
#define MX_MODEL_H

#include "mx/symbol.h"

/* Gives what mx_exec_bind takes. The weights are mapped from the file where that is safe, and may be written. */
MX_API mx_status mx_model_load(const char *path, mx_symbol **symbol, mx_array_list **params);

/* The weights are copied, so the bytes are not needed afterwards. */
MX_API mx_status mx_model_load_memory(const void *bytes, size_t size, mx_symbol **symbol, mx_array_list **params);

/* Saves the graph with the `params` that it reads, as from mx_exec_params. The old file is replaced in one step. */
MX_API mx_status mx_model_save(const char *path, const mx_symbol *symbol, const mx_array_list *params);

/* Zeros for each input that the file lists, in order: with its name, its dtype, and the shape that it had at export. */
MX_API mx_status mx_model_inputs(const mx_symbol *symbol, mx_context ctx, mx_array_list **out);

#endif
