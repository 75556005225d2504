#include "autograd/graph/map.h"

#include <string.h>

#include "ndarray/base/alloc.h"

typedef struct mx_map_slot {
    const void *key;
    int value;
} slot;

static uint64_t mix(uint64_t bits) {
    bits *= 0x9e3779b97f4a7c15U;
    return bits ^ bits >> 32;
}

/* The table's address is the seed, so that no file can be written to make its names collide. */
static uint64_t hash(const mx_map *map, const void *key) {
    if (map->by_address) return mix((uintptr_t)key);
    uint64_t bits = (uintptr_t)map->slots;
    for (const unsigned char *letter = key; *letter; letter++) bits = mix(bits ^ *letter);
    return bits;
}

/* The key's slot, or the empty one where it belongs. */
static slot *find(const mx_map *map, const void *key) {
    for (uint64_t at = hash(map, key);; at++) {
        slot *s = &map->slots[at & (map->capacity - 1)];
        if (!s->key || s->key == key || (!map->by_address && strcmp(s->key, key) == 0)) return s;
    }
}

int mx_map_get(const mx_map *map, const void *key) {
    const slot *s = map->count ? find(map, key) : NULL;
    return s && s->key ? s->value : -1;
}

static bool grow(mx_map *map) {
    mx_map grown = *map;
    grown.capacity = map->capacity ? 2 * map->capacity : 16;
    grown.slots = mx_alloc_zeroed(grown.capacity, sizeof *grown.slots);
    if (!grown.slots) return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key) *find(&grown, map->slots[i].key) = map->slots[i];
    mx_free(map->slots);
    *map = grown;
    return true;
}

mx_status mx_map_set(mx_map *map, const void *key, int value) {
    if (2 * map->count >= map->capacity && !grow(map)) return MX_ERR_MEMORY;
    slot *s = find(map, key);
    map->count += !s->key;
    *s = (slot){key, value};
    return MX_OK;
}

void mx_map_clear(mx_map *map) {
    if (map->count) memset(map->slots, 0, map->capacity * sizeof *map->slots);
    map->count = 0;
}

void mx_map_free(mx_map *map) { mx_free(map->slots); }
