/* Which compute libraries this process runs on. */
#pragma once

/* What multiplies bfloat16: oneDNN with one of two sets of instructions, or else the float32 kernels. */
typedef enum mx_bfloat16_unit { MX_BFLOAT16_WIDENED, MX_BFLOAT16_AVX512, MX_BFLOAT16_AMX } mx_bfloat16_unit;

mx_bfloat16_unit mx_bfloat16_in_use(void);

typedef struct mx_libraries {
    char blas[32];           /* "OpenBLAS 0.3.21" */
    const char *blas_kernel; /* The processor that OpenBLAS chose its kernels for: "Haswell". */
    char onednn[32];         /* "2.6.3", or empty in a build without oneDNN. */
    const char *bfloat16;    /* "widened", "avx512" or "amx". */
} mx_libraries;

mx_libraries mx_libraries_in_use(void);
