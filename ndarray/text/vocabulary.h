/* A tokenizer's vocabulary and merges, and the models that cut a word into its tokens. */
#pragma once

#include "ndarray/io/buffer.h"

enum { MX_NO_TOKEN = -1 };

/* Borrowed bytes. */
typedef struct mx_text {
    const char *data;
    size_t size;
} mx_text;

typedef struct mx_token {
    uint32_t start, size; /* Of its spelling, in the vocabulary's `texts`. */
    int32_t id;
    uint32_t
        score_size; /* Unigram's score follows the spelling, as its file wrote it, so that saving changes no bit. */
} mx_token;

typedef struct mx_merge {
    int32_t left, right, result, rank; /* The lowest rank merges first. */
} mx_merge;

/* A hash table with linear probing, over the items of a list. */
typedef struct mx_index {
    struct mx_slot {
        uint32_t hash, item; /* Items count from 1, and 0 marks a free slot. */
    } * slots;
    uint32_t mask;
} mx_index;

/* Zeroed, it is empty. Add the tokens and index them, and then likewise any merges. */
typedef struct mx_vocabulary {
    mx_buffer texts;
    mx_token *tokens;
    double *scores; /* By id, for Unigram. */
    mx_merge *merges;
    size_t num_tokens, token_capacity, num_scores, score_capacity, num_merges, merge_capacity;

    mx_index by_spelling, by_pair;
    uint32_t *by_id;       /* Items of `tokens`, counted from 1; 0 where the ids have a gap. */
    size_t size;           /* One more than the highest id. */
    size_t longest;        /* Of the spellings, in bytes. */
    int32_t byte_ids[256]; /* Of the tokens <0x00> to <0xFF>. */
    double least_score;
} mx_vocabulary;

/* vocabulary.c */

void mx_vocabulary_free(mx_vocabulary *vocabulary); /* Frees what it holds. */

/* Makes a token of the bytes of `texts` from `start` on. Of two that are spelled alike, the later is found. */
mx_status mx_vocabulary_add(mx_vocabulary *vocabulary, size_t start, int32_t id);
mx_status mx_vocabulary_index(mx_vocabulary *vocabulary);

/* Adds the merge of the next rank. `right` loses as many bytes as a continuing token's prefix has. */
mx_status mx_vocabulary_add_merge(mx_vocabulary *vocabulary, mx_text left, mx_text right, size_t prefix_size);
mx_status mx_vocabulary_add_merge_line(mx_vocabulary *vocabulary, mx_text line, size_t prefix_size); /* "a b" */

/* SentencePiece has no list of merges: any two tokens merge if together they spell a third. This adds those of one. */
mx_status mx_vocabulary_add_splits(mx_vocabulary *vocabulary, int32_t id, int32_t rank);
mx_status mx_vocabulary_index_merges(mx_vocabulary *vocabulary);

/* The id of `head` followed by `tail`, or MX_NO_TOKEN. */
int32_t mx_vocabulary_find(const mx_vocabulary *vocabulary, mx_text head, mx_text tail);
const mx_token *mx_vocabulary_token(const mx_vocabulary *vocabulary, int64_t id);                  /* Or NULL. */
const mx_merge *mx_vocabulary_merge(const mx_vocabulary *vocabulary, int32_t left, int32_t right); /* Or NULL. */

static inline mx_text mx_token_spelling(const mx_vocabulary *vocabulary, const mx_token *token) {
    return (mx_text){token->size ? (const char *)vocabulary->texts.data + token->start : "", token->size};
}

/* Finds the tokens that are spelled as `head` and then the start of `text`, shortest first. */
typedef struct mx_prefix_search {
    const mx_vocabulary *vocabulary;
    mx_text head, text;
    uint64_t hash;
    size_t size; /* How much of `text` the last token covers. */
} mx_prefix_search;

mx_prefix_search mx_prefix_search_start(const mx_vocabulary *vocabulary, mx_text head, mx_text text);
int32_t mx_prefix_search_next(mx_prefix_search *search); /* MX_NO_TOKEN at the end. */

/* Where the UTF-8 character that starts at `at` ends. */
static inline size_t mx_character_end(mx_text text, size_t at) {
    do at++;
    while (at < text.size && (text.data[at] & 0xC0) == 0x80);
    return at;
}

/* vocabulary_json.c. The texts must be followed by a zero byte. */

/* Finds the values of model.vocab and model.merges in a tokenizer.json, and reads nothing else of it. One that is not
 * found is empty. */
void mx_tokenizer_json_locate(mx_text json, mx_text *vocab, mx_text *merges);

/* Adds the tokens of {"spelling": id, ...} or [["spelling", score], ...]. */
mx_status mx_vocabulary_read(mx_vocabulary *vocabulary, mx_text json);

/* Adds the merges of ["a b", ...] or [["a", "b"], ...]. */
mx_status mx_vocabulary_read_merges(mx_vocabulary *vocabulary, mx_text json, size_t prefix_size);

/* segment.c */

typedef enum mx_token_model { MX_BPE, MX_WORD_PIECE, MX_UNIGRAM, MX_WORD_LEVEL } mx_token_model;

/* The settings of a model, under tokenizer.json's names, and what it has produced. The owner frees the buffers. */
typedef struct mx_segmenter {
    const mx_vocabulary *vocabulary;
    mx_token_model model;
    mx_text prefix, suffix; /* Of a token that continues a word, and of one that ends it. */
    int32_t unk_id;
    bool needs_unk; /* Whether unknown text is an error without `unk_id`. BPE may leave it out instead. */
    bool fuse_unk, byte_fallback, ignore_merges;
    size_t max_input_chars_per_word;
    mx_buffer *ids, *scratch; /* The ids are int32_t. */
} mx_segmenter;

/* Appends the ids of a word, which is UTF-8. */
mx_status mx_segment(const mx_segmenter *segmenter, mx_text word);
