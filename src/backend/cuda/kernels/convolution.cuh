// Weight packing for cuDNN, and fallback convolutions for when cuDNN is absent or has no engine.
#pragma once

#include "matrix.cuh"
#include "traversal.cuh"

// One conversion of weights for cuDNN: to the activations' type, with zeros for padding channels
// and filters. A "pixel" of either tensor is one tap (kernel position) of one filter.
struct Packing {
    Tensor weights, packed;
    uint32_t first_block, unused;
};

template <Element E>
DEVICE void pack_unpadded(const Tensor& weights, const Tensor& packed, uint32_t first,
                          uint32_t end) {
    for (uint32_t i = first + 8 * threadIdx.x; i < end; i += 8 * THREADS) {
        const Lanes<4> low = VectorAccess<F32>::load(weights, 0, i),
                       high = VectorAccess<F32>::load(weights, 0, i + 4);
        const Lanes<8> values{{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]}};
        *VectorAccess<E>::address(packed, 0, i) = VectorAccess<E>::pack(values);
    }
}

KERNEL pack_weights(const Packing* table, uint32_t entries) {
    const Packing packing = entry_of_block(table, entries);
    const Tensor &weights = packing.weights, &packed = packing.packed;
    const uint32_t count = packed.pixels() * packed.stride;
    const uint32_t first = (blockIdx.x - packing.first_block) * BLOCK_FLOATS;
    const uint32_t end = count - first < BLOCK_FLOATS ? count : first + BLOCK_FLOATS;
    if (count == weights.pixels() * weights.stride && count % 8 == 0) {
        if (packed.element == BF16) return pack_unpadded<BF16>(weights, packed, first, end);
        if (packed.element == F16) return pack_unpadded<F16>(weights, packed, first, end);
    }
    for (uint32_t i = first + threadIdx.x; i < end; i += THREADS) {
        const uint32_t tap = i / packed.stride, channel = i % packed.stride;
        const bool real = tap < weights.pixels() && channel < weights.channels;
        packed.set(tap, channel, real ? weights.get(tap, channel) : 0.0f);
    }
}

// Adds a weight gradient's `staged.images` partial sums (split-K) to `gradients`.
KERNEL add_weight_gradients(Tensor staged, Tensor gradients, const LossScale* loss_scale) {
    await_previous_kernel();
    const float unscale = 1.0f / factor_of(loss_scale);
    const size_t count = size_t(gradients.pixels()) * gradients.channels;
    if (staged.images == 1 && staged.stride == gradients.stride && count % 8 == 0) {
        return with_vectors(staged.element, [&](auto access) {
            constexpr uint32_t LANES = decltype(access)::Values::COUNT;
            for_each_index(count / LANES, [&](uint32_t i) {
                const auto terms = access.load(staged, 0, i * LANES);
                float4* sums = gradients.at<float4>(0, i * (LANES / 4));
#pragma unroll
                for (uint32_t lane = 0; lane < LANES; lane += 4) {
                    const float4 old = sums[lane / 4];
                    sums[lane / 4] = {
                        old.x + unscale * terms[lane], old.y + unscale * terms[lane + 1],
                        old.z + unscale * terms[lane + 2], old.w + unscale * terms[lane + 3]};
                }
            });
        });
    }
    for_each_index(count, [&](uint32_t i) {
        const uint32_t tap = i / gradients.channels, channel = i % gradients.channels;
        float sum = 0.0f;
        for (uint32_t split = 0; split < staged.images; ++split)
            sum += staged.get(staged.pixel(split, 0, tap), channel);
        *gradients.at<float>(tap, channel) += sum * unscale;
    });
}

// Adds the totals of `partials`, whose channels are pairs of weights, to `gradients`.
KERNEL finish_weight_gradients(Partials partials, float2* gradients, const LossScale* loss_scale) {
    await_previous_kernel();
    partials.total([&](uint32_t pair, float2 total) {
        const float unscale = 1.0f / factor_of(loss_scale);
        gradients[pair].x += total.x * unscale;
        gradients[pair].y += total.y * unscale;
    });
}

// Replaces each weight by its sign times its filter's mean magnitude. A block takes one filter.
KERNEL binarize(const float* weights, float* binary, uint32_t length) {
    __shared__ float sums[THREADS];
    const size_t first = size_t(blockIdx.x) * length;
    float sum = 0.0f;
    for (uint32_t i = threadIdx.x; i < length; i += blockDim.x) sum += fabsf(weights[first + i]);
    sums[threadIdx.x] = sum;
    __syncthreads();
    float total = 0.0f;
    for (uint32_t i = 0; i < blockDim.x; ++i) total += sums[i];
    const float mean = total / float(length);
    for (uint32_t i = threadIdx.x; i < length; i += blockDim.x)
        binary[first + i] = weights[first + i] > 0.0f ? mean : -mean;
}

// For each group, each pass is a product of two matrices whose elements are gathered as they are
// needed. The sum over the depth is cut into `splits`, which only weight gradients use.
struct Convolution {
    Tensor input, output;
    float* weights;  // in BackwardWeights, the partial sums of their gradient
    Window window;
    uint32_t groups, splits;
    uint32_t rows, columns, depth;
    uint32_t tiled;

    DEVICE uint32_t inputs() const { return input.channels / groups; }
    DEVICE uint32_t filters() const { return output.channels / groups; }
    DEVICE uint32_t taps() const { return window.y.size * window.x.size; }

