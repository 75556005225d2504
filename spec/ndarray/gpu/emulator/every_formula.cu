/* A kernel for each elementwise formula, in every type that it is computed in. It follows the text of a map. */
#define IN_TYPE(id, X) ((X *)p.out[0])[threadIdx.x] = id##_value(((X *)p.in[0])[threadIdx.x], *(X *)p.in[1]);
#define IN_REAL(id) IN_TYPE(id, float) IN_TYPE(id, double)
#define IN_INTEGER(id) IN_TYPE(id, int64_t)
#define IN_ANY(id) IN_REAL(id) IN_INTEGER(id)

#define BINARY(id, numbers, cost, value, ...)                          \
    template <class T> __device__ T id##_value(const T a, const T b) { \
        [[maybe_unused]] const T x = a;                                \
        return value;                                                  \
    }                                                                  \
    MX_KERNEL formula_##id(const mx_map_arguments p) { IN_##numbers(id) }
#define UNARY BINARY
#define SAME_SHAPE(...)
#define BROADCAST(...)
#define SCALAR_A(...)
#define SCALAR_B(...)

#include "ops/elementwise/binary.def"
#include "ops/elementwise/unary.def"
