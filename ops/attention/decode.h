/* Attention for one query at a time, as generation asks. It never multiplies a hidden value, so it also mends the
 * queries for which a tile gave a result that is not finite. */
#pragma once

#include "ops/attention/mask.h"

/* A whole forward call. */
size_t mx_decode_workspace(const mx_attention *a);
void mx_decode(const mx_attention *a);

/* One query of one head, on the calling thread. */
size_t mx_decode_room(const mx_attention *a);
void mx_decode_one(const mx_sight *sight, int64_t head, int64_t query, char *room);
