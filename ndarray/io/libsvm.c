#include "ndarray/io/libsvm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/cpu.h"
#include "ndarray/base/watch.h"
#include "ndarray/core/sparse.h"
#include "ndarray/io/cell.h"
#include "ndarray/io/reader.h"

enum { QUOTED_BYTES = 40, LINES_PER_POLL = 4096 };

#define BLANKS " \t"
#define WORD_ENDS BLANKS "\r\n#"
#define WEIGHT_ADVICE "; if that is label:weight, give weighted = true"

/* Room for one element of the result's dtype. */
typedef struct element {
    _Alignas(8) char bytes[8];
} element;

typedef struct feature {
    int64_t index;
    element value;
} feature;

typedef struct sample {
    element label;
    double weight;
    int64_t query, end; /* Of its features. */
} sample;

typedef struct parser {
    mx_libsvm_options options;
    int64_t widest, line;
    mx_libsvm result;
    mx_buffer text;
    const char *word, *next; /* The start of the word at hand, and how far it has been read. */
    feature *features;
    sample *samples;
    size_t num_features, num_samples, features_room, samples_room;
    size_t num_weights;
    bool has_certain_weight, has_queries;
    int64_t doubtful_line;    /* The first whose label:weight could be a feature, or 0. */
    unsigned doubtful_labels; /* A bit each for 0, 1 and any other. */
} parser;

static mx_status refuse_word(const parser *p, const char *expected) {
    const size_t length = strcspn(p->word, WORD_ENDS);
    return mx_fail(MX_ERR_FORMAT, "expected %s, got '%.*s%s'", expected, (int)mx_min((int64_t)length, QUOTED_BYTES),
                   p->word, length > QUOTED_BYTES ? "..." : "");
}

static bool is_word_over(const parser *p) { return strchr(WORD_ENDS, *p->next) != NULL; }

/* False at the end of the line, or of all but its comment. */
static bool start_word(parser *p) {
    p->word = p->next += strspn(p->next, BLANKS);
    return !is_word_over(p);
}

static bool skip(parser *p, const char *text) {
    if (strncmp(p->next, text, strlen(text)) != 0) return false;
    p->next += strlen(text);
    return true;
}

static bool read_number(parser *p, mx_cell *number) {
    const char *start = p->next;
    if ((unsigned char)*start > ' ') *number = mx_cell_parse(start, &p->next);
    return p->next > start;
}

static bool read_count(parser *p, int64_t *count) {
    const char *start = p->next;
    for (*count = 0; *p->next >= '0' && *p->next <= '9'; p->next++)
        if (__builtin_mul_overflow(*count, 10, count) || __builtin_add_overflow(*count, *p->next - '0', count))
            return false;
    return p->next > start;
}

static mx_status store(const parser *p, mx_cell cell, element *to) {
    const mx_dtype dtype = p->options.dtype;
    if (mx_cell_store(cell, dtype, p->options.is_dtype_requested, to)) return MX_OK;
    char expected[64];
    snprintf(expected, sizeof expected, "a %snumber that %s holds", mx_dtype_is_float(dtype) ? "" : "whole ",
             mx_dtype_name(dtype));
    refuse_word(p, expected);
    mx_error_append("%s", mx_cell_advice(dtype, p->options.is_dtype_requested));
    return MX_ERR_FORMAT;
}

static mx_status read_feature(parser *p) {
    feature f = {0};
    mx_cell value;
    if (!read_count(p, &f.index) || !skip(p, ":") || !read_number(p, &value) || !is_word_over(p))
        return refuse_word(p, "index:value, such as 3:0.5");
    const int64_t limit = p->options.width == MX_UNKNOWN ? MX_MAX_ELEMENTS : p->options.width;
    if (f.index >= limit)
        return mx_fail(MX_ERR_FORMAT, "index %" PRId64 " is out of range: expected 0 to %" PRId64 "%s", f.index,
                       limit - 1,
                       f.index == p->options.width ? "; a file that counts from 1 needs one more column" : "");
    MX_TRY(store(p, value, &f.value));
    if (!mx_reserve(&p->features, &p->features_room, p->num_features + 1, sizeof f)) return MX_ERR_MEMORY;
    p->features[p->num_features++] = f;
    p->widest = mx_max(p->widest, f.index + 1);
    return MX_OK;
}

static int compare_indices(const void *a, const void *b) {
    const int64_t first = ((const feature *)a)->index, second = ((const feature *)b)->index;
    return (first > second) - (first < second);
}

static mx_status put_in_order(parser *p, size_t first) {
    feature *features = p->features;
    size_t ordered = first + 1;
    while (ordered < p->num_features && features[ordered - 1].index < features[ordered].index) ordered++;
    if (ordered >= p->num_features) return MX_OK;
    qsort(features + first, p->num_features - first, sizeof *features, compare_indices);
    for (size_t i = first + 1; i < p->num_features; i++)
        if (features[i - 1].index == features[i].index)
            return mx_fail(MX_ERR_FORMAT, "index %" PRId64 " comes twice", features[i].index);
    return MX_OK;
}

/* A line that lacks its label starts with a feature, which looks like label:weight. The signs are a blank where the
 * label should be, or an index that is lower than the next. */
static mx_status note_weight(parser *p, bool is_indented, int64_t label) {
    p->num_weights++;
    if (p->options.is_weighted) return MX_OK;
    const bool is_index = p->word[strspn(p->word, "0123456789")] == ':';
    if (is_index && is_indented) {
        refuse_word(p, "a label before the features");
        mx_error_append(WEIGHT_ADVICE);
        return MX_ERR_FORMAT;
    }
    if (is_index) p->doubtful_labels |= 1U << mx_min(label, 2);
    if (!is_index || (start_word(p) && strtoll(p->word, NULL, 10) <= label))
        p->has_certain_weight = true;
    else if (!p->doubtful_line)
        p->doubtful_line = p->line;
    return MX_OK;
}

