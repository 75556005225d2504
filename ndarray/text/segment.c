/* Cuts a word into tokens, by BPE, WordPiece or Unigram. Ties and unknown text go as in the tokenizers library. */
#include "ndarray/text/vocabulary.h"

enum { LONGEST_WORD = 1 << 28, UNKNOWN_PENALTY = 10 };

static const mx_text nothing = {"", 0};

static mx_text part_of(mx_text text, size_t start, size_t end) { return (mx_text){text.data + start, end - start}; }

static size_t count_ids(const mx_segmenter *s) { return s->ids->size / sizeof(int32_t); }

static int32_t *ids_from(const mx_segmenter *s, size_t first) { return (int32_t *)s->ids->data + first; }

static mx_status emit(const mx_segmenter *s, int32_t id) { return mx_buffer_append(s->ids, &id, sizeof id); }

static mx_status emit_unknown(const mx_segmenter *s) {
    if (s->unk_id != MX_NO_TOKEN) return emit(s, s->unk_id);
    return s->needs_unk ? mx_fail(MX_ERR_FORMAT, "the vocabulary has no token for unknown text") : MX_OK;
}

static bool can_fall_back(const mx_segmenter *s, mx_text text) {
    for (size_t i = 0; s->byte_fallback && i < text.size; i++)
        if (s->vocabulary->byte_ids[(uint8_t)text.data[i]] == MX_NO_TOKEN) return false;
    return s->byte_fallback;
}

static mx_status emit_bytes(const mx_segmenter *s, mx_text text) {
    for (size_t i = 0; i < text.size; i++) MX_TRY(emit(s, s->vocabulary->byte_ids[(uint8_t)text.data[i]]));
    return MX_OK;
}

/* NULL if memory ran out. */
static void *take_scratch(const mx_segmenter *s, size_t bytes) {
    s->scratch->size = 0;
    return mx_buffer_extend(s->scratch, bytes) == MX_OK ? s->scratch->data : NULL;
}

/* Byte-pair encoding. A word starts as one token for each character. Neighbours are then merged until none can be: the
 * lowest rank first, and of equals the leftmost. The tokens form a linked list and the candidates wait in a heap, so a
 * word of n characters takes n log n steps. */

/* The character between `start` and `end`, with the prefix and suffix that its place calls for. */
static mx_status spell_character(const mx_segmenter *s, mx_text word, size_t start, size_t end, mx_text *out) {
    const size_t before = start > 0 ? s->prefix.size : 0, after = end == word.size ? s->suffix.size : 0;
    *out = part_of(word, start, end);
    if (before + after == 0) return MX_OK;
    char *spelling = take_scratch(s, before + out->size + after);
    if (!spelling) return MX_ERR_MEMORY;
    memcpy(spelling, s->prefix.data, before);
    memcpy(spelling + before, out->data, out->size);
    memcpy(spelling + before + out->size, s->suffix.data, after);
    *out = (mx_text){spelling, s->scratch->size};
    return MX_OK;
}

static mx_status emit_characters(const mx_segmenter *s, mx_text word) {
    bool owes_unknown = false;
    for (size_t start = 0, end; start < word.size; start = end) {
        end = mx_character_end(word, start);
        mx_text spelling;
        MX_TRY(spell_character(s, word, start, end, &spelling));
        const int32_t id = mx_vocabulary_find(s->vocabulary, spelling, nothing);
        if (id == MX_NO_TOKEN && can_fall_back(s, spelling)) {
            MX_TRY(emit_bytes(s, spelling));
            continue;
        }
        if (owes_unknown && (id != MX_NO_TOKEN || !s->fuse_unk)) MX_TRY(emit_unknown(s));
        owes_unknown = id == MX_NO_TOKEN;
        if (!owes_unknown) MX_TRY(emit(s, id));
    }
    return owes_unknown ? emit_unknown(s) : MX_OK;
}

typedef struct merger {
    const mx_vocabulary *vocabulary;
    int32_t *ids, *before, *after; /* By place. A token that was merged into the one before it is MX_NO_TOKEN. */
    int32_t count;
    uint64_t *heap; /* Of rank << 32 | place. */
    size_t waiting;
} merger;

static const mx_merge *merge_at(const merger *m, int32_t place) {
    if (place < 0 || m->ids[place] == MX_NO_TOKEN || m->after[place] == m->count) return NULL;
    return mx_vocabulary_merge(m->vocabulary, m->ids[place], m->ids[m->after[place]]);
}

