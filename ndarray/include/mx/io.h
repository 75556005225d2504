/* Arrays in files. What is loaded lives on cpu(0), and the caller owns it. */
#ifndef MX_IO_H
#define MX_IO_H

#include "mx/ndarray.h"

/* Arrays in order, all with names or all without. An entry may be NULL, which is MXNet's absent array. */
typedef struct mx_array_list mx_array_list;

MX_API mx_status mx_array_list_create(mx_array_list **out);
MX_API void mx_array_list_free(mx_array_list *list); /* Accepts NULL. */

/* Copies the name and retains the array. Either may be NULL. */
MX_API mx_status mx_array_list_append(mx_array_list *list, const char *name, mx_ndarray *array);

/* The list owns what these return. Past its end, and for a name that it lacks, they give NULL. */
MX_API size_t mx_array_list_count(const mx_array_list *list);
MX_API const char *mx_array_list_name(const mx_array_list *list, size_t index);
MX_API mx_ndarray *mx_array_list_array(const mx_array_list *list, size_t index);
MX_API mx_ndarray *mx_array_list_find(const mx_array_list *list, const char *name);

/* A member of a file that no dtype can hold, such as text, is a NULL entry. This gives its name
 * and the cause, and NULL for any other entry. A list that has such a member cannot be saved. */
MX_API const char *mx_array_list_problem(const mx_array_list *list, size_t index);

/* Text by key, which safetensors and GGUF files hold. Both are copied, and of two values with one key the later counts.
 * A GGUF file's other values are kept for saving, but read as NULL. */
MX_API mx_status mx_array_list_add_metadata(mx_array_list *list, const char *key, const char *value);
MX_API const char *mx_array_list_metadata_key(const mx_array_list *list, size_t index); /* NULL past the end. */
MX_API const char *mx_array_list_metadata(const mx_array_list *list, const char *key);  /* NULL if it lacks the key. */

/* A .params, .safetensors, .gguf, .npy, .npz or PyTorch file, recognised by its content. Quantized tensors become
 * float32. */
MX_API mx_status mx_arrays_load(const char *path, mx_array_list **out);
MX_API mx_status mx_arrays_load_memory(const void *bytes, size_t size, mx_array_list **out);

/* In the format that the extension names, or as .params if it names none. That of any other format, such as .csv, is
 * an error. The old file is replaced in one step. */
MX_API mx_status mx_arrays_save(const char *path, const mx_array_list *list);

/* MXNet's .params format, as any of its versions wrote it. */
MX_API mx_status mx_params_load(const char *path, mx_array_list **out);
MX_API mx_status mx_params_load_memory(const void *bytes, size_t size, mx_array_list **out);

/* Whatever happens, `path` holds the whole of the old file or the whole of the new one. */
MX_API mx_status mx_params_save(const char *path, const mx_array_list *list);

/* The IDX format of MNIST, plain or gzipped. 16-bit integers become int32. */
MX_API mx_status mx_idx_load(const char *path, mx_ndarray **out);

#endif
