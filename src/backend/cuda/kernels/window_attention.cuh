// Attention within windows, as `ops::WindowAttention` defines it. A block's y index is its head,
// and it takes every gridDim.x-th window. Here a thread owns one token, and meets the window's
// other tokens in shared memory, a tile at a time.
#pragma once

#include "attention.cuh"
#include "traversal.cuh"

// The widest head. It matches `encode/window_attention.rs`.
constexpr uint32_t HEAD_WIDTH = 32;

struct Token {
    static constexpr uint32_t PADDING = UINT32_MAX;
    uint32_t pixel;
    uint16_t region;
    uint16_t place;  // the difference of two tokens' places is their offset in the table's rows

    DEVICE bool is_padding() const { return pixel == PADDING; }
    DEVICE float mask(Token other) const { return region == other.region ? 0.0f : -100.0f; }
};

enum Part : uint32_t { QUERY, KEY, VALUE };

struct WindowAttention {
    Tensor input, output_gradient;  // the second is absent in the forward pass
    const float *table, *biases;
    // For each x index of a block: the gradients of the table, and of the keys' and values' biases.
    float* partials;
    uint32_t heads, head_width, size, shift_y, shift_x, rolls_first, windows;
    float scale;

    DEVICE uint32_t tokens() const { return size * size; }
    DEVICE uint32_t channels() const { return heads * head_width; }
    // The first of this head's channels. Those of a query are also those of a result.
    DEVICE uint32_t first(Part part) const { return (part * heads + blockIdx.y) * head_width; }

    DEVICE uint32_t span() const { return 2 * size - 1; }
    DEVICE uint32_t table_rows() const { return span() * span(); }
    DEVICE uint32_t place(uint32_t token) const { return token / size * span() + token % size; }
    DEVICE uint32_t table_row(uint32_t query_place, uint32_t key_place) const {
        return table_rows() / 2 + query_place - key_place;
    }
    DEVICE uint32_t entry(uint32_t row) const { return row * heads + blockIdx.y; }

    DEVICE uint32_t partial_floats() const { return table_rows() * heads + 2 * channels(); }
    DEVICE float* table_sums() const { return partials + size_t(blockIdx.x) * partial_floats(); }
    DEVICE float* bias_sums(Part part) const {
        return table_sums() + table_rows() * heads + (first(part) - channels());
    }

    // The input's cell at a cell of the padded map along one axis, or `extent` or more for padding.
    DEVICE uint32_t source(uint32_t at, uint32_t shift, uint32_t extent, uint32_t padded) const {
        const uint32_t rolled = rolls_first ? extent : padded;
        return at < rolled ? (at + shift) % rolled : extent;
    }

    // Past the window's last token there is padding.
    DEVICE Token token(uint32_t window, uint32_t index) const {
        if (index >= tokens()) return {Token::PADDING, 0, 0};
        const uint32_t down = (input.height + size - 1) / size, across = (input.width + size - 1) / size;
        const uint32_t row = window / across % down * size + index / size;
        const uint32_t column = window % across * size + index % size;
        const uint32_t y = source(row, shift_y, input.height, down * size);
        const uint32_t x = source(column, shift_x, input.width, across * size);
        const bool inside = y < input.height && x < input.width;
        return {inside ? input.pixel(window / across / down, y, x) : Token::PADDING,
                uint16_t(2 * (row + shift_y >= down * size) + (column + shift_x >= across * size)),
                uint16_t(place(index))};
    }
};

// The softmax over the keys of both. `mean_slope` is a weighted sum.
DEVICE Softmax merge_logits(Softmax a, Softmax b) {
    const float largest = fmaxf(a.largest, b.largest);
    const float of_a = fast_exp(a.largest - largest), of_b = fast_exp(b.largest - largest);
    return {largest, a.sum * of_a + b.sum * of_b, a.mean_slope * of_a + b.mean_slope * of_b};
}

namespace window_attention {

constexpr uint32_t MOST_TABLE_ROWS = 31 * 31, TILE_ROWS = 64;
using Vector = float[HEAD_WIDTH];
using Rows = float[TILE_ROWS][HEAD_WIDTH + 4];

struct __align__(16) Shared {
    Rows first, second;
    Token tokens[THREADS];
    Softmax softmaxes[THREADS];
    float table[MOST_TABLE_ROWS], table_sums[MOST_TABLE_ROWS];
};

DEVICE float dot(const Vector& own, const float* other) {
    float sum = 0.0f;
#pragma unroll
    for (uint32_t c = 0; c < HEAD_WIDTH; ++c) sum += own[c] * other[c];
    return sum;
}

DEVICE void add(Vector& sums, float factor, const float* terms) {
#pragma unroll
    for (uint32_t c = 0; c < HEAD_WIDTH; ++c) sums[c] += factor * terms[c];
}

// Some channels of a tensor, and what stands for them in padding: zeros if `padding` is null.
struct Source {
    const Tensor& tensor;
    uint32_t first;
    const float* padding;
};

struct Block {
    const WindowAttention& a;
    Shared& shared;

