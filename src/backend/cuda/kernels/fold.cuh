// Folds a batch norm or a bias into the operands of a convolution that cuDNN runs with an epilogue.
#pragma once

#include "normalize.cuh"

// The "images" of both tensors of weights are filters. `folded` and `biases` are padded with zeros.
KERNEL fold_weights(Tensor weights, Pointwise pointwise, Tensor folded, Tensor biases) {
    for_each_index(size_t(folded.pixels()) * folded.channels, [&](uint32_t i) {
        const uint32_t tap = i / folded.channels, channel = i % folded.channels;
        const uint32_t filter = tap / folded.width;
        const bool is_real = filter < weights.images && channel < weights.channels;
        const float2 affine = is_real ? pointwise.scale_and_shift(filter) : float2{0.0f, 0.0f};
        folded.set(tap, channel, is_real ? affine.x * weights.get(tap, channel) : 0.0f);
        if (channel == 0 && tap % folded.width == 0) biases.set(0, filter, affine.y);
    });
}