static void offer(merger *m, int32_t place) {
    const mx_merge *merge = merge_at(m, place);
    if (!merge) return;
    const uint64_t candidate = (uint64_t)merge->rank << 32 | (uint32_t)place;
    size_t at = m->waiting++;
    for (; at > 0 && m->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = candidate;
}

static uint64_t take_least(merger *m) {
    const uint64_t least = m->heap[0], last = m->heap[--m->waiting];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < m->waiting; at = child) {
        child += child + 1 < m->waiting && m->heap[child + 1] < m->heap[child];
        if (m->heap[child] >= last) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return least;
}

static void merge_all(merger *m) {
    for (int32_t place = 0; place < m->count; place++) {
        m->before[place] = place - 1;
        m->after[place] = place + 1;
        offer(m, place);
    }
    while (m->waiting) {
        const uint64_t candidate = take_least(m);
        const int32_t place = (int32_t)(uint32_t)candidate;
        const mx_merge *merge = merge_at(m, place);
        if (!merge || (uint64_t)merge->rank != candidate >> 32) continue; /* One of the two has merged since. */
        const int32_t right = m->after[place];
        m->ids[place] = merge->result;
        m->ids[right] = MX_NO_TOKEN;
        m->after[place] = m->after[right];
        if (m->after[place] < m->count) m->before[m->after[place]] = place;
        offer(m, m->before[place]);
        offer(m, place);
    }
}

static mx_status segment_bpe(const mx_segmenter *s, mx_text word) {
    const int32_t whole = s->ignore_merges ? mx_vocabulary_find(s->vocabulary, word, nothing) : MX_NO_TOKEN;
    if (whole != MX_NO_TOKEN) return emit(s, whole);
    const size_t first = count_ids(s);
    MX_TRY(emit_characters(s, word));
    const size_t count = count_ids(s) - first;
    if (count < 2) return MX_OK;
    if (count > INT32_MAX) return mx_fail(MX_ERR_UNSUPPORTED, "a word has more than %d tokens", INT32_MAX);

    /* Each merge takes one candidate and offers two, so fewer than twice the count ever wait. */
    uint64_t *heap = take_scratch(s, 2 * count * (sizeof *heap + sizeof(int32_t)));
    if (!heap) return MX_ERR_MEMORY;
    int32_t *links = (int32_t *)(heap + 2 * count), *ids = ids_from(s, first);
    merge_all(&(merger){s->vocabulary, ids, links, links + count, (int32_t)count, heap, 0});
    size_t kept = 0;
    for (size_t place = 0; place < count; place++)
        if (ids[place] != MX_NO_TOKEN) ids[kept++] = ids[place];
    s->ids->size = (first + kept) * sizeof *ids;
    return MX_OK;
}

/* WordPiece takes the longest token that fits, again and again. If none does, the whole word is unknown. */
static mx_status segment_word_piece(const mx_segmenter *s, mx_text word) {
    size_t characters = 0;
    for (size_t at = 0; at < word.size; at = mx_character_end(word, at)) characters++;
    if (characters > s->max_input_chars_per_word) return emit_unknown(s);

    const size_t size_before = s->ids->size;
    for (size_t start = 0; start < word.size;) {
        mx_prefix_search search =
            mx_prefix_search_start(s->vocabulary, start ? s->prefix : nothing, part_of(word, start, word.size));
        int32_t longest = MX_NO_TOKEN;
        size_t size = 0;
        for (int32_t id; (id = mx_prefix_search_next(&search)) != MX_NO_TOKEN; size = search.size) longest = id;
        if (longest == MX_NO_TOKEN) {
            s->ids->size = size_before;
            return emit_unknown(s);
        }
        MX_TRY(emit(s, longest));
        start += size;
    }
    return MX_OK;
}

/* Unigram takes the tokens whose scores have the highest sum, by Viterbi's algorithm: going from left to right, it
 * keeps for each byte the best path that ends there. A character that is no token counts as unknown, below every token.
 */

typedef struct path {
    double score;
    uint32_t start, next; /* Where its last token starts; and on the best path, where the following token ends. */
    int32_t id;
    bool is_found;
} path;

static void relax(path *paths, size_t start, size_t end, int32_t id, double score) {
    score += paths[start].score;
    if (!paths[end].is_found || score > paths[end].score) paths[end] = (path){score, (uint32_t)start, 0, id, true};
}

static void find_best_paths(const mx_segmenter *s, mx_text word, path *paths) {
    const mx_vocabulary *v = s->vocabulary;
    for (size_t start = 0, end; start < word.size; start = end) {
        end = mx_character_end(word, start);
        bool is_known = false;
        mx_prefix_search search = mx_prefix_search_start(v, nothing, part_of(word, start, word.size));
        for (int32_t id; (id = mx_prefix_search_next(&search)) != MX_NO_TOKEN;) {
            relax(paths, start, start + search.size, id, v->scores[id]);
            is_known |= start + search.size == end;
        }
        if (!is_known) relax(paths, start, end, s->unk_id, v->least_score - UNKNOWN_PENALTY);
    }
}

static mx_status emit_whole(const mx_segmenter *s, mx_text text) {
    const int32_t id = mx_vocabulary_find(s->vocabulary, text, nothing);
    if (id != MX_NO_TOKEN) return emit(s, id);
    return can_fall_back(s, text) ? emit_bytes(s, text) : emit_unknown(s);
}

static mx_status segment_unigram(const mx_segmenter *s, mx_text word) {
    if (s->vocabulary->num_scores < s->vocabulary->size) return mx_fail(MX_ERR_FORMAT, "the vocabulary has no scores");
    path *paths = take_scratch(s, (word.size + 1) * sizeof *paths);
    if (!paths) return MX_ERR_MEMORY;
    memset(paths, 0, s->scratch->size);
    find_best_paths(s, word, paths);
    for (size_t end = word.size; end > 0; end = paths[end].start) paths[paths[end].start].next = (uint32_t)end;

    for (size_t start = 0, end; start < word.size; start = end) {
        end = paths[start].next;
        if (paths[end].id != s->unk_id) {
            MX_TRY(emit(s, paths[end].id));
            continue;
        }
        while (end < word.size && paths[paths[end].next].id == s->unk_id) end = paths[end].next;
        MX_TRY(emit_whole(s, part_of(word, start, end)));
    }
    return MX_OK;
}

mx_status mx_segment(const mx_segmenter *s, mx_text word) {
    if (word.size == 0) return MX_OK;
    if (word.size > LONGEST_WORD)
        return mx_fail(MX_ERR_UNSUPPORTED, "expected words of at most %d bytes, got %zu", LONGEST_WORD, word.size);
    switch (s->model) {
    case MX_BPE: return segment_bpe(s, word);
    case MX_WORD_PIECE: return segment_word_piece(s, word);
    case MX_UNIGRAM: return segment_unigram(s, word);
    default: return emit_whole(s, word);
    }
}