static mx_status read_sample(parser *p, bool is_indented) {
    sample s = {0};
    const size_t first = p->num_features;
    mx_cell label, weight = mx_cell_of_integer(1);
    const bool has_label = read_number(p, &label), has_weight = has_label && skip(p, ":");
    if (!has_label || (has_weight && !read_number(p, &weight)) || !is_word_over(p))
        return refuse_word(p, "one number as a label, or label:weight");
    MX_TRY(store(p, label, &s.label));
    s.weight = weight.real;
    if (has_weight) MX_TRY(note_weight(p, is_indented, label.integer));
    if (start_word(p) && skip(p, "qid:")) {
        if (!read_count(p, &s.query) || !is_word_over(p)) return refuse_word(p, "qid: and a whole number");
        p->has_queries = true;
    }
    while (start_word(p)) MX_TRY(read_feature(p));
    MX_TRY(put_in_order(p, first));
    s.end = (int64_t)p->num_features;
    if (!mx_reserve(&p->samples, &p->samples_room, p->num_samples + 1, sizeof s)) return MX_ERR_MEMORY;
    p->samples[p->num_samples++] = s;
    return MX_OK;
}

/* A file with a weight on every line, and the labels 0 and 1, is no file of features alone. */
static bool is_weighted_pair_of_classes(const parser *p) {
    return p->num_weights == p->num_samples && p->doubtful_labels == (1 << 0 | 1 << 1);
}

static mx_status read_lines(parser *p) {
    for (p->line = 1; *p->next; p->line++) {
        if (p->line % LINES_PER_POLL == 0) MX_TRY(mx_check_interrupt());
        const char *start = p->next;
        const mx_status status = start_word(p) ? read_sample(p, p->word > start) : MX_OK;
        if (status != MX_OK) {
            mx_error_prepend("line %" PRId64 ": ", p->line);
            return status;
        }
        p->next += strcspn(p->next, "\r\n");
        skip(p, "\r");
        skip(p, "\n");
    }
    if (p->doubtful_line && !p->has_certain_weight && !is_weighted_pair_of_classes(p))
        return mx_fail(MX_ERR_FORMAT, "line %" PRId64 ": expected a label, got index:value" WEIGHT_ADVICE,
                       p->doubtful_line);
    return p->num_samples ? MX_OK : mx_fail(MX_ERR_FORMAT, "it has no samples");
}

/* Copies a field out of each record. */
static void extract(mx_ndarray *to, int64_t first, const void *field, size_t stride, mx_dtype dtype) {
    const size_t size = mx_dtype_size(to->dtype);
    for (int64_t i = first; i < to->shape.dims[0]; i++)
        mx_convert((char *)mx_array_data(to) + i * size, to->dtype, (const char *)field + (i - first) * stride, dtype,
                   1);
}

static mx_status make_list(const parser *p, const void *field, mx_dtype stored, mx_dtype dtype, mx_ndarray **out) {
    MX_TRY(mx_array_new(&MX_SHAPE((int64_t)p->num_samples), dtype, MX_HOST, out));
    extract(*out, 0, field, sizeof(sample), stored);
    return MX_OK;
}

static mx_status make_matrix(parser *p) {
    mx_shape shape;
    MX_TRY(mx_shape_make((int64_t[]){(int64_t)p->num_samples, mx_max(p->options.width, p->widest)}, 2, &shape));
    MX_TRY(mx_array_new_as(&shape, p->options.dtype, MX_HOST, MX_CSR, &p->result.data));
    const mx_tensor matrix = mx_array_tensor(p->result.data);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_allocate(&matrix, (int64_t)p->num_features, &parts);
    if (status == MX_OK && p->num_features) {
        extract(parts.values, 0, &p->features->value, sizeof(feature), p->options.dtype);
        extract(parts.indices, 0, &p->features->index, sizeof(feature), MX_INT64);
        extract(parts.starts, 1, &p->samples->end, sizeof(sample), MX_INT64);
    }
    return mx_sparse_install(&matrix, &parts, status);
}

static mx_status parse(mx_reader *reader, void *result) {
    parser *p = result;
    MX_TRY(mx_read_text(reader, p->options.encoding, &p->text));
    p->next = (const char *)p->text.data;
    MX_TRY(read_lines(p));
    MX_TRY(make_matrix(p));
    const mx_dtype dtype = p->options.dtype, real = mx_dtype_is_float(dtype) ? dtype : MX_FLOAT32;
    MX_TRY(make_list(p, &p->samples->label, dtype, dtype, &p->result.labels));
    if (p->num_weights) MX_TRY(make_list(p, &p->samples->weight, MX_FLOAT64, real, &p->result.weights));
    return p->has_queries ? make_list(p, &p->samples->query, MX_INT64, MX_INT64, &p->result.queries) : MX_OK;
}

mx_status mx_libsvm_load(const char *path, const mx_libsvm_options *options, mx_libsvm *out) {
    parser p = {.options = *options};
    const mx_status status = mx_parse_file(path, MX_MAY_BE_GZIPPED, parse, &p);
    mx_buffer_free(&p.text);
    mx_free(p.features);
    mx_free(p.samples);
    *out = status == MX_OK ? p.result : (mx_libsvm){0};
    if (status == MX_OK) return MX_OK;
    mx_ndarray_release(p.result.data);
    mx_ndarray_release(p.result.labels);
    mx_ndarray_release(p.result.weights);
    return status;
}
