/* Read by both C and kernels.cu, whose kernels each use a few of these. */
typedef struct kernel_arguments {
    const void *in;
    void *out;
    int64_t count, size;
    uint64_t seed;
    uint64_t *number; /* Of the draw. It and the rate live on the device, so a replay sees them change. */
    const float *rate;
    const int32_t *indices;
    mx_gpu_fault *fault;
    const char *site;
} kernel_arguments;

/* clang-format off */
#define KERNELS(X) \
    X(narrow) X(widen) X(double_packs) X(softmax_rows) X(random_blocks) X(gather) X(reverse) X(draw) X(descend) \
    X(advance) X(dawdle)
/* clang-format on */