    DEVICE Source operand(Part part) const { return {a.input, a.first(part), a.biases}; }
    DEVICE Source upstream() const { return {a.output_gradient, a.first(QUERY), nullptr}; }
    DEVICE bool owns_token() const { return threadIdx.x < a.tokens(); }

    DEVICE void load_table() const {
#pragma unroll 1
        for (uint32_t row = threadIdx.x; row < a.table_rows(); row += blockDim.x) {
            shared.table[row] = a.table[a.entry(row)];
            shared.table_sums[row] = 0.0f;
        }
    }

    // Returns this thread's token.
    DEVICE Token enter(uint32_t window) const {
        __syncthreads();
        shared.tokens[threadIdx.x] = a.token(window, threadIdx.x);
        __syncthreads();
        return shared.tokens[threadIdx.x];
    }

    DEVICE float get(const Source& source, Token token, uint32_t c) const {
        if (c >= a.head_width) return 0.0f;
        if (!token.is_padding()) return source.tensor.get(token.pixel, source.first + c);
        return source.padding ? source.padding[source.first + c] : 0.0f;
    }

    DEVICE uint32_t rows_from(uint32_t start) const {
        return a.tokens() - start < TILE_ROWS ? a.tokens() - start : TILE_ROWS;
    }

    // Puts the tile of tokens from `start` on into shared memory.
    DEVICE void stage(uint32_t start, const Source& first, const Source& second) const {
        __syncthreads();
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < rows_from(start) * HEAD_WIDTH; i += blockDim.x) {
            const uint32_t row = i / HEAD_WIDTH, c = i % HEAD_WIDTH;
            shared.first[row][c] = get(first, shared.tokens[start + row], c);
            shared.second[row][c] = get(second, shared.tokens[start + row], c);
        }
        __syncthreads();
    }

    // Loads two operands of this thread's token, if it has one.
    DEVICE void load(Vector& of_first, const Source& first, Vector& of_second,
                     const Source& second) const {
#pragma unroll 1
        for (uint32_t start = 0; start < a.tokens(); start += TILE_ROWS) {
            stage(start, first, second);
            const uint32_t row = threadIdx.x - start;
            if (row >= rows_from(start)) continue;
#pragma unroll
            for (uint32_t c = 0; c < HEAD_WIDTH; ++c) {
                of_first[c] = shared.first[row][c];
                of_second[c] = shared.second[row][c];
            }
        }
    }

    // Calls `body(index, token, its row of first, its row of second)` for each token of the window.
    template <class Body>
    DEVICE void for_each_other(const Source& first, const Source& second, Body body) const {
#pragma unroll 1
        for (uint32_t start = 0; start < a.tokens(); start += TILE_ROWS) {
            stage(start, first, second);
#pragma unroll 1
            for (uint32_t row = 0; row < rows_from(start); ++row)
                body(start + row, shared.tokens[start + row], shared.first[row], shared.second[row]);
        }
    }

    DEVICE float logit(float product, Token query, Token key) const {
        return a.scale * product + (shared.table[a.table_row(query.place, key.place)] + query.mask(key));
    }

    // Writes each thread's `own` times `factor`. Returns to thread c the padding's sum in channel c.
    DEVICE float store(const Vector& own, float factor, const Tensor& tensor, Part part) const {
        float padding = 0.0f;
#pragma unroll 1
        for (uint32_t start = 0; start < a.tokens(); start += TILE_ROWS) {
            __syncthreads();
            if (threadIdx.x - start < TILE_ROWS) {
#pragma unroll
                for (uint32_t c = 0; c < HEAD_WIDTH; ++c)
                    shared.first[threadIdx.x - start][c] = factor * own[c];
            }
            __syncthreads();
#pragma unroll 1
            for (uint32_t i = threadIdx.x; i < rows_from(start) * HEAD_WIDTH; i += blockDim.x) {
                const uint32_t row = i / HEAD_WIDTH, c = i % HEAD_WIDTH;
                const Token token = shared.tokens[start + row];
                if (c < a.head_width && !token.is_padding())
                    tensor.put(token.pixel, a.first(part) + c, shared.first[row][c]);
            }
#pragma unroll 1
            for (uint32_t row = 0; row < rows_from(start) && threadIdx.x < HEAD_WIDTH; ++row) {
                if (shared.tokens[start + row].is_padding()) padding += shared.first[row][threadIdx.x];
            }
        }
        return padding;
    }

