/* What every kernel may use. The compiler sees no system header, so nothing has to be found at run time. */

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
#define INFINITY __int_as_float(0x7f800000)

/* These match ndarray/core/scalar.h bit for bit, except in which NaN they give. */
__device__ inline float mx_from_float16(uint16_t half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

__device__ inline uint16_t mx_to_float16(float value) {
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

__device__ inline float mx_from_bfloat16(uint16_t half) { return __uint_as_float((uint32_t)half << 16); }

__device__ inline uint16_t mx_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    uint16_t half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    const uint32_t bits = __float_as_uint(value);
    return (uint16_t)(value != value ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}
#else
#include "ndarray/core/scalar.h"
#endif

#include "ndarray/gpu/fault.h"

#define MX_KERNEL extern "C" __global__ void

/* Spreads [0, count) over a one-dimensional grid of any size. */
#define MX_GRID_FOR(i, count) \
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64_t)gridDim.x * blockDim.x)

enum { MX_WARP = 32 };

/* As many elements as one 16-byte access moves. The address must be a multiple of 16. */
template <class T> struct alignas(16) mx_pack {
    static constexpr int size = 16 / sizeof(T);
    T at[size];
};

struct mx_sum {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct mx_maximum { /* Propagates NaN. */
    template <class T> __device__ T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

/* Every lane of a full warp calls it, and every lane gets the result. */
template <class T, class Combine> __device__ T mx_warp_reduce(T value, Combine combine) {
    for (int distance = MX_WARP / 2; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    return value;
}

/* The same for a one-dimensional block of full warps. */
template <class T, class Combine> __device__ T mx_block_reduce(T value, T identity, Combine combine) {
    __shared__ T partial[MX_WARP];
    const unsigned lane = threadIdx.x % MX_WARP;
    value = mx_warp_reduce(value, combine);
    __syncthreads(); /* An earlier reduction may still be reading. */
    if (lane == 0) partial[threadIdx.x / MX_WARP] = value;
    __syncthreads();
    return mx_warp_reduce(lane < blockDim.x / MX_WARP ? partial[lane] : identity, combine);
}

/* Philox 4x32-10: the bits of mx_random_block in ndarray/base/random.h. */
__device__ inline mx_pack<uint32_t> mx_random_block(uint64_t seed, uint64_t number, uint64_t position) {
    mx_pack<uint32_t> c = {
        {(uint32_t)position, (uint32_t)(position >> 32), (uint32_t)number, (uint32_t)(number >> 32)}};
    uint32_t low_key = (uint32_t)seed, high_key = (uint32_t)(seed >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t p = (uint64_t)0xD2511F53U * c.at[0], q = (uint64_t)0xCD9E8D57U * c.at[2];
        c = {{(uint32_t)(q >> 32) ^ c.at[1] ^ low_key, (uint32_t)q, (uint32_t)(p >> 32) ^ c.at[3] ^ high_key,
              (uint32_t)p}};
        low_key += 0x9E3779B9U;
        high_key += 0xBB67AE85U;
    }
    return c;
}

__device__ inline float mx_random_unit_float(uint32_t bits) { return (float)(bits >> 8) * 0x1p-24F; }

/* False, with a report for the host, unless 0 <= index < size. The kernel then skips the access. */
__device__ inline bool mx_check_index(int64_t index, int64_t size, mx_gpu_fault *fault, const char *site) {
    if ((uint64_t)index < (uint64_t)size) return true;
    if (!*(volatile uint32_t *)&fault->raised && !atomicExch(&fault->raised, 1U)) {
        fault->index = index;
        fault->size = size;
        fault->site = site;
    }
    return false;
}
