#include "bindings/c/io/table_pass.h"

#include <string.h>
#include <strings.h>

void mxlua_pass_open(mxlua_table_pass *p) {
    lua_State *L = p->scan.L;
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checkstack(L, LUA_MINSTACK * 2, NULL);
    p->is_json = mxlua_choice_field(L, "is_json") == MXLUA_YES;
    p->scan.width = mxlua_integer_field(L, "width");
    p->required = mxlua_integer_field(L, "required");
    size_t size;
    p->gaps = mxlua_text_field(L, "gaps", &size);
    p->gaps_end = p->gaps + size;
    p->gap_lengths[' '] = UINT32_MAX; /* Blanks may lead to any. */
    for (const char *gap = p->gaps; gap < p->gaps_end; gap += strlen(gap) + 1)
        p->gap_lengths[(uint8_t)*gap | 0x20] |= 1U << strlen(gap) % 32;
}

void mxlua_pass_run(mxlua_table_pass *p) { (p->is_json ? mxlua_scan_json : mxlua_scan_csv)(&p->scan); }

bool mxlua_matches_gap(const mxlua_table_pass *p, const char *text) {
    size_t length = p->scan.csv.length;
    while (length > 0 && text[length - 1] == ' ') length--;
    for (; length > 0 && *text == ' '; length--) text++;
    if (length == 0) return true;
    if (!(p->gap_lengths[(uint8_t)*text | 0x20] >> length % 32 & 1)) return false;
    for (const char *gap = p->gaps; gap < p->gaps_end; gap += strlen(gap) + 1)
        if (strncasecmp(text, gap, length) == 0 && !gap[length]) return true;
    return false;
}
