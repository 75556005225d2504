/* Fast Fourier transforms of any length, along one axis. A complex number is two adjacent elements. */
#pragma once

#include "ops/core/op.h"

/* The spectrum of a real signal is Hermitian, so its first n / 2 + 1 values, which are its half, say everything. */
typedef enum mx_dft_form {
    MX_DFT_COMPLEX,
    MX_DFT_TO_HALF,  /* From n reals. */
    MX_DFT_FROM_HALF /* To n reals: the real part of the sum over that half alone. */
} mx_dft_form;

/* y[k] = scale * sum over j of x[j] * exp(-2 pi i j k / n), or with `inverse` of exp(+...). */
typedef struct mx_dft {
    int64_t n;
    double scale;
    mx_dft_form form;
    bool inverse;
    bool doubled; /* A value of the half counts twice if it has a mirror image in the other half. */
} mx_dft;

/* The arrays are float32 or float64. Each has `outer` blocks, in which `inner` signals are interleaved. */
typedef struct mx_dft_args {
    mx_dft transform;
    int64_t outer, inner;
    const mx_tensor *in, *out;
} mx_dft_args;

size_t mx_fft_workspace(const mx_dft_args *args);
void mx_fft(const mx_dft_args *args, char *workspace);
