// Self-attention in tiles of tokens. Only three numbers for each query are ever stored: a tile of
// weights is computed again wherever it is needed. A block's z index is image * heads + head.
#pragma once

#include <float.h>

#include "matrix.cuh"
#include "tensor.cuh"

// What turns one query's scores into weights.
struct Softmax {
    float largest, sum;
    float mean_slope;  // the weighted mean of the weights' gradients
};

struct Attention {
    Tensor input, output_gradient;  // the second is absent in the forward pass
    Softmax* softmaxes;
    uint32_t heads, key_width, value_width;
    float scale;

    DEVICE uint32_t tokens() const { return input.height * input.width; }
    DEVICE uint32_t pixel(uint32_t token) const { return blockIdx.z / heads * tokens() + token; }
    DEVICE Softmax& softmax(uint32_t query) const {
        return softmaxes[size_t(blockIdx.z) * tokens() + query];
    }

    // The first channels of this head's parts of the input, and of its part of the output.
    DEVICE uint32_t query() const { return blockIdx.z % heads * (2 * key_width + value_width); }
    DEVICE uint32_t key() const { return query() + key_width; }
    DEVICE uint32_t value() const { return key() + key_width; }
    DEVICE uint32_t result() const { return blockIdx.z % heads * value_width; }

    // Returns the function of a token and a channel that reads a tensor from channel `first` on.
    DEVICE auto reader(const Tensor& tensor, uint32_t first) const {
        return [this, &tensor, first](uint32_t token, uint32_t channel) {
            return tensor.get(pixel(token), first + channel);
        };
    }

    // The dot products of this block's tokens with those from `first_other` on. Its own are the
    // queries if `OF_QUERIES`, and otherwise the keys.
    template <bool OF_QUERIES, class Reader>
    DEVICE Tile dot_products(Slices& slices, uint32_t first_other, uint32_t depth,
                             Reader of_query, Reader of_key) const {
        Tile tile{{blockIdx.x * SIDE, tokens()}, {first_other, tokens()}, {}};
        tile.add_product<true, true>(slices, {0, depth}, OF_QUERIES ? of_query : of_key,
                                     OF_QUERIES ? of_key : of_query);
        return tile;
    }

    template <bool OF_QUERIES>
    DEVICE Tile scores(Slices& slices, uint32_t first_other) const {
        return dot_products<OF_QUERIES>(slices, first_other, key_width, reader(input, query()),
                                        reader(input, key()));
    }

    // The gradients of the weights; zeros in the forward pass.
    template <bool OF_QUERIES>
    DEVICE Tile slopes(Slices& slices, uint32_t first_other) const {
        return dot_products<OF_QUERIES>(slices, first_other,
                                        output_gradient.data ? value_width : 0,
                                        reader(output_gradient, result()), reader(input, value()));
    }

    // The softmax over the keys of both. Until the last merge, `mean_slope` is a weighted sum.
    DEVICE Softmax merge(Softmax a, Softmax b) const {
        const float largest = fmaxf(a.largest, b.largest);
        const float of_a = fast_exp(scale * (a.largest - largest)),
                    of_b = fast_exp(scale * (b.largest - largest));
        return {largest, a.sum * of_a + b.sum * of_b, a.mean_slope * of_a + b.mean_slope * of_b};
    }
};

HEAVY_KERNEL attention_softmaxes(Attention a) {
    __shared__ Slices slices;
    __shared__ Softmax partials[SIDE][16];
    Softmax own[4];
#pragma unroll
    for (uint32_t row = 0; row < 4; ++row) own[row] = {-FLT_MAX, 0.0f, 0.0f};
    for (uint32_t first = 0; first < a.tokens(); first += SIDE) {
        const Tile scores = a.scores<true>(slices, first), slopes = a.slopes<true>(slices, first);
        scores.for_each([&](uint32_t i, uint32_t, uint32_t) {
            own[i / 4] = a.merge(own[i / 4], {scores.sums[i], 1.0f, slopes.sums[i]});
        });
    }
#pragma unroll
    for (uint32_t row = 0; row < 4; ++row)
        partials[Tile::row_of(4 * row)][threadIdx.x % 16] = own[row];
    __syncthreads();
    const uint32_t query = blockIdx.x * SIDE + threadIdx.x;
    if (threadIdx.x >= SIDE || query >= a.tokens()) return;
    Softmax all = partials[threadIdx.x][0];
    for (uint32_t i = 1; i < 16; ++i) all = a.merge(all, partials[threadIdx.x][i]);
    a.softmax(query) = {all.largest, all.sum, all.mean_slope / all.sum};
}

// For this block's tokens and channels, sums `term(other token, channel)` over the other tokens,
// times the pair's weight or, with `BY_SCORE`, times the gradient of the pair's score.
template <bool OF_QUERIES, bool BY_SCORE, class Reader>
DEVICE void attend(const Attention& a, Reader term, const Tensor& output, Span channels) {
    __shared__ Slices slices;
    __shared__ float factors[SIDE][SIDE + 1];
    Tile sums{{blockIdx.x * SIDE, a.tokens()}, {blockIdx.y * SIDE, channels.end - channels.first}, {}};
    for (uint32_t first = 0; first < a.tokens(); first += SIDE) {
        const Tile scores = a.scores<OF_QUERIES>(slices, first);
        const Tile slopes = BY_SCORE ? a.slopes<OF_QUERIES>(slices, first) : Tile{};
        scores.for_each([&](uint32_t i, uint32_t own, uint32_t other) {
            const Softmax softmax = a.softmax(OF_QUERIES ? own : other);
            const float weight = fast_exp(a.scale * (scores.sums[i] - softmax.largest)) *
                                 fast_reciprocal(softmax.sum);
            factors[Tile::row_of(i)][Tile::column_of(i)] =
                BY_SCORE ? a.scale * weight * (slopes.sums[i] - softmax.mean_slope) : weight;
        });
        __syncthreads();
        sums.add_product<true, false>(
            slices, {first, a.tokens() - first < SIDE ? a.tokens() : first + SIDE},
            [&](uint32_t own, uint32_t other) { return factors[own % SIDE][other % SIDE]; },
            [&](uint32_t channel, uint32_t other) { return term(other, channel); });
    }
    sums.for_each([&](uint32_t i, uint32_t token, uint32_t channel) {
        output.put(a.pixel(token), channels.first + channel, sums.sums[i]);
    });
}

HEAVY_KERNEL attention_forward(Attention a, Tensor output) {
    attend<true, false>(a, a.reader(a.input, a.value()), output,
                        {a.result(), a.result() + a.value_width});
}

HEAVY_KERNEL attention_backward_queries(Attention a, Tensor gradient) {
    attend<true, true>(a, a.reader(a.input, a.key()), gradient, {a.query(), a.key()});
}

HEAVY_KERNEL attention_backward_keys(Attention a, Tensor gradient) {
    attend<false, true>(a, a.reader(a.input, a.query()), gradient, {a.key(), a.value()});
}

HEAVY_KERNEL attention_backward_values(Attention a, Tensor gradient) {
    attend<false, false>(a, a.reader(a.output_gradient, a.result()), gradient,
                         {a.value(), a.value() + a.value_width});
}
