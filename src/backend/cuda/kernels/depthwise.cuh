// Depthwise 3 x 3 convolutions with a stride of 1, in tensors that allow VectorAccess. The "pixels"
// of a traversal are strips here: STRIP adjacent pixels of a row, which share most of their inputs.
#pragma once

#include "convolution.cuh"

namespace depthwise {

// `STRIP` matches `encode/direct.rs`.
constexpr uint32_t STRIP = 4, SIZE = 3, TAPS = SIZE * SIZE, SPAN = STRIP + SIZE - 1;

DEVICE Position start_of(uint32_t strip, const Tensor& tensor) {
    const uint32_t across = (tensor.width + STRIP - 1) / STRIP, row = strip / across;
    return {row / tensor.height, row % tensor.height, strip % across * STRIP};
}

// N adjacent pixels of a row, with zeros for those outside the tensor.
template <class Access, uint32_t N>
struct Run {
    typename Access::Raw pixels[N];

    DEVICE void fetch(const Tensor& tensor, Position at, uint32_t channel) {
        const uint32_t first = tensor.pixel(at.image, at.y, at.x);
#pragma unroll
        for (uint32_t i = 0; i < N; ++i) {
            pixels[i] = {};
            if (at.y < tensor.height && at.x + i < tensor.width)
                pixels[i] = Access::fetch(tensor, first + i, channel);
        }
    }

    // Calls `body(output of the strip, column of the window, values)` for each use of each pixel.
    template <class Body>
    DEVICE void for_each_use(Body body) const {
#pragma unroll
        for (uint32_t i = 0; i < N; ++i) {
            const auto values = Access::unpack(pixels[i]);
#pragma unroll
            for (uint32_t column = 0; column < SIZE; ++column)
                if (i - column < STRIP) body(i - column, column, values);
        }
    }
};

// Where the window of the output at `at` has the start of a row. `padding` is y and x.
DEVICE Position source_of(Position at, uint2 padding, uint32_t row) {
    return {at.image, at.y + row - padding.x, at.x - padding.y};
}

}  // namespace depthwise

// The gradient of the input is the same convolution, with the taps `reversed`.
TWO_BLOCK_KERNEL convolve_depthwise(Traversal traversal, uint2 padding, const float* weights,
                                    uint32_t reversed, Tensor input, Tensor output) {
    using namespace depthwise;
    __shared__ __align__(16) float shared[TAPS][TILE];
    await_previous_kernel();
    with_vectors(traversal.element, [&](auto access) {
        using Values = typename decltype(access)::Values;
        const uint32_t tile = blockDim.x * Values::COUNT, first = blockIdx.x * tile;
        for (uint32_t i = thread_in_block(); i < tile * TAPS; i += blockDim.x * blockDim.y) {
            if (first + i / TAPS < traversal.channels)
                shared[reversed ? TAPS - 1 - i % TAPS : i % TAPS][i / TAPS] =
                    weights[first * TAPS + i];
        }
        __syncthreads();
        for_each(access, traversal, [&](auto, uint32_t strip, uint32_t channel) {
            const Position at = start_of(strip, output);
            Values sums[STRIP] = {};
#pragma unroll 1
            for (uint32_t row = 0; row < SIZE; ++row) {
                Run<decltype(access), SPAN> run;
                run.fetch(input, source_of(at, padding, row), channel);
                Values taps[SIZE];
#pragma unroll
                for (uint32_t column = 0; column < SIZE; ++column) {
                    const float* tap = shared[row * SIZE + column] + threadIdx.x * Values::COUNT;
                    FOR_LANES(lane, taps[0]) taps[column][lane] = tap[lane];
                }
                run.for_each_use([&](uint32_t i, uint32_t column, const Values& x) {
                    FOR_LANES(lane, x) sums[i][lane] += x[lane] * taps[column][lane];
                });
            }
#pragma unroll
            for (uint32_t i = 0; i < STRIP; ++i) {
                if (at.x + i < output.width)
                    access.store(output, output.pixel(at.image, at.y, at.x + i), channel, sums[i]);
            }
        });
    });
}

HEAVY_KERNEL depthwise_backward_weights(Traversal traversal, uint2 padding, Tensor input,
                                        Tensor output_gradient, Partials partials) {
    using namespace depthwise;
    __shared__ Partials::Shared shared;
    with_vectors(traversal.element, [&](auto access) {
        using Values = typename decltype(access)::Values;
        Values sums[TAPS + 1] = {};
        for_each(access, traversal, [&](auto, uint32_t strip, uint32_t channel) {
            const Position at = start_of(strip, output_gradient);
            Run<decltype(access), STRIP> fetched;
            Run<decltype(access), SPAN> runs[SIZE];
            fetched.fetch(output_gradient, at, channel);
#pragma unroll
            for (uint32_t row = 0; row < SIZE; ++row)
                runs[row].fetch(input, source_of(at, padding, row), channel);
            Values gradients[STRIP];
#pragma unroll
            for (uint32_t i = 0; i < STRIP; ++i) gradients[i] = access.unpack(fetched.pixels[i]);
#pragma unroll
            for (uint32_t row = 0; row < SIZE; ++row) {
                runs[row].for_each_use([&](uint32_t i, uint32_t column, const Values& x) {
                    FOR_LANES(lane, x)
                        sums[row * SIZE + column][lane] += x[lane] * gradients[i][lane];
                });
            }
        });
#pragma unroll
        for (uint32_t tap = 0; tap < TAPS; tap += 2) {
            Partials::sum_rows(shared, sums[tap], sums[tap + 1], [&](uint32_t channel, float2 sum) {
                if (channel >= traversal.channels) return;
                float* taps = partials.floats_of_block() + channel * TAPS + tap;
                taps[0] = sum.x;
                if (tap + 1 < TAPS) taps[1] = sum.y;
            });
            __syncthreads();
        }
    });
}
