/* The words of formulas, in a kernel. */
#include "ops/core/formula_shared.h"

template <class X> __device__ X QUOTIENT(X a, X b) {
    if constexpr (mx_is_real<X>) return a / b;
    return b == 0 ? 0 : b == -1 ? -a : a / b;
}

template <class X> __device__ X MODULO(X a, X b) {
    X rest;
    if constexpr (mx_is_real<X>)
        rest = b == 0 ? 0 : fmod(a, b);
    else
        rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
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
