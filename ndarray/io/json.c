#include "ndarray/io/json.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "ndarray/base/error.h"

enum { MOST_DEPTH = 256 };

/* If jansson cannot enlarge the buffer that holds a token, it drops the token's end and then reads past it. So the text
 * reaches it as the second item of a list. The first is a string of blanks, long enough that the buffer never grows
 * again, and the input ends there if memory ran out. */
typedef struct feed {
    const char *text;
    size_t size, blanks, given;
} feed;

static const char opening[] = "[\"", middle[] = "\",", closing[] = "]";

static size_t text_start(const feed *f) { return strlen(opening) + f->blanks + strlen(middle); }

/* The buffer doubles at powers of two, which this keeps away from the string's end. */
static size_t count_blanks(const char *text, size_t size) {
    enum { LOOKAHEAD = 8 };
    size_t blanks = 32, start = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (is_quoted && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted && text[i] == ',')
            start = i;
        if (i - start + LOOKAHEAD > blanks) blanks *= 2;
    }
    return blanks;
}

/* jansson recurses, and its own limit of 2,048 levels would overflow a small thread's stack. */
static bool is_too_deep(const char *text, size_t size) {
    int64_t depth = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < size && depth <= MOST_DEPTH; i++) {
        if (is_quoted && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted)
            depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    return depth > MOST_DEPTH;
}

static size_t give(void *to, size_t room, void *context) {
    feed *f = context;
    const struct {
        const char *bytes;
        size_t size;
    } parts[] = {{opening, strlen(opening)},
                 {NULL, f->blanks},
                 {middle, strlen(middle)},
                 {f->text, f->size},
                 {closing, strlen(closing)}};
    size_t at = f->given;
    int part = 0;
    while (part < MX_COUNT(parts) && at >= parts[part].size) at -= parts[part++].size;
    if (part == MX_COUNT(parts) || errno == ENOMEM) return 0;
    const size_t count = parts[part].size - at < room ? parts[part].size - at : room;
    parts[part].bytes ? memcpy(to, parts[part].bytes + at, count) : memset(to, ' ', count);
    f->given += count;
    return count;
}

mx_status mx_json_parse(const char *text, size_t size, size_t flags, json_t **out) {
    *out = NULL;
    if (is_too_deep(text, size))
        return mx_fail(MX_ERR_FORMAT, "it is not valid JSON: it nests past the maximum parsing depth of %d",
                       MOST_DEPTH);
    const size_t start = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    feed f = {text + start, size - start, count_blanks(text, size), 0};
    json_error_t error;
    errno = 0;
    json_t *list = json_load_callback(give, &f, flags, &error);
    const bool is_out_of_memory = !list && errno == ENOMEM, is_parsed = list;
    *out = json_array_size(list) == 2 ? json_incref(json_array_get(list, 1)) : NULL;
    json_decref(list);
    if (*out) return MX_OK;
    if (is_out_of_memory) return mx_fail(MX_ERR_MEMORY, "out of memory");
    if (is_parsed || json_error_code(&error) == json_error_end_of_input_expected)
        return mx_fail(MX_ERR_FORMAT, "it is not valid JSON: there is more after its one value");
    if ((size_t)error.position > text_start(&f) + f.size)
        return mx_fail(MX_ERR_FORMAT, "it is cut short: the JSON ends early, at line %d", error.line);
    return mx_fail(MX_ERR_FORMAT, "it is not valid JSON: line %d: %s", error.line, error.text);
}

mx_status mx_json_read(mx_reader *reader, size_t size, size_t flags, json_t **out) {
    char *text = mx_alloc(size);
    mx_status status = text ? mx_reader_read(reader, text, size) : MX_ERR_MEMORY;
    if (status == MX_OK) status = mx_json_parse(text, size, flags, out);
    mx_free(text);
    return status;
}
