// Self-attention on tensor cores, for aligned 16-bit tensors whose heads are narrow enough. A block
// owns SIDE tokens of one head, as queries or as keys, and meets the other tokens a tile at a time.
#pragma once

#include "attention.cuh"
#include "tensor_core.cuh"

namespace half_attention {

// These three match `encode/attention.rs`. Each warp owns 16 tokens.
constexpr uint32_t KEY_WIDTH = 32, VALUE_WIDTH = 64, BLOCK = SIDE / 16 * WARP;

// Queries or keys, and values or the gradients of results.
using Narrow = Panel<SIDE, KEY_WIDTH>;
using Wide = Panel<SIDE, VALUE_WIDTH>;

struct Shared {
    Narrow own_narrow, other_narrow;
    Wide own_wide, other_wide;
    // A number for each pair of an own token and another.
    Panel<SIDE, SIDE> factors;
    Softmax softmaxes[SIDE][4];
};

template <Element E, bool OWNS_QUERIES, bool BACKWARD>
struct Block {
    using Pairs = WarpTile<E, 16, SIDE>;
    const Attention& a;
    Shared& shared;

    static DEVICE uint32_t first_row() { return 16 * warp_in_block(); }

    DEVICE auto gather(const Tensor& tensor, uint32_t first_token, uint32_t first_channel,
                       uint32_t width) const {
        const uint32_t pixel = a.pixel(first_token), rows = a.tokens() - first_token;
        return [=, &tensor](uint32_t row, uint32_t column) {
            return row < rows && column < width
                       ? VectorAccess<E>::fetch(tensor, pixel + row, first_channel + column)
                       : uint4{};
        };
    }

    // The two operands of a tile of queries, or of keys. Tokens past the last are zeros.
    template <bool QUERIES>
    struct Tokens {
        static constexpr bool HAS_WIDE = BACKWARD || !QUERIES;
        Staged<Narrow, BLOCK> narrow;
        Staged<Wide, BLOCK> wide;

        DEVICE void fetch(const Block& block, uint32_t first) {
            const Attention& a = block.a;
            narrow.fetch(block.gather(a.input, first, QUERIES ? a.query() : a.key(), a.key_width));
            if (HAS_WIDE) {
                wide.fetch(block.gather(QUERIES ? a.output_gradient : a.input, first,
                                        QUERIES ? a.result() : a.value(), a.value_width));
            }
        }

        DEVICE void put(Narrow& narrow_panel, Wide& wide_panel) const {
            narrow.put(narrow_panel);
            if (HAS_WIDE) wide.put(wide_panel);
        }
    };

    DEVICE void load_own() const {
        Tokens<OWNS_QUERIES> own;
        own.fetch(*this, blockIdx.x * SIDE);
        own.put(shared.own_narrow, shared.own_wide);
    }

    // Calls `body(scores, slopes)` for each tile of other tokens. Slopes are the gradients of the
    // weights. A pair with a token past the last has the lowest score.
    template <class Body>
    DEVICE void for_each_tile(Body body) const {
        Tokens<!OWNS_QUERIES> others;
        Softmax softmax{0.0f, 1.0f, 0.0f};
        const auto fetch = [&](uint32_t first) {
            others.fetch(*this, first);
            if (!OWNS_QUERIES && threadIdx.x < SIDE && first + threadIdx.x < a.tokens())
                softmax = a.softmax(first + threadIdx.x);
        };
        fetch(0);
        for (uint32_t first = 0; first < a.tokens(); first += SIDE) {
            __syncthreads();
            others.put(shared.other_narrow, shared.other_wide);
            if (!OWNS_QUERIES && threadIdx.x < SIDE) shared.softmaxes[threadIdx.x][0] = softmax;
            __syncthreads();
            const uint32_t left = a.tokens() - first;
            if (left > SIDE) fetch(first + SIDE);
            Pairs scores{}, slopes{};
            scores.template add_product<KEY_WIDTH>(shared.own_narrow.rows(first_row()),
                                                   shared.other_narrow.rows());
            if (BACKWARD) {
                slopes.template add_product<VALUE_WIDTH>(shared.own_wide.rows(first_row()),
                                                         shared.other_wide.rows());
            }
            if (left < SIDE) {
                scores.for_each_pair([&](uint32_t, uint32_t j, float* pair) {
                    if (Pairs::column_of(j) >= left) pair[0] = -FLT_MAX;
                    if (Pairs::column_of(j) + 1 >= left) pair[1] = -FLT_MAX;
                });
            }
            body(scores, slopes);
        }
    }

    // Sums the softmaxes of this thread's two queries.
    DEVICE void sum_softmaxes(Softmax (&own)[2]) const {
        own[0] = own[1] = {-FLT_MAX, 0.0f, 0.0f};
        for_each_tile([&](Pairs& scores, Pairs& slopes) {
            Softmax tile[2] = {{-FLT_MAX, 0.0f, 0.0f}, {-FLT_MAX, 0.0f, 0.0f}};
            scores.for_each_pair([&](uint32_t i, uint32_t, float* pair) {
                tile[i].largest = fmaxf(tile[i].largest, fmaxf(pair[0], pair[1]));
            });
            scores.for_each_pair([&](uint32_t i, uint32_t j, float* pair) {
                const float first = fast_exp(a.scale * (pair[0] - tile[i].largest)),
                            second = fast_exp(a.scale * (pair[1] - tile[i].largest));
                tile[i].sum += first + second;
                if (BACKWARD)
                    tile[i].mean_slope +=
                        first * slopes.pair(i, j)[0] + second * slopes.pair(i, j)[1];
            });
            own[0] = a.merge(own[0], tile[0]);
            own[1] = a.merge(own[1], tile[1]);
        });
        const auto parts = [&](uint32_t i) {
            return shared.softmaxes[first_row() + Pairs::row_of(i)];
        };
        parts(0)[lane_in_warp() % 4] = own[0];
        parts(1)[lane_in_warp() % 4] = own[1];
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < 2; ++i) {
            const Softmax* part = parts(i);
            own[i] = a.merge(a.merge(part[0], part[1]), a.merge(part[2], part[3]));
            own[i].mean_slope /= own[i].sum;
        }
    }

