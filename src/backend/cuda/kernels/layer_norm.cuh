// Layer norm. A row of a block's threads takes one pixel, and reads it again from the L1 cache for
// each sum.
#pragma once

#include "traversal.cuh"

struct LayerNorm {
    const float *biases, *scales;
    float epsilon;
    uint32_t vectorized;  // whether every operand allows VectorAccess, and fills its last vector
};

namespace layer_norm {

using Shared = float[3][THREADS];

// Replaces each term by its mean over the pixel's channels. The whole block must call it.
template <uint32_t N>
DEVICE void average(Shared& shared, float (&terms)[N], uint32_t channels) {
#pragma unroll
    for (uint32_t n = 0; n < N; ++n) shared[n][thread_in_block()] = terms[n];
    __syncthreads();
#pragma unroll
    for (uint32_t n = 0; n < N; ++n) {
        float sum = 0.0f;
#pragma unroll 4
        for (uint32_t i = 0; i < blockDim.x; ++i) sum += shared[n][threadIdx.y * blockDim.x + i];
        terms[n] = sum / float(channels);
    }
    __syncthreads();
}

// This thread's share of a pixel. It is empty past the last pixel.
template <class Access>
struct Share {
    const Tensor& input;
    uint32_t pixel;

    // Calls `body(channel, the input's values from there on)`.
    template <class Body>
    DEVICE void for_each(Body body) const {
        constexpr uint32_t LANES = Access::Values::COUNT;
        const uint32_t end = pixel < input.pixels() ? input.channels : 0;
#pragma unroll 1
        for (uint32_t c = threadIdx.x * LANES; c < end; c += blockDim.x * LANES)
            body(c, Access::load(input, pixel, c));
    }

    DEVICE float mean(Shared& shared) const {
        float sum[1] = {};
        for_each([&](uint32_t, auto x) { FOR_LANES(lane, x) sum[0] += x[lane]; });
        average(shared, sum, input.channels);
        return sum[0];
    }
};

template <class Body>
DEVICE void with_share(const LayerNorm& norm, const Tensor& input, Body body) {
    with_access(Traversal{0, 0, norm.vectorized, input.element}, [&](auto access) {
        body(access, Share<decltype(access)>{input, blockIdx.x * blockDim.y + threadIdx.y});
    });
}

}  // namespace layer_norm

KERNEL layer_norm_forward(LayerNorm norm, Tensor input, Tensor output) {
    __shared__ layer_norm::Shared shared;
    layer_norm::with_share(norm, input, [&](auto access, auto share) {
        const float mean = share.mean(shared);
        float variance[1] = {};
        share.for_each([&](uint32_t, auto x) {
            FOR_LANES(lane, x) variance[0] += (x[lane] - mean) * (x[lane] - mean);
        });
        layer_norm::average(shared, variance, input.channels);
        const float inverse = 1.0f / sqrtf(variance[0] + norm.epsilon);
        share.for_each([&](uint32_t c, auto x) {
            FOR_LANES(lane, x)
                x[lane] = (x[lane] - mean) * inverse * norm.scales[c + lane] + norm.biases[c + lane];
            access.store(output, share.pixel, c, x);
        });
    });
}

// Also writes each pixel's mean and inverse deviation to `moments`.
TWO_INPUT_KERNEL layer_norm_backward(LayerNorm norm, Tensor input, Tensor output_gradient,
                                     float2* moments, Tensor input_gradient) {
    __shared__ layer_norm::Shared shared;
    layer_norm::with_share(norm, input, [&](auto access, auto share) {
        const auto scaled_gradient = [&](uint32_t c) {
            auto g = access.load(output_gradient, share.pixel, c);
            FOR_LANES(lane, g) g[lane] *= norm.scales[c + lane];
            return g;
        };
        const float mean = share.mean(shared);
        float means[3] = {};  // of (x - mean)², g and g (x - mean)
        share.for_each([&](uint32_t c, auto x) {
            const auto g = scaled_gradient(c);
            FOR_LANES(lane, x) {
                const float centred = x[lane] - mean;
                means[0] += centred * centred;
                means[1] += g[lane];
                means[2] += g[lane] * centred;
            }
        });
        layer_norm::average(shared, means, input.channels);
        const float inverse = 1.0f / sqrtf(means[0] + norm.epsilon);
        const float slope = means[2] * inverse * inverse;
        share.for_each([&](uint32_t c, auto x) {
            auto g = scaled_gradient(c);
            FOR_LANES(lane, g) g[lane] = (g[lane] - means[1] - slope * (x[lane] - mean)) * inverse;
            access.store(input_gradient, share.pixel, c, g);
            if (c == 0) moments[share.pixel] = float2{mean, inverse};
        });
    });
}

// Sums the gradients of the biases and of the scales.
TWO_INPUT_KERNEL sum_layer_norm_gradients(Traversal traversal, Tensor input, Tensor output_gradient,
                                          const float2* moments, Partials partials) {
    __shared__ Partials::Shared shared;
    with_access(traversal, [&](auto access) {
        using Raw = typename decltype(access)::Raw;
        const uint32_t channel = first_channel_of_thread(access);
        typename decltype(access)::Values sum{}, products{};
        const auto fetch = [&](uint32_t pixel) {
            return Both<Raw>{access.fetch(input, pixel, channel),
                             access.fetch(output_gradient, pixel, channel)};
        };
        stream<2, DESCENDING>(access, traversal, fetch, [&](uint32_t pixel, Both<Raw> raw) {
            const auto x = access.unpack(raw.first), g = access.unpack(raw.second);
            const float2 own = moments[pixel];
            FOR_LANES(lane, x) {
                sum[lane] += g[lane];
                products[lane] += g[lane] * (x[lane] - own.x) * own.y;
            }
        });
        partials.write(shared, sum, products);
    });
}

KERNEL finish_layer_norm_gradients(Partials partials, float* bias_gradients, float* scale_gradients,
                                   const LossScale* loss_scale) {
    await_previous_kernel();
    partials.total([&](uint32_t channel, float2 total) {
        bias_gradients[channel] += total.x / factor_of(loss_scale);
        scale_gradients[channel] += total.y / factor_of(loss_scale);
    });
}
