/* Reads WAV and FLAC files piece by piece, as one channel at a chosen sample rate. libsndfile decodes and libsoxr
 * resamples; each is loaded when it is first needed. Every failure names the file. */
#pragma once

#include <stdint.h>

#include "mx/status.h"

typedef struct mx_audio mx_audio;

/* `rate` is in samples a second, and 0 keeps the file's. Whatever happens, the caller closes *opened. */
mx_status mx_audio_open(const char *path, int rate, mx_audio **opened);
void mx_audio_close(mx_audio *audio); /* Accepts NULL. */

int mx_audio_rate(const mx_audio *audio);

/* Gives the mean of the channels, where full scale is 1. *got is below `count` only at the end of the file. */
mx_status mx_audio_read(mx_audio *audio, float *to, int64_t count, int64_t *got);
