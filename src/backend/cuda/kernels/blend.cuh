// Elementwise products of tensors, and "blends": the weighted sums of [shortcut] layers.
#pragma once

#include "traversal.cuh"

// Reads an element, broadcasting along each axis of extent 1.
DEVICE float broadcast(const Tensor& tensor, uint32_t image, uint32_t y, uint32_t x,
                       uint32_t channel) {
    const uint32_t pixel =
        tensor.pixel(image, tensor.height == 1 ? 0 : y, tensor.width == 1 ? 0 : x);
    return tensor.get(pixel, tensor.channels == 1 ? 0 : channel);
}

// How many products an output sums along an axis: several only when undoing a broadcast.
DEVICE uint32_t terms_along(uint32_t output, uint32_t left, uint32_t right) {
    return output > 1 ? 1 : left > right ? left : right;
}

KERNEL multiply(Traversal traversal, Tensor left, Tensor right, Tensor output) {
    const uint32_t rows = terms_along(output.height, left.height, right.height);
    const uint32_t columns = terms_along(output.width, left.width, right.width);
    const uint32_t channels = terms_along(output.channels, left.channels, right.channels);
    for_each(ScalarAccess{}, traversal, [&](ScalarAccess, uint32_t pixel, uint32_t channel) {
        const Position at = output.position(pixel);
        float sum = 0.0f;
        for (uint32_t y = at.y; y < at.y + rows; ++y) {
            for (uint32_t c = channel; c < channel + channels; ++c) {
#pragma unroll 4
                for (uint32_t x = at.x; x < at.x + columns; ++x) {
                    sum += broadcast(left, at.image, y, x, c) * broadcast(right, at.image, y, x, c);
                }
            }
        }
        output.put(pixel, channel, sum);
    });
}

enum BlendNorm : uint32_t { PLAIN_BLEND, RELU_BLEND, SOFTMAX_BLEND };

// One term of a weighted sum.
struct Blend {
    const float* weights;
    uint32_t terms, term;
    uint32_t width;  // the number of weights of a term: 1, or one for each channel
    BlendNorm norm;

    DEVICE float coefficient(uint32_t channel) const {
        const float* column = weights + (width == 1 ? 0 : channel);
        if (norm == PLAIN_BLEND) return column[term * width];
        float largest = -INFINITY, sum = 0.0001f;
        for (uint32_t t = 0; t < terms; ++t) largest = fmaxf(largest, column[t * width]);
        const auto f = [&](float w) {
            return norm == RELU_BLEND ? fmaxf(w, 0.001f) : expf(w - largest);
        };
        for (uint32_t t = 0; t < terms; ++t) sum += f(column[t * width]);
        return f(column[term * width]) / sum;
    }

    DEVICE float gradient_factor(uint32_t channel) const {
        const float a = coefficient(channel);
        return norm == PLAIN_BLEND ? 1.0f : norm == RELU_BLEND ? a : a * (1.0f - a);
    }
};

KERNEL weigh(Traversal traversal, Blend blend, Tensor input, Tensor output) {
    __shared__ float2 shared[TILE];
    with_access(traversal, [&](auto access) {
        typename decltype(access)::Values coefficient, unused;
        per_channel(
            access, traversal, shared,
            [&](uint32_t c) { return float2{blend.coefficient(c), 0.0f}; }, coefficient, unused);
        for_each(access, traversal, [&](auto, uint32_t pixel, uint32_t channel) {
            auto values = access.load(input, pixel, channel);
            FOR_LANES(lane, values) values[lane] *= coefficient[lane];
            access.store(output, pixel, channel, values);
        });
    });
}

// Adds up the results of `sum_gradients`. Channels that share a weight count as one channel.
KERNEL finish_blend_gradients(Partials partials, Blend blend, float* gradients,
                              const LossScale* loss_scale) {
    await_previous_kernel();
    partials.total([&](uint32_t channel, float2 total) {
        gradients[blend.term * blend.width + channel] +=
            total.y * blend.gradient_factor(channel) / factor_of(loss_scale);
    });
}
