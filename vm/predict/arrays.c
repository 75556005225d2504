/* Errors, conversions and MXNDList. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

const char *MXGetLastError(void) { return mx_last_error(); }

mx_status refuse(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return mx_set_last_error(MX_ERR_ARGUMENT, text);
}

mx_status load_params(const void *bytes, int size, mx_array_list **out) {
    return size < 0 ? refuse("expected a size in bytes, got %d", size)
                    : mx_arrays_load_memory(bytes, (size_t)size, out);
}

mx_status narrow_shape(const mx_ndarray *array, uint32_t dims[MOST_DIMS]) {
    if (mx_ndarray_rank(array) > MOST_DIMS) return refuse("expected at most %d dimensions", MOST_DIMS);
    for (int axis = 0; axis < mx_ndarray_rank(array); axis++) {
        if (mx_ndarray_dims(array)[axis] > UINT32_MAX) return refuse("dimension %d does not fit in 32 bits", axis);
        dims[axis] = (uint32_t)mx_ndarray_dims(array)[axis];
    }
    return MX_OK;
}

mx_status copy_elements(mx_ndarray *to, const mx_ndarray *from) {
    const int64_t to_size = mx_ndarray_size(to), from_size = mx_ndarray_size(from);
    const mx_dtype dtype = mx_ndarray_dtype(to);
    void *elements = calloc((size_t)(to_size > from_size ? to_size : from_size) + 1, sizeof(double)); /* The widest. */
    mx_status status = elements ? mx_ndarray_read(from, elements, dtype, from_size) : out_of_memory();
    if (status == MX_OK) status = mx_ndarray_write(to, elements, dtype, to_size);
    free(elements);
    return status;
}

mx_status convert(mx_ndarray *array, mx_dtype dtype, mx_context ctx, mx_ndarray **out) {
    const mx_context here = mx_ndarray_context(array);
    if (mx_ndarray_dtype(array) == dtype && here.type == ctx.type && here.id == ctx.id) {
        *out = mx_ndarray_retain(array);
        return MX_OK;
    }
    const mx_status status = mx_ndarray_create(mx_ndarray_dims(array), mx_ndarray_rank(array), dtype, ctx, out);
    return status == MX_OK ? copy_elements(*out, array) : status;
}

typedef struct nd_list {
    mx_array_list *loaded;
    struct item {
        mx_ndarray *floats;
        void *data;
        uint32_t dims[MOST_DIMS];
    } items[];
} nd_list;

static mx_status make_item(mx_ndarray *array, struct item *item) {
    if (!array) return refuse("MXNDListCreate: the file holds an array that is absent");
    mx_status status = convert(array, MX_FLOAT32, mx_ndarray_context(array), &item->floats);
    if (status == MX_OK) status = mx_ndarray_data(item->floats, &item->data);
    return status == MX_OK ? narrow_shape(array, item->dims) : status;
}

int MXNDListCreate(const char *bytes, int size, NDListHandle *out, uint32_t *length) {
    mx_array_list *loaded = NULL;
    if (load_params(bytes, size, &loaded) != MX_OK) return -1;
    const size_t count = mx_array_list_count(loaded);
    nd_list *list = calloc(1, sizeof *list + count * sizeof *list->items);
    if (!list) {
        mx_array_list_free(loaded);
        return result_of(out_of_memory());
    }
    list->loaded = loaded;
    for (size_t i = 0; i < count; i++) {
        if (make_item(mx_array_list_array(loaded, i), &list->items[i]) == MX_OK) continue;
        MXNDListFree(list);
        return -1;
    }
    *out = list;
    *length = (uint32_t)count;
    return 0;
}

int MXNDListGet(NDListHandle handle, uint32_t index, const char **name, const float **data, const uint32_t **dims,
                uint32_t *rank) {
    const nd_list *list = handle;
    const size_t count = mx_array_list_count(list->loaded);
    if (index >= count) return result_of(refuse("MXNDListGet: expected an index below %zu, got %u", count, index));
    const char *stored = mx_array_list_name(list->loaded, index);
    *name = stored ? stored : "";
    *data = list->items[index].data;
    *dims = list->items[index].dims;
    *rank = (uint32_t)mx_ndarray_rank(list->items[index].floats);
    return 0;
}

int MXNDListFree(NDListHandle handle) {
    nd_list *list = handle;
    if (!list) return 0;
    for (size_t i = 0; i < mx_array_list_count(list->loaded); i++) mx_ndarray_release(list->items[i].floats);
    mx_array_list_free(list->loaded);
    free(list);
    return 0;
}
