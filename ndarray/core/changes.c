#include "ndarray/core/changes.h"

#include <string.h>

enum { LANES = 4 };

/* A step of the checksum. It is a bijection in each argument, so changing a single word always changes the result. */
static uint64_t absorb(uint64_t state, uint64_t word) {
    const uint64_t odd = 0x9E3779B97F4A7C15, sum = state + word * odd; /* 2^64 over the golden ratio. */
    return (sum << 29 | sum >> 35) * odd;
}

/* The lanes are independent, so the processor overlaps their multiplications and keeps up with memory. */
static uint64_t checksum(const char *bytes, size_t size) {
    uint64_t lanes[LANES] = {1, 2, 3, 4}, words[LANES], sum = 0;
    for (; size >= sizeof words; bytes += sizeof words, size -= sizeof words) {
        memcpy(words, bytes, sizeof words);
        for (int i = 0; i < LANES; i++) lanes[i] = absorb(lanes[i], words[i]);
    }
    memset(words, 0, sizeof words);
    memcpy(words, bytes, size);
    for (int i = 0; i < LANES; i++) sum = absorb(sum, absorb(lanes[i], words[i]));
    return sum;
}

static uint64_t checksum_of_view(const mx_ndarray *array) {
    return array->ctx.type == MX_CPU ? checksum(mx_array_data(array), mx_array_bytes(array)) : 0;
}

/* Stamps from before this call hold no checksum, so one is kept for them. Whoever has a stamp also holds the storage.
 */
void mx_array_expose(mx_ndarray *array) {
    mx_storage *storage = array->storage;
    if (storage->is_exposed || storage->is_frozen) return;
    if (storage->references > 1 && array->ctx.type == MX_CPU)
        storage->checksum_when_exposed = checksum(storage->data, storage->bytes);
    storage->is_exposed = true;
}

/* A stamp is the version plus something that depends on the storage's state: 0 while it is private, a checksum once it
 * is exposed, and 1 once it is frozen. The state may have moved on by the time that the stamp is checked. */
uint64_t mx_array_stamp(const mx_ndarray *array) {
    const mx_storage *storage = array->storage;
    if (storage->batch) return storage->version + mx_array_stamp(storage->batch);
    return storage->version + (storage->is_frozen ? 1 : storage->is_exposed ? checksum_of_view(array) : 0);
}

bool mx_array_is_as_stamped(const mx_ndarray *array, uint64_t stamp) {
    const mx_storage *storage = array->storage;
    if (storage->batch) return stamp == mx_array_stamp(array);
    const uint64_t added = stamp - storage->version, before = storage->checksum_when_exposed;
    if (added == 0) return !before || before == checksum(storage->data, storage->bytes);
    if (added == 1) return storage->is_frozen;
    return storage->is_exposed && added == checksum_of_view(array);
}

/* Blank and awaited are encoded as versions that counting never reaches, so any write clears them at no cost. */
static const uint64_t BLANK_VERSION = UINT64_C(1) << 60, AWAITED_VERSION = UINT64_C(1) << 61;

void mx_array_mark_blank(mx_ndarray *array) { array->storage->version = BLANK_VERSION; }

void mx_array_await_if_blank(mx_ndarray *array) {
    if (array->storage->version == BLANK_VERSION) array->storage->version = AWAITED_VERSION;
}

bool mx_array_is_awaited(const mx_ndarray *array) {
    return array->storage->version == AWAITED_VERSION && !array->storage->is_exposed;
}
