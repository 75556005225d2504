/* libzip, loaded on first use: linking it would bring in OpenSSL, and add a third to the time that we take to start. */
#pragma once

#include <zip.h>

#include "mx/status.h"

// clang-format off
#define MX_ZIP_FUNCTIONS(X) \
    X(close) X(discard) X(error_fini) X(error_strerror) X(fclose) X(file_add) X(file_get_error) X(file_set_dostime) \
    X(fopen_index) X(fread) X(get_error) X(get_num_entries) X(open_from_source) X(set_file_compression) \
    X(source_buffer_fragment) X(source_free) X(source_function_create) X(stat_index)
// clang-format on

/* Each field is the function zip_FIELD. */
typedef struct mx_libzip {
#define X(name) __typeof__(zip_##name) *(name);
    MX_ZIP_FUNCTIONS(X)
#undef X
} mx_libzip;

extern mx_libzip mx_zip; /* Filled in once this has succeeded: */
mx_status mx_zip_load(void);

mx_status mx_zip_failure(zip_error_t *error);
