// Macros that declare kernels, and wrappers for the CUDA intrinsics used, except the barriers and
// those of `tensor_core.cuh`. For the test double, a whole block must reach each __syncwarp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define DEVICE __device__ __forceinline__

// No block has more threads than this.
constexpr uint32_t THREADS = 256;

// Four blocks fit on a multiprocessor, which keeps enough loads in flight to fill the memory bus.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 4)
// Three blocks fit, for kernels that read two tensors and so need more registers.
#define TWO_INPUT_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 3)
// Two blocks fit, so that one can multiply while the other waits at a barrier.
#define TWO_BLOCK_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)
// For kernels that are short of registers rather than of bandwidth.
#define HEAVY_KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

// A kernel that starts with this may be launched with `Launch::early`: its blocks are then made
// ready while the previous kernel ends, and wait here. No kernel lets the next start before its own
// blocks end, since the next may be cuDNN's, which need not expect its operands to be unfinished.
DEVICE void await_previous_kernel() {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

// Promises that the block is one row of `threads` threads, which spares the registers of indices.
DEVICE void assume_one_row([[maybe_unused]] uint32_t threads) {
#ifdef __CUDA_ARCH__
    __builtin_assume(threadIdx.y == 0);
    __builtin_assume(threadIdx.x < threads);
#endif
}

DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }
DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }

// A bit cast. Before CUDA 12.2, the toolkit's bf16 bit casts exist only for GPUs that have bf16.
template <class Bits, class Value>
DEVICE Bits bits_as(Value value) {
    static_assert(sizeof(Bits) == sizeof(Value));
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DEVICE float from_f16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
DEVICE uint16_t to_f16(float value) { return bits_as<uint16_t>(__float2half_rn(value)); }
DEVICE float from_bf16(uint16_t bits) { return float_from_bits(uint32_t(bits) << 16); }
DEVICE uint16_t to_bf16(float value) { return bits_as<uint16_t>(__float2bfloat16_rn(value)); }

// Packs two values into a word, with one instruction where the GPU has it.
DEVICE uint32_t pair_to_bf16(float low, float high) {
    return bits_as<uint32_t>(__floats2bfloat162_rn(low, high));
}

DEVICE uint32_t pair_to_f16(float low, float high) {
    return bits_as<uint32_t>(__floats2half2_rn(low, high));
}

// These are a few ULPs less exact than `expf` and division, and several times as fast. They take
// subnormal numbers for 0, which `__expf` and `__fdividef` spend three more instructions to avoid.
#ifdef __CUDA_ARCH__
DEVICE float fast_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}
DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
DEVICE float flushed(float x) { return fabsf(x) < 0x1p-126f ? x * 0.0f : x; }
DEVICE float fast_exp(float x) { return flushed(expf(x)); }
DEVICE float fast_reciprocal(float x) { return flushed(1.0f / flushed(x)); }
#endif

// Rounded by itself, as on the host. The compiler would fuse a plain product with a sum.
DEVICE float unfused_product(float a, float b) { return __fmul_rn(a, b); }

// Integers only, so that the result does not depend on the order of the threads.
DEVICE void atomic_add(uint32_t* word, uint32_t term) { atomicAdd(word, term); }
DEVICE void atomic_or(uint32_t* word, uint32_t bits) { atomicOr(word, bits); }
DEVICE void atomic_min(uint32_t* word, uint32_t value) { atomicMin(word, value); }
DEVICE void atomic_max(uint32_t* word, uint32_t value) { atomicMax(word, value); }

DEVICE bool is_finite(float value) { return (bits_of(value) & 0x7f800000u) != 0x7f800000u; }

// Returns NaN for NaN, unlike a clamp made of fminf and fmaxf.
DEVICE float clamp(float value, float low, float high) {
    return value < low ? low : value > high ? high : value;
}
