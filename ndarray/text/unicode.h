/* Normalizing text, through utf8proc, which is loaded on first use. Each function appends UTF-8 to `out`, and refuses a
 * text that is not UTF-8. */
#pragma once

#include "ndarray/text/vocabulary.h"

/* NFD; with `is_compatible` NFKD; and with `is_composed` NFC or NFKC. */
mx_status mx_unicode_normalize(mx_text text, bool is_compatible, bool is_composed, mx_buffer *out);

/* Each character by itself, whatever the language and its neighbours. */
mx_status mx_unicode_lowercase(mx_text text, mx_buffer *out);

/* The columns that a text takes on a terminal. Any bytes are safe. */
mx_status mx_unicode_width(mx_text text, size_t *width);

/* Applies SentencePiece's compiled rules, the "precompiled charsmap". Any bytes are safe as `rules`. */
mx_status mx_unicode_apply_rules(mx_text text, mx_text rules, mx_buffer *out);
