// Checks a cuDNN engine on its real problem: random operands, and a sample of the results.
#pragma once

#include "dropout.cuh"

// An odd number of sixteenths between -1 and 1. Every element type and tensor core holds it
// exactly.
DEVICE float noise(uint32_t key, size_t index) {
    return (float(uint32_t(random_bits(key, index) >> 60)) - 7.5f) / 8.0f;
}

// Sets each element of a contiguous tensor to `value(index)`.
template <class Value>
DEVICE void fill_contiguous(const Tensor& tensor, Value value) {
    for_each_index(size_t(tensor.pixels()) * tensor.channels, [&](size_t i) {
        Tensor element = tensor;
        element.data += i * (tensor.element == F32 ? 4 : 2);
        element.set(0, 0, value(i));
    });
}

KERNEL fill_with_noise(Tensor tensor, uint32_t key) {
    fill_contiguous(tensor, [&](size_t i) { return noise(key, i); });
}

KERNEL fill_with_nan(Tensor tensor) {
    fill_contiguous(tensor, [](size_t) { return float_from_bits(0x7fc00000u); });
}

// The terms of one value of a convolution's result. The "images" of `weights` are its filters.
struct Terms {
    enum Direction : uint32_t { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS };

    const Tensor &input, &weights, &output;
    const Window& window;
    Direction direction;

    DEVICE uint32_t taps() const { return weights.height * weights.width; }
    DEVICE uint32_t filters_per_group() const {
        return output.channels / (input.channels / weights.channels);
    }
    DEVICE const Tensor& result() const {
        return direction == FORWARD ? output : direction == BACKWARD_DATA ? input : weights;
    }
    DEVICE uint32_t count() const {
        if (direction == BACKWARD_WEIGHTS) return output.pixels();
        return taps() * (direction == FORWARD ? weights.channels : filters_per_group());
    }

    // The input that a weight multiplies at an output pixel.
    DEVICE float patch(uint32_t pixel, uint32_t filter, uint32_t tap, uint32_t channel) const {
        const Position at = output.position(pixel);
        const uint32_t y = window.y.source(at.y, tap / weights.width),
                       x = window.x.source(at.x, tap % weights.width);
        if (y >= input.height || x >= input.width) return 0.0f;
        const uint32_t group = filter / filters_per_group();
        return input.get(input.pixel(at.image, y, x), group * weights.channels + channel);
    }

    DEVICE float get(uint32_t pixel, uint32_t channel, uint32_t term) const {
        if (direction == BACKWARD_WEIGHTS) {
            const uint32_t filter = pixel / taps();
            return output.get(term, filter) * patch(term, filter, pixel % taps(), channel);
        }
        const uint32_t tap = term % taps(), across = term / taps();
        if (direction == FORWARD) {
            return weights.get(channel * taps() + tap, across) * patch(pixel, channel, tap, across);
        }
        const Position at = input.position(pixel);
        const uint32_t y = window.y.reader(at.y, tap / weights.width),
                       x = window.x.reader(at.x, tap % weights.width);
        if (y >= output.height || x >= output.width) return 0.0f;
        const uint32_t filter = channel / weights.channels * filters_per_group() + across;
        return output.get(output.pixel(at.image, y, x), filter) *
               weights.get(filter * taps() + tap, channel % weights.channels);
    }
};

struct Check {
    Terms::Direction direction;
    uint32_t key;  // of the noise that a result held before, if it accumulates
    uint32_t has_relu;
};

// Each block takes one value of the result: the first, the last, or any. It writes the error as a
// share of what is allowed, which is room for the rounding of bf16 and of Winograd's transforms.
HEAVY_KERNEL check_convolution(Tensor input, Tensor weights, Tensor output, Tensor biases,
                               Window window, Check check, float* errors) {
    __shared__ float2 parts[THREADS];
    const Terms terms{input, weights, output, window, check.direction};
    const Tensor result = terms.result();
    const size_t values = size_t(result.pixels()) * result.channels;
    const size_t index = blockIdx.x < 2 ? blockIdx.x * (values - 1)
                                        : random_bits(values, blockIdx.x) % values;
    const uint32_t pixel = uint32_t(index / result.channels),
                   channel = uint32_t(index % result.channels);
    float sum = 0.0f, squares = 0.0f;
    for (uint32_t term = threadIdx.x; term < terms.count(); term += blockDim.x) {
        const float value = terms.get(pixel, channel, term);
        sum += value;
        squares += value * value;
    }
    parts[threadIdx.x] = {sum, squares};
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (uint32_t thread = 1; thread < blockDim.x; ++thread) {
        sum += parts[thread].x;
        squares += parts[thread].y;
    }
    if (result.accumulate) sum += noise(check.key, index);
    if (biases.data) sum += biases.get(0, channel);
    if (check.has_relu) sum = fmaxf(sum, 0.0f);
    const float allowed = fabsf(sum) / 64.0f + 0.05f * sqrtf(squares) + 0.01f;
    errors[blockIdx.x] = fabsf(result.get(pixel, channel) - sum) / allowed;
}
