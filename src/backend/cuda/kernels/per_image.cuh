// Ops that scale or sum all pixels of an image alike: squeeze-and-excitation's, and `DropPath`.
#pragma once

#include "dropout.cuh"
#include "traversal.cuh"

// `factors` has one pixel for each image.
KERNEL scale_channels(Traversal traversal, Tensor input, Tensor factors, Tensor output) {
    const uint32_t area = input.height * input.width;
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        auto x = access.load(input, pixel, channel);
        const auto factor = access.load(factors, pixel / area, channel);
        FOR_LANES(lane, x) x[lane] *= factor[lane];
        access.store(output, pixel, channel, x);
    });
}

// Writes `scale` times each image's sum of `left`, or of its product with `right` if that is
// present. The traversal is that of one image, and a block's y index is the image.
TWO_INPUT_KERNEL sum_pixels(Traversal traversal, float scale, Tensor left, Tensor right,
                            Tensor output) {
    __shared__ Partials::Shared shared;
    with_access(traversal, [&](auto access) {
        const uint32_t channel = first_channel_of_thread(access);
        const uint32_t first = blockIdx.y * traversal.pixels;
        const uint32_t end = channel < traversal.channels ? first + traversal.pixels : 0;
        typename decltype(access)::Values sum{};
#pragma unroll 2
        for (uint32_t pixel = first + threadIdx.y; pixel < end; pixel += blockDim.y) {
            auto x = access.load(left, pixel, channel);
            if (right.data) {
                const auto factor = access.load(right, pixel, channel);
                FOR_LANES(lane, x) x[lane] *= factor[lane];
            }
            FOR_LANES(lane, x) sum[lane] += x[lane];
        }
        Partials::sum_rows(shared, sum, sum, [&](uint32_t c, float2 total) {
            if (c < traversal.channels) output.put(blockIdx.y, c, scale * total.x);
        });
    });
}

KERNEL drop_path(Traversal traversal, uint32_t salt, float probability, const Scalars* scalars,
                 Tensor input, Tensor residual, Tensor output) {
    const uint32_t area = input.height * input.width;
    const uint64_t key = random_bits(scalars->dropout_key, salt), first = scalars->first_image;
    const float kept = 1.0f / (1.0f - probability);
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const float factor = random_unit(key, first + pixel / area) < probability ? 0.0f : kept;
        auto x = access.load(input, pixel, channel);
        FOR_LANES(lane, x) x[lane] *= factor;
        if (residual.data) {
            const auto other = access.load(residual, pixel, channel);
            FOR_LANES(lane, x) x[lane] += other[lane];
        }
        access.store(output, pixel, channel, x);
    });
}
