/* Documents. The items of a container gather on a stack, and when it closes they move together into a block, where they
 * stay until the document is freed. A large object's members are followed there by a hash table of their keys. */
#include "ndarray/io/json.h"

enum { FIRST_BLOCK_BYTES = 1 << 10, LARGE_BLOCK_BYTES = 1 << 18, MOST_UNHASHED = 8 };

typedef struct mx_json_block {
    struct mx_json_block *older;
    size_t used, capacity;
    _Alignas(mx_json) char bytes[];
} block;

static void *allocate(mx_json_document *d, size_t bytes) {
    bytes = (bytes + _Alignof(mx_json) - 1) & ~(_Alignof(mx_json) - 1);
    if (!d->block || bytes > d->block->capacity - d->block->used) {
        size_t capacity = d->block ? 2 * d->block->capacity : FIRST_BLOCK_BYTES;
        if (capacity > LARGE_BLOCK_BYTES) capacity = LARGE_BLOCK_BYTES;
        if (capacity < bytes) capacity = bytes;
        block *added = mx_alloc(sizeof *added + capacity);
        if (!added) {
            d->status = MX_ERR_MEMORY;
            return NULL;
        }
        *added = (block){.older = d->block, .capacity = capacity};
        d->block = added;
    }
    d->block->used += bytes;
    return d->block->bytes + d->block->used - bytes;
}

void mx_json_free(mx_json_document *document) {
    for (block *b = document->block, *older; b; b = older) {
        older = b->older;
        mx_free(b);
    }
    mx_free(document->stack);
    *document = (mx_json_document){0};
}

/* Keys. */

/* A table probes linearly, and is at most half full. A slot holds the number of a member, from 1, or else 0. */
static size_t count_slots(size_t num_members) {
    return num_members <= MOST_UNHASHED ? 0 : (size_t)4 << (63 - __builtin_clzll(num_members - 1));
}

/* The table's address seeds the hash, so that no file can be written to make its keys collide. */
static size_t find_slot(const mx_json *members, const uint32_t *slots, size_t num_slots, const char *key) {
    uint64_t hash = (uintptr_t)slots;
    for (const char *letter = key; *letter; letter++) {
        hash = (hash ^ (uint8_t)*letter) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    while (slots[hash &= num_slots - 1] && strcmp(members[slots[hash] - 1].key, key) != 0) hash++;
    return hash;
}

/* `count` if the key is absent. */
static size_t find_in_order(const mx_json *members, size_t count, const char *key) {
    size_t index = 0;
    while (index < count && (*members[index].key != *key || strcmp(members[index].key, key) != 0)) index++;
    return index;
}

const mx_json *mx_json_get(const mx_json *object, const char *key) {
    const size_t count = mx_json_count_members(object), num_slots = count_slots(count);
    if (!count) return NULL;
    const uint32_t *slots = (const uint32_t *)(object->items + count);
    const size_t index = num_slots ? (size_t)slots[find_slot(object->items, slots, num_slots, key)] - 1
                                   : find_in_order(object->items, count, key);
    return index < count ? &object->items[index] : NULL;
}

/* Merges the members that have the same key, and gives how many are left. If that is all of them, their table is made.
 */
static size_t index_members(mx_json_document *d, mx_json *members, size_t count) {
    const size_t num_slots = count_slots(count);
    uint32_t *slots = memset(members + count, 0, num_slots * sizeof *slots);
    size_t kept = 0;
    for (const mx_json *member = members; member < members + count; member++) {
        uint32_t *slot = num_slots ? &slots[find_slot(members, slots, num_slots, member->key)] : NULL;
        if (slot && !*slot) *slot = (uint32_t)kept + 1;
        const size_t index = slot ? *slot - 1 : find_in_order(members, kept, member->key);
        if (index < kept && d->has_unique_keys)
            d->status = mx_fail(MX_ERR_FORMAT, "an object has the duplicate key '%.200s'", member->key);
        members[index] = *member;
        kept += index == kept;
    }
    return kept;
}

/* Building. */

static const char *copy_text(mx_json_document *d, const char *text, size_t size) {
    char *copy = d->status == MX_OK ? allocate(d, size + 1) : NULL;
    if (!copy) return NULL;
    if (size) memcpy(copy, text, size);
    copy[size] = '\0';
    return copy;
}

void mx_json_add(mx_json_document *document, const char *key, mx_json value) {
    value.key = key ? copy_text(document, key, strlen(key)) : NULL;
    if (value.kind == MX_JSON_STRING) value.text = copy_text(document, value.text, value.size);
    if (document->status != MX_OK) return;
    if (mx_reserve(&document->stack, &document->stack_capacity, document->stack_size + 1, sizeof value))
        document->stack[document->stack_size++] = value;
    else
        document->status = MX_ERR_MEMORY;
}

void mx_json_add_text(mx_json_document *document, const char *key, const char *text) {
    const size_t size = strlen(text);
    if (size > UINT32_MAX) document->status = mx_fail(MX_ERR_FORMAT, "a text of %zu bytes is too long for JSON", size);
    mx_json_add(document, key, (mx_json){MX_JSON_STRING, (uint32_t)size, .text = text});
}

void mx_json_add_integer(mx_json_document *document, const char *key, int64_t integer) {
    mx_json_add(document, key, (mx_json){MX_JSON_INTEGER, .integer = integer});
}

/* While a container is open, its `integer` keeps the `first_item` of the one around it. */
void mx_json_open(mx_json_document *document, const char *key, mx_json_kind kind) {
    mx_json_add(document, key, (mx_json){kind, .integer = (int64_t)document->first_item});
    document->first_item = document->stack_size;
}

void mx_json_close(mx_json_document *document) {
    if (document->status != MX_OK) return;
    mx_json *container = &document->stack[document->first_item - 1];
    const bool is_object = container->kind == MX_JSON_OBJECT;
    size_t count = document->stack_size - document->first_item;
    mx_json *items =
        allocate(document, count * sizeof *items + (is_object ? count_slots(count) * sizeof(uint32_t) : 0));
    if (!items) return;
    memcpy(items, container + 1, count * sizeof *items);
    const size_t kept = is_object ? index_members(document, items, count) : count;
    if (kept < count) count = index_members(document, items, kept);
    document->stack_size = document->first_item;
    document->first_item = (size_t)container->integer;
    container->items = items;
    container->size = (uint32_t)count;
}

void mx_json_close_or_omit(mx_json_document *document) {
    const bool is_empty = document->stack_size == document->first_item;
    mx_json_close(document);
    document->stack_size -= is_empty && document->status == MX_OK;
}
