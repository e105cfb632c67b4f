// What nvcc gives a kernel, for a host compiler.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../grid.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
// Blocks run in turn, so one copy serves them all.
#define __shared__ static
#define __syncthreads() grid::barrier(__FILE__, __LINE__)
#define __syncwarp() __syncthreads()

using grid::blockDim;
using grid::blockIdx;
using grid::gridDim;
using grid::threadIdx;

// With the card's alignments, which the build has checked on every access.
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

// Threads run in turn, so nothing comes between a read and a write.
inline void atomicAdd(uint32_t* word, uint32_t term) { *word += term; }
inline void atomicOr(uint32_t* word, uint32_t bits) { *word |= bits; }
inline void atomicMin(uint32_t* word, uint32_t value) { *word = value < *word ? value : *word; }
inline void atomicMax(uint32_t* word, uint32_t value) { *word = value > *word ? value : *word; }

// The store keeps it from being fused with a sum.
inline float __fmul_rn(float a, float b) {
    const volatile float product = a * b;
    return product;
}

inline void cudaGridDependencySynchronize() { ++grid::awaiting_threads; }
