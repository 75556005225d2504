#include "ndarray/io/list.h"

#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

mx_status mx_array_list_create(mx_array_list **out) {
    mx_array_list *list = mx_alloc_zeroed(1, sizeof *list);
    if (!list) return MX_ERR_MEMORY;
    *out = list;
    return MX_OK;
}

void mx_array_list_free(mx_array_list *list) {
    if (!list) return;
    for (size_t i = 0; i < list->count; i++) {
        mx_free(list->entries[i].name);
        mx_free(list->entries[i].problem);
        mx_ndarray_release(list->entries[i].array);
    }
    for (size_t i = 0; i < list->metadata_count; i++) {
        mx_free(list->metadata[i].key);
        mx_free(list->metadata[i].value);
    }
    mx_free(list->metadata);
    mx_free(list->entries);
    mx_free(list);
}

mx_status mx_array_list_append(mx_array_list *list, const char *name, mx_ndarray *array) {
    if (list->count && !name != !list->entries[0].name)
        return mx_fail(MX_ERR_ARGUMENT, "either all the arrays of a list have names, or none has");
    if (!mx_reserve(&list->entries, &list->capacity, list->count + 1, sizeof *list->entries)) return MX_ERR_MEMORY;
    char *copy = name ? mx_strdup(name) : NULL;
    if (name && !copy) return MX_ERR_MEMORY;
    list->entries[list->count++] = (mx_array_entry){.name = copy, .array = mx_ndarray_retain(array)};
    return MX_OK;
}

mx_status mx_array_list_append_unread(mx_array_list *list, const char *name) {
    MX_TRY(mx_array_list_append(list, name, NULL));
    return (list->entries[list->count - 1].problem = mx_strdup(mx_last_error())) ? MX_OK : MX_ERR_MEMORY;
}

mx_status mx_array_list_check_whole(const mx_array_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i].problem) return mx_fail(MX_ERR_UNSUPPORTED, "%s", list->entries[i].problem);
    return MX_OK;
}

size_t mx_array_list_count(const mx_array_list *list) { return list->count; }

const char *mx_array_list_name(const mx_array_list *list, size_t index) {
    return index < list->count ? list->entries[index].name : NULL;
}

mx_ndarray *mx_array_list_array(const mx_array_list *list, size_t index) {
    return index < list->count ? list->entries[index].array : NULL;
}

const char *mx_array_list_problem(const mx_array_list *list, size_t index) {
    return index < list->count ? list->entries[index].problem : NULL;
}

/* From the end: of two arrays with one name, MXNet keeps the later. */
mx_ndarray *mx_array_list_find(const mx_array_list *list, const char *name) {
    for (size_t i = list->count; i-- > 0;)
        if (list->entries[i].name && strcmp(list->entries[i].name, name) == 0) return list->entries[i].array;
    return NULL;
}

/* Takes over `copy`, whose key or value is NULL if memory ran out. */
static mx_status add_copy(mx_array_list *list, mx_metadata copy) {
    if (!copy.key || !copy.value ||
        !mx_reserve(&list->metadata, &list->metadata_capacity, list->metadata_count + 1, sizeof *list->metadata)) {
        mx_free(copy.key);
        mx_free(copy.value);
        return MX_ERR_MEMORY;
    }
    list->metadata[list->metadata_count++] = copy;
    return MX_OK;
}

mx_status mx_array_list_add_metadata(mx_array_list *list, const char *key, const char *value) {
    if (!key || !value) return mx_fail(MX_ERR_ARGUMENT, "metadata needs a key and a value");
    return add_copy(list, (mx_metadata){mx_strdup(key), mx_strdup(value), 0});
}

mx_status mx_array_list_add_encoded(mx_array_list *list, const char *key, const void *value, size_t bytes) {
    char *copy = mx_alloc(bytes);
    return add_copy(list, (mx_metadata){mx_strdup(key), copy ? memcpy(copy, value, bytes) : NULL, bytes});
}

const char *mx_array_list_metadata_key(const mx_array_list *list, size_t index) {
    return index < list->metadata_count ? list->metadata[index].key : NULL;
}

const mx_metadata *mx_array_list_find_metadata(const mx_array_list *list, const char *key) {
    for (size_t i = list->metadata_count; i-- > 0;)
        if (strcmp(list->metadata[i].key, key) == 0) return &list->metadata[i];
    return NULL;
}

const char *mx_array_list_metadata(const mx_array_list *list, const char *key) {
    const mx_metadata *found = mx_array_list_find_metadata(list, key);
    return found && !found->encoded_bytes ? found->value : NULL;
}

void mx_array_list_drop_names(mx_array_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        mx_free(list->entries[i].name);
        list->entries[i].name = NULL;
    }
}

/* Entries and metadata both start with their text. */
static int compare_texts(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

void mx_array_list_sort(mx_array_list *list) {
    if (mx_array_list_name(list, 0)) qsort(list->entries, list->count, sizeof *list->entries, compare_texts);
    if (list->metadata_count) qsort(list->metadata, list->metadata_count, sizeof *list->metadata, compare_texts);
}

mx_status mx_array_list_sort_distinct(mx_array_list *list, mx_status refusal) {
    mx_array_list_sort(list);
    for (size_t i = 1; i < list->count; i++)
        if (strcmp(list->entries[i - 1].name, list->entries[i].name) == 0)
            return mx_fail(refusal, "two arrays are named '%.200s'", list->entries[i].name);
    return MX_OK;
}
