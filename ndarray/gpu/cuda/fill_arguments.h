/* Read by both C and the kernel. */
typedef struct fill_arguments {
    char *to;
    int64_t head, packs, tail; /* 16-bit units before the first multiple of 16 bytes; whole packs; units after them. */
    uint64_t pattern;          /* The element, repeated. */
} fill_arguments;
