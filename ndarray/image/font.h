/* Lines of text as pixels, in the system's fonts. Fontconfig finds a font for each character, Raqm orders and shapes
 * them, and FreeType draws them. All three are loaded on first use. */
#pragma once

#include "ndarray/image/image.h"

typedef struct mx_font mx_font;

/* The system's sans-serif font, of `size` pixels to the em. One thread uses it at a time. */
mx_status mx_font_open(int size, mx_font **out);
void mx_font_free(mx_font *font); /* Accepts NULL. */

/* Makes an image of one channel, which says how much ink covers each pixel. It is two ems high, with the middle of the
 * capital letters half way down, and is cut at `most_width`. A character that no font has is drawn as a box. */
mx_status mx_font_draw(mx_font *font, const uint32_t *characters, size_t count, int most_width, mx_image *out);
