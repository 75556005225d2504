#include "ndarray/io/json.h"

#include <string.h>

#include "ndarray/core/error.h"

mx_status mx_json_parse(const char *text, size_t size, size_t flags, json_t **out) {
    const size_t start = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    *out = json_loadb(text + start, size - start, flags, &error);
    if (*out) return MX_OK;
    switch (json_error_code(&error)) {
    case json_error_out_of_memory: return mx_fail(MX_ERR_MEMORY, "out of memory");
    case json_error_premature_end_of_input:
        return mx_fail(MX_ERR_FORMAT, "it is cut short: the JSON ends early, at line %d", error.line);
    default: return mx_fail(MX_ERR_FORMAT, "it is not valid JSON: line %d: %s", error.line, error.text);
    }
}

mx_status mx_json_read(mx_reader *reader, size_t size, size_t flags, json_t **out) {
    char *text = mx_alloc(size);
    mx_status status = text ? mx_reader_read(reader, text, size) : MX_ERR_MEMORY;
    if (status == MX_OK) status = mx_json_parse(text, size, flags, out);
    mx_free(text);
    return status;
}