    // Replaces scores by weights, and slopes by the gradients of the scores. `softmax_of(i,
    // column)` is that of the pair's query.
    template <class SoftmaxOf>
    DEVICE void weigh(Pairs& scores, Pairs& slopes, SoftmaxOf softmax_of) const {
        scores.for_each_pair([&](uint32_t i, uint32_t j, float* pair) {
#pragma unroll
            for (uint32_t n = 0; n < 2; ++n) {
                const Softmax softmax = softmax_of(i, Pairs::column_of(j) + n);
                pair[n] =
                    fast_exp(a.scale * (pair[n] - softmax.largest)) * fast_reciprocal(softmax.sum);
                float& slope = slopes.pair(i, j)[n];
                slope = a.scale * pair[n] * (slope - softmax.mean_slope);
            }
        });
    }

    // Adds the other tokens' `terms`, times `factors`, to `sums`.
    template <class Sums, class Terms>
    DEVICE void add(Sums& sums, Pairs& factors, const Terms& terms) const {
        factors.put(shared.factors, first_row());
        __syncwarp();
        sums.template add_product<SIDE>(shared.factors.rows(first_row()), terms.columns());
    }

    // Writes `sums` to `width` channels from `first` on. They are turned in `through`, so that a
    // thread stores 16 bytes.
    template <class Sums, class Through>
    DEVICE void store(Sums& sums, Through& through, const Tensor& tensor, uint32_t first,
                      uint32_t width) const {
        __syncthreads();
        sums.put(through, first_row());
        __syncthreads();
        Staged<Through, BLOCK>::for_each([&](uint32_t, uint32_t row, uint32_t column) {
            const uint32_t token = blockIdx.x * SIDE + row;
            if (token >= a.tokens() || column >= width) return;
            VectorAccess<E>::store(tensor, a.pixel(token), first + column,
                                   VectorAccess<E>::unpack(through.octet(row, column)));
        });
    }
};

template <Element E>
DEVICE void forward(const Attention& a, Shared& shared, const Tensor& output) {
    const Block<E, true, false> block{a, shared};
    block.load_own();
    Softmax own[2];
    block.sum_softmaxes(own);
    WarpTile<E, 16, VALUE_WIDTH> results{};
    block.for_each_tile([&](auto& scores, auto& slopes) {
        block.weigh(scores, slopes, [&](uint32_t i, uint32_t) { return own[i]; });
        block.add(results, scores, shared.other_wide);
    });
    block.store(results, shared.own_wide, output, a.result(), a.value_width);
}

template <Element E>
DEVICE void backward_queries(const Attention& a, Shared& shared, const Tensor& gradient) {
    const Block<E, true, true> block{a, shared};
    block.load_own();
    Softmax own[2];
    block.sum_softmaxes(own);
    WarpTile<E, 16, KEY_WIDTH> queries{};
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
        const uint32_t query = blockIdx.x * SIDE + block.first_row() + queries.row_of(i);
        if (lane_in_warp() % 4 == 0 && query < a.tokens()) a.softmax(query) = own[i];
    }
    block.for_each_tile([&](auto& scores, auto& slopes) {
        block.weigh(scores, slopes, [&](uint32_t i, uint32_t) { return own[i]; });
        block.add(queries, slopes, shared.other_narrow);
    });
    block.store(queries, shared.own_narrow, gradient, a.query(), a.key_width);
}

template <Element E>
DEVICE void backward_keys(const Attention& a, Shared& shared, const Tensor& gradient) {
    const Block<E, false, true> block{a, shared};
    block.load_own();
    WarpTile<E, 16, KEY_WIDTH> keys{};
    WarpTile<E, 16, VALUE_WIDTH> values{};
    block.for_each_tile([&](auto& scores, auto& slopes) {
        block.weigh(scores, slopes,
                    [&](uint32_t, uint32_t query) { return shared.softmaxes[query][0]; });
        block.add(values, scores, shared.other_wide);
        __syncwarp();
        block.add(keys, slopes, shared.other_narrow);
    });
    block.store(keys, shared.own_narrow, gradient, a.key(), a.key_width);
    block.store(values, shared.own_wide, gradient, a.value(), a.value_width);
}

}  // namespace half_attention

HEAVY_KERNEL half_attention_forward(Attention a, Tensor output) {
    __shared__ half_attention::Shared shared;
    assume_one_row(half_attention::BLOCK);
    if (output.element == BF16) return half_attention::forward<BF16>(a, shared, output);
    half_attention::forward<F16>(a, shared, output);
}

// Also stores the softmaxes, for the next kernel.
HEAVY_KERNEL half_attention_backward_queries(Attention a, Tensor gradient) {
    __shared__ half_attention::Shared shared;
    assume_one_row(half_attention::BLOCK);
    if (gradient.element == BF16)
        return half_attention::backward_queries<BF16>(a, shared, gradient);
    half_attention::backward_queries<F16>(a, shared, gradient);
}

// Writes the gradients of the values too.
HEAVY_KERNEL half_attention_backward_keys(Attention a, Tensor gradient) {
    __shared__ half_attention::Shared shared;
    assume_one_row(half_attention::BLOCK);
    if (gradient.element == BF16) return half_attention::backward_keys<BF16>(a, shared, gradient);
    half_attention::backward_keys<F16>(a, shared, gradient);
}
