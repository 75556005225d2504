/* The two ways in which threads of a GPU team up to fold elements; teams.cuh is the kernel's side. The shape and the
 * card decide the order of a sum, so it has the same bits in every run. */
#pragma once

#include "ops/gpu/kernel.h"
#include "ops/gpu/teams_shared.h"

enum { MX_VECTOR_BYTES = 16, MX_FOLDING_BLOCKS = 6 /* For each multiprocessor. */ };

/* How many elements one access can move: 16 bytes of them, if `length` and the addresses allow it, and otherwise 1. */
#define MX_WIDTH(dtype, length, ...) \
    mx_gpu_width(dtype, length, (const void *[]){__VA_ARGS__}, MX_COUNT(((const void *[]){__VA_ARGS__})))
int mx_gpu_width(mx_dtype dtype, int64_t length, const void *const *addresses, int count);

/* Positions are cut into parts until there are about `blocks` blocks for each multiprocessor; with 0, never.
 * `side_by_side` says that neighbouring threads should take neighbouring items, rather than positions. */
mx_tiling mx_gpu_tiling(const mx_call *call, int64_t items, int64_t positions, bool side_by_side, int blocks);

/* A bound on results x parts, at any width, for a tiling by MX_FOLDING_BLOCKS of that many elements. */
int64_t mx_gpu_most_partials(const mx_call *call, int64_t results, int64_t elements);

static inline mx_gpu_geometry mx_gpu_tiles(mx_tiling t) { return mx_gpu_blocks(t.tiles * t.parts, t.threads); }

mx_grouping mx_gpu_grouping(int64_t items, int64_t positions);
mx_gpu_geometry mx_gpu_groups(mx_grouping grouping);
