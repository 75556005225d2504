/* A hash map from names to numbers. It borrows its keys. A zeroed map is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mx/status.h"

typedef struct mx_map {
    bool by_address; /* The keys are any pointers, and are not read. */
    size_t count, capacity;
    struct mx_map_slot *slots;
} mx_map;

/* -1 if the key is absent. */
int mx_map_get(const mx_map *map, const void *key);
mx_status mx_map_set(mx_map *map, const void *key, int value);
void mx_map_clear(mx_map *map); /* Keeps its room, so as many keys fit again without a failure. */
void mx_map_free(mx_map *map);
