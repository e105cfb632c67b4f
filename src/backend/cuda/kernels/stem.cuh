// A network's first convolution: 3 x 3, over at most three channels of 16 bits. cuDNN multiplies
// its padding too, though moving the bytes is all that it need take. A block is 4 x 64 threads. It
// takes FILTERS filters, and THREADS output pixels at a time.
#pragma once

#include "convolution.cuh"
#include "normalize.cuh"
#include "tensor_core.cuh"

namespace stem {

// `FILTERS` matches `encode/direct.rs`. A patch holds what an output pixel reads, then zeros.
constexpr uint32_t FILTERS = 32, TAPS = 9, CHANNELS = 3, PATCH = 32;

// A row for each output pixel: its patch, its results or their gradients.
using Rows = Panel<THREADS, PATCH>;
static_assert(FILTERS == PATCH);

DEVICE uint32_t first_filter() { return blockIdx.x * FILTERS; }
DEVICE uint32_t first_row_of_warp() { return warp_in_block() * WARP; }

struct Patch {
    uint2 taps[TAPS];

    DEVICE void fetch(const Convolution& c, uint32_t pixel) {
        const Position at = c.output.position(pixel);
#pragma unroll
        for (uint32_t tap = 0; tap < TAPS; ++tap) {
            const uint32_t y = c.window.y.source(at.y, tap / 3),
                           x = c.window.x.source(at.x, tap % 3);
            taps[tap] = {};
            if (at.image < c.input.images && y < c.input.height && x < c.input.width) {
                const uint16_t* first = c.input.at<uint16_t>(c.input.pixel(at.image, y, x), 0);
                taps[tap] = *reinterpret_cast<const uint2*>(first);
            }
        }
    }

    DEVICE uint32_t value(uint32_t k) const {
        if (k >= TAPS * CHANNELS) return 0;
        const uint2 tap = taps[k / CHANNELS];
        return k % CHANNELS == 0   ? tap.x & 0xffff
               : k % CHANNELS == 1 ? tap.x >> 16
                                   : tap.y & 0xffff;
    }

