// Attention within windows on tensor cores, for aligned 16-bit tensors and windows of at most SIDE
// tokens. Blocks share the work as in `window_attention.cuh`. Each warp owns 16 tokens.
#pragma once

#include "tensor_core.cuh"
#include "window_attention.cuh"

namespace half_window_attention {

// This matches `encode/window_attention.rs`.
constexpr uint32_t BLOCK = SIDE / 16 * WARP;

using Narrow = Panel<SIDE, HEAD_WIDTH>;
// A number for each query (a row) and key.
using Square = Panel<SIDE, SIDE>;

template <bool BACKWARD>
struct Shared {
    // One for each `Part`, and then the gradients of the results.
    Narrow operands[3 + BACKWARD];
    union {
        // The weights, and then the gradients of the logits.
        Square factors[1 + BACKWARD];
        float slope_sums[BACKWARD ? SIDE : 1][SIDE];
    };
    Token tokens[SIDE];
    Softmax softmaxes[SIDE][4];
};

template <Element E, bool BACKWARD>
struct Block {
    using Pairs = WarpTile<E, 16, SIDE>;
    using Results = WarpTile<E, 16, HEAD_WIDTH>;
    using Access = VectorAccess<E>;
    const WindowAttention& a;
    Shared<BACKWARD>& shared;

    static DEVICE uint32_t first_row() { return 16 * warp_in_block(); }

    // Calls `body(i, j, n, query, key)` for each of this thread's `pair(i, j)[n]`.
    template <class Body>
    static DEVICE void for_each_logit(Body body) {
#pragma unroll
        for (uint32_t index = 0; index < 4 * Pairs::OWN_PAIRS; ++index) {
            const uint32_t i = index % 2, n = index / 2 % 2, j = index / 4;
            body(i, j, n, first_row() + Pairs::row_of(i), Pairs::column_of(j) + n);
        }
    }

    // What the table adds to this thread's logits. Keys past the last get the lowest.
    DEVICE Pairs position_biases() const {
        Pairs biases;
        for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t query, uint32_t key) {
            const uint32_t row = a.table_row(a.place(query < a.tokens() ? query : 0), a.place(key));
            biases.pair(i, j)[n] = key < a.tokens() ? a.table[a.entry(row)] : -FLT_MAX / 2.0f;
        });
        return biases;
    }

    DEVICE uint4 octet(uint32_t operand, uint32_t row, uint32_t column) const {
        if (column >= a.head_width) return {};
        const Token token = shared.tokens[row];
        const bool is_upstream = operand > VALUE;
        const uint32_t channel = a.first(is_upstream ? QUERY : Part(operand)) + column;
        if (!token.is_padding())
            return Access::fetch(is_upstream ? a.output_gradient : a.input, token.pixel, channel);
        if (is_upstream || row >= a.tokens()) return {};
        typename Access::Values biases;
        FOR_LANES(lane, biases) biases[lane] = a.biases[channel + lane];
        return Access::pack(biases);
    }

    DEVICE void enter(uint32_t window) const {
        __syncthreads();
        if (threadIdx.x < SIDE) shared.tokens[threadIdx.x] = a.token(window, threadIdx.x);
        __syncthreads();
        Staged<Narrow, BLOCK> staged[3 + BACKWARD];
#pragma unroll
        for (uint32_t n = 0; n < 3 + BACKWARD; ++n)
            staged[n].fetch([&](uint32_t row, uint32_t column) { return octet(n, row, column); });
#pragma unroll
        for (uint32_t n = 0; n < 3 + BACKWARD; ++n) staged[n].put(shared.operands[n]);
        __syncthreads();
    }

    // Computes this warp's weights, and turns `slopes` from their gradients into those of the logits.
    DEVICE Pairs weigh(Pairs& biases, Pairs& slopes) const {
        Pairs weights{};
        weights.template add_product<HEAD_WIDTH>(shared.operands[QUERY].rows(first_row()),
                                                 shared.operands[KEY].rows());
        Softmax own[2] = {{-FLT_MAX, 0.0f, 0.0f}, {-FLT_MAX, 0.0f, 0.0f}};
        for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t query, uint32_t key) {
            float& logit = weights.pair(i, j)[n];
            logit = a.scale * logit + (biases.pair(i, j)[n] + shared.tokens[query].mask(shared.tokens[key]));
            own[i].largest = fmaxf(own[i].largest, logit);
        });
        for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t, uint32_t) {
            float& power = weights.pair(i, j)[n];
            power = fast_exp(power - own[i].largest);
            own[i].sum += power;
            if (BACKWARD) own[i].mean_slope += power * slopes.pair(i, j)[n];
        });

        // Four threads share a query.
        const auto parts = [&](uint32_t i) { return shared.softmaxes[first_row() + Pairs::row_of(i)]; };
        parts(0)[lane_in_warp() % 4] = own[0];
        parts(1)[lane_in_warp() % 4] = own[1];
        __syncwarp();
        float factors[2], mean_slopes[2];
