#include <string.h>

#include "autograd/trace/journal.h"

_Static_assert(sizeof(mx_listed_call) == 32 && sizeof(mx_listed_operand) == 24 + sizeof(mx_shape), "no padding");

static size_t calls_bytes(const mx_listing *l) { return l->num_calls * sizeof *l->calls; }
static size_t operands_bytes(const mx_listing *l) { return l->num_operands * sizeof *l->operands; }

static bool same_bytes(const void *a, const void *b, size_t bytes) { return !bytes || memcmp(a, b, bytes) == 0; }

bool mx_listings_equal(const mx_listing *a, const mx_listing *b) {
    return a->num_calls == b->num_calls && a->num_operands == b->num_operands && a->attrs_bytes == b->attrs_bytes &&
           same_bytes(a->operands, b->operands, operands_bytes(a)) && same_bytes(a->calls, b->calls, calls_bytes(a)) &&
           same_bytes(a->attrs, b->attrs, a->attrs_bytes);
}

static uint64_t hash_words(uint64_t hash, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        hash = (hash << 5 | hash >> 59) ^ word * 0x9e3779b97f4a7c15U;
    }
    return hash;
}

uint64_t mx_listing_hash(const mx_listing *l) {
    const uint64_t of_calls = hash_words(0, l->calls, calls_bytes(l));
    return hash_words(hash_words(of_calls, l->operands, operands_bytes(l)), l->attrs, l->attrs_bytes);
}

static void *copy_of(const void *data, size_t bytes) {
    void *copy = mx_alloc(bytes + 1);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

mx_status mx_listing_copy(const mx_listing *listing, mx_listing *copy) {
    *copy = *listing;
    copy->calls = copy_of(listing->calls, calls_bytes(listing));
    copy->operands = copy_of(listing->operands, operands_bytes(listing));
    copy->attrs = copy_of(listing->attrs, listing->attrs_bytes);
    return copy->calls && copy->operands && copy->attrs ? MX_OK : MX_ERR_MEMORY;
}

void mx_listing_free(mx_listing *listing) {
    mx_free(listing->calls);
    mx_free(listing->operands);
    mx_free(listing->attrs);
}
