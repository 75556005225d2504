#include "ndarray/io/dictionary.h"

enum { FIRST_SLOTS = 16 };

typedef struct mx_dictionary_slot {
    uint32_t hash, item; /* Items count from 1, and 0 marks a free slot. */
} slot;

/* FNV-1a. It starts from the dictionary's address, so that no file can be made to collide. */
static uint32_t hash_of(const mx_dictionary *d, const char *text) {
    uint64_t hash = (uintptr_t)d;
    for (; *text; text++) hash = (hash ^ (uint8_t)*text) * 0x100000001B3;
    return (uint32_t)((hash ^ hash >> 29) * 0x9E3779B97F4A7C15 >> 32);
}

/* The slot that holds a text, or the free one where it belongs. A text of NULL is known to be new. */
static slot *find(const mx_dictionary *d, uint32_t hash, const char *text) {
    for (size_t at = hash;; at++) {
        slot *s = &d->slots[at & (d->num_slots - 1)];
        if (!s->item || (text && s->hash == hash && !strcmp((char *)d->texts.data + d->starts[s->item - 1], text)))
            return s;
    }
}

static mx_status grow(mx_dictionary *d) {
    const size_t before = d->num_slots, after = before ? 2 * before : FIRST_SLOTS;
    slot *old = d->slots, *slots = mx_alloc_zeroed(after, sizeof *slots);
    if (!slots) return MX_ERR_MEMORY;
    d->slots = slots;
    d->num_slots = after;
    for (size_t i = 0; i < before; i++)
        if (old[i].item) *find(d, old[i].hash, NULL) = old[i];
    mx_free(old);
    return MX_OK;
}

mx_status mx_dictionary_code(mx_dictionary *d, const char *text, int32_t *code) {
    if (2 * d->count >= d->num_slots) MX_TRY(grow(d));
    const uint32_t hash = hash_of(d, text);
    slot *s = find(d, hash, text);
    if (!s->item) {
        if (d->count == INT32_MAX) return mx_fail(MX_ERR_FORMAT, "a column has too many different texts");
        if (!mx_reserve(&d->starts, &d->capacity, d->count + 1, sizeof *d->starts)) return MX_ERR_MEMORY;
        d->starts[d->count] = d->texts.size;
        MX_TRY(mx_buffer_append(&d->texts, text, strlen(text) + 1));
        *s = (slot){hash, (uint32_t)++d->count};
    }
    *code = (int32_t)s->item - 1;
    return MX_OK;
}

void mx_dictionary_free(mx_dictionary *d) {
    mx_buffer_free(&d->texts);
    mx_free(d->starts);
    mx_free(d->slots);
    *d = (mx_dictionary){0};
}
