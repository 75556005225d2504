#include "ndarray/io/dictionary.h"

enum { FIRST_SLOTS = 16, MANY_TEXTS = 16000 };

typedef struct mx_dictionary_slot {
    uint32_t hash, item; /* Items count from 1, and 0 marks a free slot. */
} slot;

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

/* It starts from the dictionary's address, so that no file can be made to collide. */
static uint32_t hash_of(const mx_dictionary *d, const char *text, size_t length) {
    uint64_t hash = mix((uintptr_t)d, length);
    uint32_t word = (uint8_t)text[0] | (uint32_t)(uint8_t)text[length / 2] << 8;
    if (length < sizeof word) return (uint32_t)mix(hash, word | (uint32_t)(uint8_t)text[length - (length > 0)] << 16);
    for (size_t at = 0; at < length; at += sizeof word) {
        memcpy(&word, text + (at + sizeof word < length ? at : length - sizeof word), sizeof word);
        hash = mix(hash, word);
    }
    return (uint32_t)mix(hash, 0);
}

/* The slot that holds a text, or the free one where it belongs. A text of NULL is known to be new. */
static slot *find(const mx_dictionary *d, uint32_t hash, const char *text) {
    for (size_t at = hash;; at++) {
        slot *s = &d->slots[at & (d->num_slots - 1)];
        if (!s->item || (text && s->hash == hash && !strcmp((char *)d->texts.data + d->starts[s->item - 1], text)))
            return s;
    }
}

/* Makes a table for the first `kept` texts, and as many more. */
static mx_status rebuild(mx_dictionary *d, size_t kept) {
    const size_t before = d->num_slots;
    size_t after = FIRST_SLOTS;
    while (after < 4 * kept) after *= 2;
    slot *old = d->slots, *slots = mx_alloc_zeroed(after, sizeof *slots);
    if (!slots) return MX_ERR_MEMORY;
    d->slots = slots;
    d->num_slots = after;
    for (size_t i = 0; i < before; i++)
        if (old[i].item && old[i].item <= kept) *find(d, old[i].hash, NULL) = old[i];
    mx_free(old);
    return MX_OK;
}

mx_status mx_dictionary_code(mx_dictionary *d, const char *text, size_t length, int32_t *code) {
    if (!d->is_closed && 2 * d->count >= d->num_slots) {
        d->is_closed = d->count >= d->reserved + MANY_TEXTS && 10 * d->count > 9 * d->lookups;
        MX_TRY(rebuild(d, d->is_closed ? d->reserved : d->count));
    }
    d->lookups++;
    const uint32_t hash = hash_of(d, text, length);
    slot *s = find(d, hash, text);
    *code = (int32_t)(s->item ? s->item - 1 : d->count);
    if (s->item) return MX_OK;
    if (d->count == INT32_MAX) return mx_fail(MX_ERR_FORMAT, "a column has too many different texts");
    if (!d->is_closed) {
        if (!mx_reserve(&d->starts, &d->capacity, d->count + 1, sizeof *d->starts)) return MX_ERR_MEMORY;
        d->starts[d->count] = d->texts.size;
        *s = (slot){hash, (uint32_t)d->count + 1};
    }
    d->count++;
    return mx_buffer_append(&d->texts, text, length + 1);
}

void mx_dictionary_free(mx_dictionary *d) {
    mx_buffer_free(&d->texts);
    mx_free(d->starts);
    mx_free(d->slots);
    *d = (mx_dictionary){0};
}