    DEVICE void put(Rows& rows) const {
#pragma unroll
        for (uint32_t k = 0; k < PATCH; k += OCTET) {
            const auto pair = [&](uint32_t i) { return value(k + i) | value(k + i + 1) << 16; };
            rows.octet(thread_in_block(), k) = {pair(0), pair(2), pair(4), pair(6)};
        }
    }
};

// The index of the weight that multiplies value `k` of a patch, or UINT32_MAX if there is none.
DEVICE uint32_t weight_index(const Convolution& c, uint32_t filter, uint32_t k) {
    const bool exists =
        filter < c.output.channels && k < TAPS * CHANNELS && k % CHANNELS < c.input.channels;
    return exists ? (filter * TAPS + k / CHANNELS) * c.input.channels + k % CHANNELS : UINT32_MAX;
}

struct ForwardShared {
    Rows rows;
    Panel<FILTERS, PATCH> weights;
};

// Calls `use(pixel, filter, octet)` with the results of this thread's eight filters.
template <Element E, class Use>
DEVICE void convolve(const Convolution& c, ForwardShared& shared, Use use) {
    const uint32_t pixels = c.output.pixels(), step = gridDim.y * THREADS;
    Patch patch;
    patch.fetch(c, blockIdx.y * THREADS + thread_in_block());
    for (uint32_t i = 2 * thread_in_block(); i < FILTERS * PATCH; i += 2 * THREADS) {
        const auto weight = [&](uint32_t k) {
            const uint32_t index = weight_index(c, first_filter() + i / PATCH, k);
            return index == UINT32_MAX ? 0.0f : c.weights[index];
        };
        shared.weights.pair(i / PATCH, i % PATCH) =
            pair_to_halves<E>(weight(i % PATCH), weight(i % PATCH + 1));
    }
    for (uint32_t first = blockIdx.y * THREADS; first < pixels; first += step) {
        patch.put(shared.rows);
        __syncthreads();
        patch.fetch(c, first + step + thread_in_block());
        WarpTile<E, WARP, FILTERS> tile{};
        tile.template add_product<PATCH>(shared.rows.rows(first_row_of_warp()),
                                         shared.weights.rows());
        __syncwarp();
        tile.put(shared.rows, first_row_of_warp());
        __syncwarp();
        const uint32_t column = threadIdx.x * OCTET, filter = first_filter() + column;
#pragma unroll
        for (uint32_t i = 0; i < WARP; i += WARP / 4) {
            const uint32_t row = first_row_of_warp() + i + lane_in_warp() / 4;
            if (first + row < pixels && filter < c.output.channels)
                use(first + row, filter, shared.rows.octet(row, column));
        }
        __syncwarp();
    }
}

template <Element E>
DEVICE void sum_moments(const Convolution& c, ForwardShared& shared, Lanes<OCTET>& sum,
                        Lanes<OCTET>& squares) {
    convolve<E>(c, shared, [&](uint32_t pixel, uint32_t filter, uint4 octet) {
        *VectorAccess<E>::address(c.output, pixel, filter) = octet;
        const auto x = VectorAccess<E>::unpack(octet);
        FOR_LANES(lane, x) {
            sum[lane] += x[lane];
            squares[lane] += x[lane] * x[lane];
        }
    });
}

template <Element E>
DEVICE void activate(const Convolution& c, ForwardShared& shared, Activation activation,
                     const Lanes<OCTET>& scale, const Lanes<OCTET>& shift) {
    convolve<E>(c, shared, [&](uint32_t pixel, uint32_t filter, uint4 octet) {
        auto x = VectorAccess<E>::unpack(octet);
        FOR_LANES(lane, x) x[lane] = x[lane] * scale[lane] + shift[lane];
        activate_lanes(activation, x);
        *VectorAccess<E>::address(c.output, pixel, filter) = VectorAccess<E>::pack(x);
    });
}

union BackwardShared {
    struct {
        Rows patches, gradients;
    } operands;
    float sums[THREADS / WARP][FILTERS][PATCH];
};

// Each warp sums over its own pixels.
template <Element E>
DEVICE void sum_weight_gradients(const Convolution& c, BackwardShared& shared) {
    const uint32_t pixels = c.output.pixels(), step = gridDim.y * THREADS;
    Patch patch;
    Staged<Rows, THREADS> gradients;
    const auto fetch = [&](uint32_t first) {
        patch.fetch(c, first + thread_in_block());
        gradients.fetch([&](uint32_t row, uint32_t column) {
            const uint32_t filter = first_filter() + column;
            const bool exists = first + row < pixels && filter < c.output.channels;
            return exists ? VectorAccess<E>::fetch(c.output, first + row, filter) : uint4{};
        });
    };
    WarpTile<E, FILTERS, PATCH> tile{};
    fetch(blockIdx.y * THREADS);
    for (uint32_t first = blockIdx.y * THREADS; first < pixels; first += step) {
        patch.put(shared.operands.patches);
        gradients.put(shared.operands.gradients);
        __syncthreads();
        fetch(first + step);
        tile.template add_product<WARP>(shared.operands.gradients.columns(0, first_row_of_warp()),
                                        shared.operands.patches.columns(0, first_row_of_warp()));
        __syncthreads();
    }
    tile.for_each_pair([&](uint32_t i, uint32_t j, const float* pair) {
        float* sums = &shared.sums[warp_in_block()][tile.row_of(i)][tile.column_of(j)];
        sums[0] = pair[0];
        sums[1] = pair[1];
    });
}

}  // namespace stem

// Also does the work of `sum_moments`, with a pivot of 0.
TWO_BLOCK_KERNEL stem_with_moments(Convolution c, Partials partials) {
    __shared__ stem::ForwardShared shared;
    __shared__ Partials::Shared sums;
    Lanes<OCTET> sum{}, squares{};
    if (c.output.element == BF16) {
        stem::sum_moments<BF16>(c, shared, sum, squares);
    } else {
        stem::sum_moments<F16>(c, shared, sum, squares);
    }
    partials.write(sums, sum, squares);
}

TWO_BLOCK_KERNEL stem_with_activation(Convolution c, Pointwise pointwise) {
    __shared__ stem::ForwardShared shared;
    __shared__ float2 affine[TILE];
    Lanes<OCTET> scale, shift;
    per_channel(
        VectorAccess<BF16>{}, {0, c.output.channels, true, c.output.element}, affine,
        [&](uint32_t channel) { return pointwise.scale_and_shift(channel); }, scale, shift);
    if (c.output.element == BF16)
        return stem::activate<BF16>(c, shared, pointwise.activation, scale, shift);
    stem::activate<F16>(c, shared, pointwise.activation, scale, shift);
}

TWO_BLOCK_KERNEL stem_backward_weights(Convolution c, Partials partials) {
    __shared__ stem::BackwardShared shared;
    if (c.output.element == BF16) {
        stem::sum_weight_gradients<BF16>(c, shared);
    } else {
        stem::sum_weight_gradients<F16>(c, shared);
    }
    __syncthreads();
    for (uint32_t i = thread_in_block(); i < stem::FILTERS * stem::PATCH; i += THREADS) {
        const uint32_t filter = i / stem::PATCH, k = i % stem::PATCH;
        const uint32_t index = stem::weight_index(c, stem::first_filter() + filter, k);
        float sum = 0.0f;
        for (const auto& of_warp : shared.sums) sum += of_warp[filter][k];
        if (index != UINT32_MAX) partials.floats_of_block()[index] = sum;
    }
}
