/* The words of formulas, in a kernel. */
#include "ops/core/formula_shared.h"

template <class X> __device__ X QUOTIENT(X a, X b) {
    if constexpr (mx_is_real<X>) return a / b;
    return b == 0 ? 0 : b == -1 ? -a : a / b;
}

template <class X> __device__ X REMAINDER(X a, X b) {
    if constexpr (mx_is_real<X>)
        return b == 0 ? 0 : fmod(a, b);
    else
        return b == 0 || b == -1 ? 0 : a % b;
}

template <class X> __device__ X MODULO(X a, X b) {
    const X rest = REMAINDER(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class X> __device__ X COMMON_DIVISOR(X a, X b) {
    for (X rest; b != 0; a = b, b = rest) rest = REMAINDER(a, b);
    return a < 0 ? -a : a;
}

template <class X> __device__ X POWER(X base, X exponent) {
    if constexpr (mx_is_real<X>) {
        return pow(base, exponent);
    } else {
        if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
        uint64_t result = 1;
        for (uint64_t factor = base; exponent; exponent /= 2, factor *= factor)
            if (exponent % 2) result *= factor;
        return (X)result;
    }
}
