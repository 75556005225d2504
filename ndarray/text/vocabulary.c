#include "ndarray/text/vocabulary.h"

#include <math.h>
#include <stdio.h>

enum {
    MOST_ITEMS = 1 << 24, /* Tokens, and merges. */
    MOST_UNUSED_IDS = 1 << 20,
    LONGEST_SPLIT = 1 << 10, /* Splitting a token takes the square of its length. */
    MOST_SHOWN = 80,
};

static const mx_text nothing = {"", 0};

void mx_vocabulary_free(mx_vocabulary *v) {
    mx_buffer_free(&v->texts);
    mx_free(v->tokens);
    mx_free(v->scores);
    mx_free(v->merges);
    mx_free(v->by_spelling.slots);
    mx_free(v->by_pair.slots);
    mx_free(v->by_id);
    *v = (mx_vocabulary){0};
}

/* FNV-1a, since a prefix search extends its hash byte by byte. It starts from the vocabulary's address, so that no file
 * can be made to collide. */
static uint64_t extend_hash(uint64_t hash, mx_text text) {
    for (size_t i = 0; i < text.size; i++) hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001B3;
    return hash;
}

static uint64_t start_hash(const mx_vocabulary *v, mx_text text) { return extend_hash((uintptr_t)v, text); }

static uint32_t finish_hash(uint64_t hash) { return (uint32_t)((hash ^ hash >> 29) * 0x9E3779B97F4A7C15 >> 32); }

/* At most half of the slots are ever taken. */
static mx_status make_index(mx_index *index, size_t count) {
    size_t slots = 1;
    while (slots <= 2 * count) slots *= 2;
    mx_free(index->slots);
    *index = (mx_index){mx_alloc_zeroed(slots, sizeof *index->slots), (uint32_t)slots - 1};
    return index->slots ? MX_OK : MX_ERR_MEMORY;
}

/* The slot that holds a spelling, or the free one where it belongs. */
static struct mx_slot *spelling_slot(const mx_vocabulary *v, uint32_t hash, mx_text head, mx_text tail) {
    for (uint32_t at = hash;; at++) {
        struct mx_slot *slot = &v->by_spelling.slots[at & v->by_spelling.mask];
        if (!slot->item) return slot;
        if (slot->hash != hash) continue;
        const mx_text text = mx_token_spelling(v, &v->tokens[slot->item - 1]);
        if (text.size == head.size + tail.size && memcmp(text.data, head.data, head.size) == 0 &&
            memcmp(text.data + head.size, tail.data, tail.size) == 0)
            return slot;
    }
}

static int32_t find_hashed(const mx_vocabulary *v, uint64_t hash, mx_text head, mx_text tail) {
    const uint32_t item = spelling_slot(v, finish_hash(hash), head, tail)->item;
    return item ? v->tokens[item - 1].id : MX_NO_TOKEN;
}

int32_t mx_vocabulary_find(const mx_vocabulary *v, mx_text head, mx_text tail) {
    if (head.size + tail.size > v->longest) return MX_NO_TOKEN;
    return find_hashed(v, extend_hash(start_hash(v, head), tail), head, tail);
}

const mx_token *mx_vocabulary_token(const mx_vocabulary *v, int64_t id) {
    return id >= 0 && (size_t)id < v->size && v->by_id[id] ? &v->tokens[v->by_id[id] - 1] : NULL;
}

mx_prefix_search mx_prefix_search_start(const mx_vocabulary *v, mx_text head, mx_text text) {
    return (mx_prefix_search){v, head, text, start_hash(v, head), 0};
}

int32_t mx_prefix_search_next(mx_prefix_search *s) {
    while (s->size < s->text.size && s->head.size + s->size < s->vocabulary->longest) {
        const size_t end = mx_character_end(s->text, s->size);
        s->hash = extend_hash(s->hash, (mx_text){s->text.data + s->size, end - s->size});
        s->size = end;
        const int32_t id = find_hashed(s->vocabulary, s->hash, s->head, (mx_text){s->text.data, end});
        if (id != MX_NO_TOKEN) return id;
    }
    return MX_NO_TOKEN;
}

mx_status mx_vocabulary_add(mx_vocabulary *v, size_t start, int32_t id) {
    if (v->num_tokens == MOST_ITEMS || v->texts.size > INT32_MAX)
        return mx_fail(MX_ERR_FORMAT, "expected at most %d tokens, of 2 GiB in all", MOST_ITEMS);
    if (!mx_reserve(&v->tokens, &v->token_capacity, v->num_tokens + 1, sizeof *v->tokens)) return MX_ERR_MEMORY;
    v->tokens[v->num_tokens++] = (mx_token){(uint32_t)start, (uint32_t)(v->texts.size - start), id, 0};
    return MX_OK;
}

