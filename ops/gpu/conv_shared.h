#pragma once

/* An array of (items, channels, places): images of pixels, or filters of taps. */
typedef struct mx_plain_images {
    void *data;
    int64_t channels, places;
    bool channels_last;
} mx_plain_images;

typedef struct mx_plain_conv {
    mx_plain_images x, w, y;
    int64_t batch, groups;
    int64_t in[3], out[3], kernel[3], stride[3], dilate[3], pad[3];
} mx_plain_conv;
