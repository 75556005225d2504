#pragma once

/* Items that each fold many positions. A block takes `across` neighbouring items, and one part of their positions. */
typedef struct mx_tiling {
    int64_t items, positions, tiles, parts;
    int32_t across, threads;
} mx_tiling;

/* Items that each get `size` neighbouring threads: part of a warp, or a whole block. */
typedef struct mx_grouping {
    int64_t items;
    int32_t size;
} mx_grouping;
