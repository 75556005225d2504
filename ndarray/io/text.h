/* Text files as UTF-8, whatever their encoding. */
#pragma once

#include "ndarray/io/reader.h"

/* Reads the rest of a file into `text`, which starts empty, as UTF-8 with no byte-order mark and no zero byte but one
 * that follows it. The encoding is that of the mark, or else `encoding`, which is a name that iconv knows, "bytes" for
 * no conversion or check, or NULL for UTF-8. The caller frees `text`, also after a failure. */
mx_status mx_read_text(mx_reader *reader, const char *encoding, mx_buffer *text);