    // Writes the gradient of this thread's query, and its softmax to shared memory.
    DEVICE void backward_query(Token own, const Tensor& gradient) const {
        Vector query = {}, slope = {}, sums = {};
        load(query, operand(QUERY), slope, upstream());
        Softmax softmax{-FLT_MAX, 0.0f, 0.0f};
        for_each_other(operand(KEY), operand(VALUE), [&](uint32_t, Token other, auto key, auto value) {
            softmax = merge_logits(softmax, {logit(dot(query, key), own, other), 1.0f, dot(slope, value)});
        });
        softmax.mean_slope /= softmax.sum;
        shared.softmaxes[threadIdx.x] = softmax;
        for_each_other(operand(KEY), operand(VALUE), [&](uint32_t, Token other, auto key, auto value) {
            const float weight = weight_of(logit(dot(query, key), own, other), softmax);
            const float by_logit = weight * (dot(slope, value) - softmax.mean_slope);
            add(sums, by_logit, key);
            // With one key, all queries have different rows.
            if (owns_token()) shared.table_sums[a.table_row(own.place, other.place)] += by_logit;
            __syncthreads();
        });
        store(sums, a.scale, gradient, QUERY);
    }

    // Writes the gradients of this thread's key and value. Returns those of the padding as `store` does.
    DEVICE float2 backward_key(Token own, const Tensor& gradient) const {
        Vector key = {}, value = {}, by_key = {}, by_value = {};
        load(key, operand(KEY), value, operand(VALUE));
        for_each_other(operand(QUERY), upstream(), [&](uint32_t i, Token other, auto query, auto slope) {
            const Softmax softmax = shared.softmaxes[i];
            const float weight = weight_of(logit(dot(key, query), other, own), softmax);
            add(by_key, weight * (dot(value, slope) - softmax.mean_slope), query);
            add(by_value, weight, slope);
        });
        const float of_keys = store(by_key, a.scale, gradient, KEY);
        return {of_keys, store(by_value, 1.0f, gradient, VALUE)};
    }

    static DEVICE float weight_of(float logit, Softmax softmax) {
        return fast_exp(logit - softmax.largest) * fast_reciprocal(softmax.sum);
    }
};

}  // namespace window_attention

HEAVY_KERNEL window_attention_forward(WindowAttention a, Tensor output) {
    using namespace window_attention;
    __shared__ Shared shared;
    const Block block{a, shared};
    block.load_table();
#pragma unroll 1
    for (uint32_t window = blockIdx.x; window < a.windows; window += gridDim.x) {
        const Token own = block.enter(window);
        Vector query = {}, sums = {};
        block.load(query, block.operand(QUERY), query, block.operand(QUERY));
        float largest = -FLT_MAX, sum = 0.0f;
        const auto attend = [&](uint32_t, Token other, const float* key, const float* value) {
            const float logit = block.logit(dot(query, key), own, other);
            if (logit > largest) {
                const float kept = fast_exp(largest - logit);
#pragma unroll
                for (uint32_t c = 0; c < HEAD_WIDTH; ++c) sums[c] *= kept;
                sum *= kept;
                largest = logit;
            }
            const float power = fast_exp(logit - largest);
            sum += power;
            add(sums, power, value);
        };
        block.for_each_other(block.operand(KEY), block.operand(VALUE), attend);
        block.store(sums, 1.0f / sum, output, QUERY);
    }
}

HEAVY_KERNEL window_attention_backward(WindowAttention a, Tensor gradient) {
    using namespace window_attention;
    __shared__ Shared shared;
    const Block block{a, shared};
    block.load_table();
    float2 padding{0.0f, 0.0f};
#pragma unroll 1
    for (uint32_t window = blockIdx.x; window < a.windows; window += gridDim.x) {
        const Token own = block.enter(window);
        block.backward_query(own, gradient);
        const float2 sums = block.backward_key(own, gradient);
        padding.x += sums.x;
        padding.y += sums.y;
    }
#pragma unroll 1
    for (uint32_t row = threadIdx.x; row < a.table_rows(); row += blockDim.x)
        a.table_sums()[a.entry(row)] = shared.table_sums[row];
    if (threadIdx.x >= a.head_width) return;
    a.bias_sums(KEY)[threadIdx.x] = padding.x;
    a.bias_sums(VALUE)[threadIdx.x] = padding.y;
}

// Adds up the `rows` partial gradients.
KERNEL finish_window_gradients(WindowAttention a, uint32_t rows, float* table_gradients,
                               float* bias_gradients, const LossScale* loss_scale) {
    const uint32_t entries = a.table_rows() * a.heads;
    for_each_index(a.partial_floats(), [&](uint32_t i) {
        float sum = 0.0f;
#pragma unroll 8
        for (uint32_t row = 0; row < rows; ++row) sum += a.partials[size_t(row) * a.partial_floats() + i];
        float& gradient = i < entries ? table_gradients[i] : bias_gradients[i - entries + a.channels()];
        gradient += sum / factor_of(loss_scale);
    });
}
