#include "ndarray/io/libsvm.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ndarray/core/alloc.h"
#include "ndarray/core/cpu.h"
#include "ndarray/core/number.h"
#include "ndarray/core/sparse.h"
#include "ndarray/core/watch.h"
#include "ndarray/io/reader.h"

enum { QUOTED_BYTES = 40, LINES_PER_POLL = 4096 };

#define BLANKS " \t"
#define WORD_ENDS BLANKS "\r\n#"

typedef struct feature {
    int64_t index;
    double value;
} feature;

typedef struct sample {
    double label, weight;
    int64_t query, end; /* Of its features. */
} sample;

typedef struct parser {
    int64_t width, widest; /* As asked for, and as needed. */
    mx_dtype dtype;
    mx_libsvm result;
    mx_buffer text;
    const char *word, *next; /* The start of the word at hand, and how far it has been read. */
    feature *features;
    sample *samples;
    size_t num_features, num_samples, features_room, samples_room;
    bool has_weights, has_queries;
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

static bool read_number(parser *p, double *number) {
    const char *start = p->next;
    if ((unsigned char)*start > ' ') *number = mx_number_parse(start, &p->next);
    return p->next > start;
}

static bool read_count(parser *p, int64_t *count) {
    const char *start = p->next;
    for (*count = 0; *p->next >= '0' && *p->next <= '9'; p->next++)
        if (__builtin_mul_overflow(*count, 10, count) || __builtin_add_overflow(*count, *p->next - '0', count))
            return false;
    return p->next > start;
}

static mx_status check_fits(const parser *p, double number) {
    _Alignas(8) char element[8];
    double kept;
    if (mx_dtype_is_float(p->dtype)) return MX_OK;
    mx_convert(element, p->dtype, &number, MX_FLOAT64, 1);
    mx_convert(&kept, MX_FLOAT64, element, p->dtype, 1);
    return kept == number && fabs(number) < 0x1p53 ? MX_OK : refuse_word(p, "a whole number that the dtype holds");
}

static mx_status read_feature(parser *p) {
    feature f;
    if (!read_count(p, &f.index) || !skip(p, ":") || !read_number(p, &f.value) || !is_word_over(p))
        return refuse_word(p, "index:value, such as 3:0.5");
    if (f.index >= (p->width == MX_UNKNOWN ? MX_MAX_ELEMENTS : p->width))
        return mx_fail(MX_ERR_FORMAT, "index %" PRId64 " is out of range: expected 0 to %" PRId64 "%s", f.index,
                       (p->width == MX_UNKNOWN ? MX_MAX_ELEMENTS : p->width) - 1,
                       f.index == p->width ? "; a file that counts from 1 needs one more column" : "");
    MX_TRY(check_fits(p, f.value));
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

static mx_status read_sample(parser *p) {
    sample s = {.weight = 1};
    const size_t first = p->num_features;
    const bool has_label = read_number(p, &s.label), has_weight = has_label && skip(p, ":");
    if (!has_label || (has_weight && !read_number(p, &s.weight)) || !is_word_over(p))
        return refuse_word(p, "one number as a label, or label:weight");
    MX_TRY(check_fits(p, s.label));
    p->has_weights |= has_weight;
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

static mx_status read_lines(parser *p) {
    skip(p, "\ufeff");
    for (int64_t line = 1; *p->next; line++) {
        if (line % LINES_PER_POLL == 0) MX_TRY(mx_check_interrupt());
        const mx_status status = start_word(p) ? read_sample(p) : MX_OK;
        if (status != MX_OK) {
            mx_error_prepend("line %" PRId64 ": ", line);
            return status;
        }
        p->next += strcspn(p->next, "\r\n");
        skip(p, "\r");
        skip(p, "\n");
    }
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
    MX_TRY(mx_shape_make((int64_t[]){(int64_t)p->num_samples, mx_max(p->width, p->widest)}, 2, &shape));
    MX_TRY(mx_array_new_as(&shape, p->dtype, MX_HOST, MX_CSR, &p->result.data));
    const mx_tensor matrix = mx_array_tensor(p->result.data);
    mx_sparse parts = {0};
    const mx_status status = mx_sparse_allocate(&matrix, (int64_t)p->num_features, &parts);
    if (status == MX_OK && p->num_features) {
        extract(parts.values, 0, &p->features->value, sizeof(feature), MX_FLOAT64);
        extract(parts.indices, 0, &p->features->index, sizeof(feature), MX_INT64);
        extract(parts.starts, 1, &p->samples->end, sizeof(sample), MX_INT64);
    }
    return mx_sparse_install(&matrix, &parts, status);
}

static mx_status parse(mx_reader *reader, void *result) {
    parser *p = result;
    MX_TRY(mx_read_rest(reader, &p->text));
    p->next = (const char *)p->text.data;
    if (strlen(p->next) != p->text.size) return mx_refuse_kind("LibSVM text in UTF-8", reader->head, reader->head_size);
    MX_TRY(read_lines(p));
    MX_TRY(make_matrix(p));
    const mx_dtype real = mx_dtype_is_float(p->dtype) ? p->dtype : MX_FLOAT32;
    MX_TRY(make_list(p, &p->samples->label, MX_FLOAT64, p->dtype, &p->result.labels));
    if (p->has_weights) MX_TRY(make_list(p, &p->samples->weight, MX_FLOAT64, real, &p->result.weights));
    return p->has_queries ? make_list(p, &p->samples->query, MX_INT64, MX_INT64, &p->result.queries) : MX_OK;
}

mx_status mx_libsvm_load(const char *path, int64_t width, mx_dtype dtype, mx_libsvm *out) {
    parser p = {.width = width, .dtype = dtype};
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