#pragma unroll
        for (uint32_t i = 0; i < 2; ++i) {
            const Softmax* part = parts(i);
            const Softmax all = merge_logits(merge_logits(part[0], part[1]), merge_logits(part[2], part[3]));
            factors[i] = fast_exp(own[i].largest - all.largest) * fast_reciprocal(all.sum);
            mean_slopes[i] = all.mean_slope * fast_reciprocal(all.sum);
        }
        for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t, uint32_t) {
            const float weight = weights.pair(i, j)[n] *= factors[i];
            if (BACKWARD) slopes.pair(i, j)[n] = weight * (slopes.pair(i, j)[n] - mean_slopes[i]);
        });
        return weights;
    }

    template <class Factors>
    static DEVICE Results multiply(const Factors& factors, const Narrow& terms, float scale) {
        Results results{};
        results.template add_product<SIDE>(factors, terms.columns());
        results.for_each_pair([&](uint32_t, uint32_t, float* pair) {
            pair[0] *= scale;
            pair[1] *= scale;
        });
        return results;
    }

    // Writes the panel of `part`, which now holds results.
    DEVICE void store(Part part, const Tensor& tensor) const {
        Staged<Narrow, BLOCK>::for_each([&](uint32_t, uint32_t row, uint32_t column) {
            const Token token = shared.tokens[row];
            if (token.is_padding() || column >= a.head_width) return;
            Access::store(tensor, token.pixel, a.first(part) + column,
                          Access::unpack(shared.operands[part].octet(row, column)));
        });
    }
};

template <Element E>
DEVICE void forward(const WindowAttention& a, Shared<false>& shared, const Tensor& output) {
    const Block<E, false> block{a, shared};
    auto biases = block.position_biases();
#pragma unroll 1
    for (uint32_t window = blockIdx.x; window < a.windows; window += gridDim.x) {
        block.enter(window);
        decltype(biases) unused{};
        block.weigh(biases, unused).put(shared.factors[0], block.first_row());
        __syncwarp();
        // Only this warp reads its rows of the queries.
        block.multiply(shared.factors[0].rows(block.first_row()), shared.operands[VALUE], 1.0f)
            .put(shared.operands[QUERY], block.first_row());
        __syncthreads();
        block.store(QUERY, output);
    }
}

template <Element E>
DEVICE void backward(const WindowAttention& a, Shared<true>& shared, const Tensor& gradient) {
    const Block<E, true> block{a, shared};
    const uint32_t first_row = block.first_row();
    const Narrow& upstream = shared.operands[VALUE + 1];
    auto biases = block.position_biases();
    decltype(biases) slope_sums{};
    // The first warp sums the padding's keys, and the second its values, a channel in each thread.
    const Part padded_part = warp_in_block() == 0 ? KEY : VALUE;
    const bool sums_padding = warp_in_block() < 2 && lane_in_warp() < a.head_width;
    float padding = 0.0f;
#pragma unroll 1
    for (uint32_t window = blockIdx.x; window < a.windows; window += gridDim.x) {
        block.enter(window);
        decltype(biases) slopes{};
        slopes.template add_product<HEAD_WIDTH>(upstream.rows(first_row), shared.operands[VALUE].rows());
        block.weigh(biases, slopes).put(shared.factors[0], first_row);
        slopes.put(shared.factors[1], first_row);
        block.for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t, uint32_t) {
            slope_sums.pair(i, j)[n] += slopes.pair(i, j)[n];
        });
        __syncthreads();
        auto queries = block.multiply(shared.factors[1].rows(first_row), shared.operands[KEY], a.scale);
        auto keys = block.multiply(shared.factors[1].columns(first_row), shared.operands[QUERY], a.scale);
        auto values = block.multiply(shared.factors[0].columns(first_row), upstream, 1.0f);
        __syncthreads();
        queries.put(shared.operands[QUERY], first_row);
        keys.put(shared.operands[KEY], first_row);
        values.put(shared.operands[VALUE], first_row);
        __syncthreads();
        block.store(QUERY, gradient);
        block.store(KEY, gradient);
        block.store(VALUE, gradient);
#pragma unroll 1
        for (uint32_t row = 0; sums_padding && row < a.tokens(); ++row) {
            if (shared.tokens[row].is_padding())
                padding += from_half<E>(shared.operands[padded_part].values[row][lane_in_warp()]);
        }
    }
    if (sums_padding) a.bias_sums(padded_part)[lane_in_warp()] = padding;

    block.for_each_logit([&](uint32_t i, uint32_t j, uint32_t n, uint32_t query, uint32_t key) {
        shared.slope_sums[query][key] = slope_sums.pair(i, j)[n];
    });
    __syncthreads();
#pragma unroll 1
    for (uint32_t row = threadIdx.x; row < a.table_rows(); row += BLOCK) {
        float sum = 0.0f;
#pragma unroll 1
        for (uint32_t key = 0; key < a.tokens(); ++key) {
            const uint32_t y = key / a.size + row / a.span() - (a.size - 1);
            const uint32_t x = key % a.size + row % a.span() - (a.size - 1);
            if (y < a.size && x < a.size) sum += shared.slope_sums[y * a.size + x][key];
        }
        a.table_sums()[a.entry(row)] = sum;
    }
}

}  // namespace half_window_attention

HEAVY_KERNEL half_window_attention_forward(WindowAttention a, Tensor output) {
    __shared__ half_window_attention::Shared<false> shared;
    if (output.element == BF16) return half_window_attention::forward<BF16>(a, shared, output);
    half_window_attention::forward<F16>(a, shared, output);
}

HEAVY_KERNEL half_window_attention_backward(WindowAttention a, Tensor gradient) {
    __shared__ half_window_attention::Shared<true> shared;
    if (gradient.element == BF16) return half_window_attention::backward<BF16>(a, shared, gradient);
    half_window_attention::backward<F16>(a, shared, gradient);
}
