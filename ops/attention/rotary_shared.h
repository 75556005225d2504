#pragma once

#define MX_RADIANS_PER_TURN 6.283185307179586

/* Every scaling of the frequencies is f * (slow + (1 - slow) * ramp), where the ramp is slope * f + offset, held within
 * 0 and 1. Frequencies are in turns for each position. */
typedef struct mx_rotary_scaling {
    double slow, slope, offset;
} mx_rotary_scaling;

#define MX_ROTARY_SCALED(s, f) ((f) * ((s).slow + (1 - (s).slow) * fmin(fmax((s).slope * (f) + (s).offset, 0.0), 1.0)))

typedef struct mx_rotary_arguments {
    const void *x, *positions, *factors; /* The last may be NULL. */
    void *out;
    int64_t rows, num_positions; /* A row is one step of one sample. The positions repeat. */
    int64_t heads, width, pairs;
    int64_t stride, partner; /* Pair i is the units i * stride, and that plus `partner`. */
    double ratio;            /* Of each pair's plain frequency to the one before. */
    double radians;          /* In a turn; negative to turn back. */
    mx_rotary_scaling scaling;
} mx_rotary_arguments;