mx_status mx_vocabulary_index(mx_vocabulary *v) {
    size_t size = 0;
    for (size_t i = 0; i < v->num_tokens; i++) {
        if ((size_t)v->tokens[i].id >= size) size = (size_t)v->tokens[i].id + 1;
        if (v->tokens[i].size > v->longest) v->longest = v->tokens[i].size;
    }
    if (size > v->num_tokens + MOST_UNUSED_IDS)
        return mx_fail(MX_ERR_FORMAT, "expected at most %d unused ids, got the id %zu among %zu tokens",
                       MOST_UNUSED_IDS, size - 1, v->num_tokens);
    MX_TRY(make_index(&v->by_spelling, v->num_tokens));
    if (!(v->by_id = mx_alloc_zeroed(size + 1, sizeof *v->by_id))) return MX_ERR_MEMORY;
    v->size = size;

    for (uint32_t i = 0; i < v->num_tokens; i++) {
        const mx_text text = mx_token_spelling(v, &v->tokens[i]);
        const uint32_t hash = finish_hash(start_hash(v, text));
        *spelling_slot(v, hash, text, nothing) = (struct mx_slot){hash, i + 1};
        v->by_id[v->tokens[i].id] = i + 1;
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[sizeof "<0xFF>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        v->byte_ids[byte] = mx_vocabulary_find(v, (mx_text){name, strlen(name)}, nothing);
    }
    v->least_score = INFINITY;
    for (size_t i = 0; i < v->num_scores; i++) v->least_score = fmin(v->least_score, v->scores[i]);
    return MX_OK;
}

static mx_status append_merge(mx_vocabulary *v, mx_merge merge) {
    if (v->num_merges == MOST_ITEMS) return mx_fail(MX_ERR_FORMAT, "expected at most %d merges", MOST_ITEMS);
    if (!mx_reserve(&v->merges, &v->merge_capacity, v->num_merges + 1, sizeof *v->merges)) return MX_ERR_MEMORY;
    v->merges[v->num_merges++] = merge;
    return MX_OK;
}

static int shown_size(mx_text text) { return text.size < MOST_SHOWN ? (int)text.size : MOST_SHOWN; }

static mx_status find_merged(const mx_vocabulary *v, mx_text head, mx_text tail, int32_t *id) {
    if ((*id = mx_vocabulary_find(v, head, tail)) != MX_NO_TOKEN) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "its vocabulary lacks '%.*s%.*s', which a merge needs", shown_size(head), head.data,
                   shown_size(tail), tail.data);
}

mx_status mx_vocabulary_add_merge(mx_vocabulary *v, mx_text left, mx_text right, size_t prefix_size) {
    if (right.size < prefix_size)
        return mx_fail(MX_ERR_FORMAT, "the merge of '%.*s' lacks the prefix", shown_size(right), right.data);
    mx_merge merge = {.rank = (int32_t)v->num_merges};
    MX_TRY(find_merged(v, left, nothing, &merge.left));
    MX_TRY(find_merged(v, right, nothing, &merge.right));
    MX_TRY(find_merged(v, left, (mx_text){right.data + prefix_size, right.size - prefix_size}, &merge.result));
    return append_merge(v, merge);
}

mx_status mx_vocabulary_add_merge_line(mx_vocabulary *v, mx_text line, size_t prefix_size) {
    const char *space = memchr(line.data, ' ', line.size);
    if (!space)
        return mx_fail(MX_ERR_FORMAT, "expected two tokens in a merge, got '%.*s'", shown_size(line), line.data);
    const size_t size = (size_t)(space - line.data);
    return mx_vocabulary_add_merge(v, (mx_text){line.data, size}, (mx_text){space + 1, line.size - size - 1},
                                   prefix_size);
}

mx_status mx_vocabulary_add_splits(mx_vocabulary *v, int32_t id, int32_t rank) {
    const mx_token *token = mx_vocabulary_token(v, id);
    if (!token) return MX_OK;
    if (token->size > LONGEST_SPLIT)
        return mx_fail(MX_ERR_FORMAT, "expected tokens of at most %d bytes, got %u", LONGEST_SPLIT, token->size);
    const mx_text text = mx_token_spelling(v, token);
    mx_prefix_search search = mx_prefix_search_start(v, nothing, text);
    for (int32_t left; (left = mx_prefix_search_next(&search)) != MX_NO_TOKEN && search.size < text.size;) {
        const int32_t right =
            mx_vocabulary_find(v, (mx_text){text.data + search.size, text.size - search.size}, nothing);
        if (right != MX_NO_TOKEN) MX_TRY(append_merge(v, (mx_merge){left, right, id, rank}));
    }
    return MX_OK;
}

static uint32_t hash_pair(const mx_vocabulary *v, int32_t left, int32_t right) {
    return finish_hash(((uintptr_t)v + ((uint64_t)left << 32 | (uint32_t)right)) * 0x9E3779B97F4A7C15);
}

static struct mx_slot *pair_slot(const mx_vocabulary *v, int32_t left, int32_t right) {
    const uint32_t hash = hash_pair(v, left, right);
    for (uint32_t at = hash;; at++) {
        struct mx_slot *slot = &v->by_pair.slots[at & v->by_pair.mask];
        if (!slot->item) return slot;
        const mx_merge *merge = &v->merges[slot->item - 1];
        if (slot->hash == hash && merge->left == left && merge->right == right) return slot;
    }
}

mx_status mx_vocabulary_index_merges(mx_vocabulary *v) {
    MX_TRY(make_index(&v->by_pair, v->num_merges));
    for (uint32_t i = 0; i < v->num_merges; i++) {
        const mx_merge merge = v->merges[i];
        *pair_slot(v, merge.left, merge.right) = (struct mx_slot){hash_pair(v, merge.left, merge.right), i + 1};
    }
    return MX_OK;
}

const mx_merge *mx_vocabulary_merge(const mx_vocabulary *v, int32_t left, int32_t right) {
    const uint32_t item = v->by_pair.slots ? pair_slot(v, left, right)->item : 0;
    return item ? &v->merges[item - 1] : NULL;
}
