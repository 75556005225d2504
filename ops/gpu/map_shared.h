#pragma once

enum { MX_MAP_INPUTS = 16, MX_MAP_OUTPUTS = 8, MX_MAP_NUMBERS = 32, MX_MAP_RANK = 8 };

typedef struct mx_map_arguments {
    const void *in[MX_MAP_INPUTS];
    void *out[MX_MAP_OUTPUTS];
    int64_t dims[MX_MAP_RANK];
    int64_t count, vectors; /* All the elements, and how many aligned vectors they start with. */
    union {
        float single;
        double real;
        int64_t integer;
    } numbers[MX_MAP_NUMBERS];
} mx_map_arguments;