    // Returns the input that weight `tap * inputs + channel` multiplies at an output pixel.
    DEVICE float patch(uint32_t group, uint32_t pixel, uint32_t weight) const {
        const Position at = output.position(pixel);
        const uint32_t tap = weight / inputs();
        const uint32_t y = window.y.source(at.y, tap / window.x.size),
                       x = window.x.source(at.x, tap % window.x.size);
        if (y >= input.height || x >= input.width) return 0.0f;
        return input.get(input.pixel(at.image, y, x), group * inputs() + weight % inputs());
    }

    DEVICE float& weight(uint32_t filter, uint32_t weight) const {
        return weights[size_t(filter) * taps() * inputs() + weight];
    }
};

// Rows are output pixels, columns are filters, and the depth is a filter's weights.
struct Forward {
    static constexpr bool LEFT_ALONG_DEPTH = true, RIGHT_ALONG_DEPTH = true;
    const Convolution& c;

    DEVICE float left(uint32_t group, uint32_t row, uint32_t k) const {
        return c.patch(group, row, k);
    }
    DEVICE float right(uint32_t group, uint32_t column, uint32_t k) const {
        return c.weight(group * c.columns + column, k);
    }
    DEVICE void store(uint32_t group, uint32_t, uint32_t row, uint32_t column, float sum) const {
        c.output.put(row, group * c.columns + column, sum);
    }
};

// Rows are input pixels, columns are input channels, and the depth is tap * filters + filter.
struct BackwardData {
    static constexpr bool LEFT_ALONG_DEPTH = true, RIGHT_ALONG_DEPTH = false;
    const Convolution& c;

    DEVICE float left(uint32_t group, uint32_t row, uint32_t k) const {
        const Position at = c.input.position(row);
        const uint32_t tap = k / c.filters();
        const uint32_t y = c.window.y.reader(at.y, tap / c.window.x.size);
        const uint32_t x = c.window.x.reader(at.x, tap % c.window.x.size);
        if (y >= c.output.height || x >= c.output.width) return 0.0f;
        return c.output.get(c.output.pixel(at.image, y, x), group * c.filters() + k % c.filters());
    }
    DEVICE float right(uint32_t group, uint32_t column, uint32_t k) const {
        return c.weight(group * c.filters() + k % c.filters(),
                        k / c.filters() * c.columns + column);
    }
    DEVICE void store(uint32_t group, uint32_t, uint32_t row, uint32_t column, float sum) const {
        c.input.put(row, group * c.columns + column, sum);
    }
};

// Rows are filters, columns are a filter's weights, and the depth is output pixels.
struct BackwardWeights {
    static constexpr bool LEFT_ALONG_DEPTH = false, RIGHT_ALONG_DEPTH = false;
    const Convolution& c;

    DEVICE float left(uint32_t group, uint32_t row, uint32_t k) const {
        return c.output.get(k, group * c.rows + row);
    }
    DEVICE float right(uint32_t group, uint32_t column, uint32_t k) const {
        return c.patch(group, k, column);
    }
    DEVICE void store(uint32_t group, uint32_t split, uint32_t row, uint32_t column,
                      float sum) const {
        c.weight((split * c.groups + group) * c.rows + row, column) = sum;
    }
};

DEVICE Span depth_of_split(const Convolution& c, uint32_t split) {
    return {uint32_t(uint64_t(c.depth) * split / c.splits),
            uint32_t(uint64_t(c.depth) * (split + 1) / c.splits)};
}

// Multiplies with one thread for each result, for groups too narrow to fill a tile.
template <class Pass>
DEVICE void multiply_directly(const Pass& pass) {
    const Convolution& c = pass.c;
    const uint32_t width = c.groups * c.columns;
    for_each_index(size_t(c.splits) * c.rows * width, [&](size_t i) {
        const uint32_t across = uint32_t(i % width), down = uint32_t(i / width);
        const uint32_t group = across / c.columns, column = across % c.columns, row = down % c.rows;
        const Span depth = depth_of_split(c, down / c.rows);
        float sum = 0.0f;
        for (uint32_t k = depth.first; k < depth.end; ++k)
            sum += pass.left(group, row, k) * pass.right(group, column, k);
        pass.store(group, down / c.rows, row, column, sum);
    });
}

template <class Pass>
DEVICE void multiply_in_tiles(const Pass& pass, Slices& slices) {
    const Convolution& c = pass.c;
    const uint32_t group = blockIdx.z % c.groups, split = blockIdx.z / c.groups;
    Tile tile{{blockIdx.x * SIDE, c.rows}, {blockIdx.y * SIDE, c.columns}, {}};
    tile.add_product<Pass::LEFT_ALONG_DEPTH, Pass::RIGHT_ALONG_DEPTH>(
        slices, depth_of_split(c, split),
        [&](uint32_t i, uint32_t k) { return pass.left(group, i, k); },
        [&](uint32_t i, uint32_t k) { return pass.right(group, i, k); });
    tile.for_each([&](uint32_t i, uint32_t row, uint32_t column) {
        pass.store(group, split, row, column, tile.sums[i]);
    });
}

template <class Pass>
DEVICE void convolve(const Pass& pass) {
    __shared__ Slices slices;
    if (pass.c.tiled) {
        multiply_in_tiles(pass, slices);
    } else {
        multiply_directly(pass);
    }
}

KERNEL convolve_forward(Convolution c) { convolve(Forward{c}); }
KERNEL convolve_backward_data(Convolution c) { convolve(BackwardData{c}); }
KERNEL convolve_backward_weights(Convolution c) { convolve(BackwardWeights{c}); }
