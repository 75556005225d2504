/* Which compute libraries this process runs on. */
#pragma once

typedef struct mx_libraries {
    char blas[32];           /* "OpenBLAS 0.3.21", or empty if it cannot be loaded. */
    const char *blas_kernel; /* The processor that OpenBLAS chose its kernels for: "Haswell". */
    const char *bfloat16;    /* "widened", "avx512" or "amx". */
} mx_libraries;

mx_libraries mx_libraries_in_use(void);
