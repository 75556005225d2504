/* Elements are aligned to their size, so an address tells which part of the pattern belongs there. */
__device__ void fill_unit(char *at, uint64_t pattern) { *(uint16_t *)at = (uint16_t)(pattern >> (uint64_t)at % 8 * 8); }

MX_KERNEL fill(const fill_arguments a) {
    mx_pack<uint64_t> *packs = (mx_pack<uint64_t> *)(a.to + 2 * a.head);
    MX_GRID_FOR(i, a.head) fill_unit(a.to + 2 * i, a.pattern);
    MX_GRID_FOR(i, a.packs) packs[i] = {{a.pattern, a.pattern}};
    MX_GRID_FOR(i, a.tail) fill_unit((char *)(packs + a.packs) + 2 * i, a.pattern);
}
