// Muon's Newton-Schulz iterations, as `ops::muon` defines them. Each launch covers every matrix,
// and each X lies in scratch that is laid out like the parameters. In mixed precision the matrices
// between the first and the last are f16: their values are small, and bf16 would be less exact.
#pragma once

#include "matrix.cuh"
#include "tensor_core.cuh"
#include "update.cuh"

// Advances Muon's momentum, and writes X and each block's sum of its squares.
KERNEL begin_muon(Optimizer optimizer, const Scalars* scalars, float* momenta, float* matrices) {
    const Trainable& tensor = entry_of_block(optimizer.table, optimizer.entries);
    if (tensor.muon_rate == 0.0f || *optimizer.skipped != 0.0f) return;
    const float momentum = scalars->momentum, share = (1.0f - momentum) * *optimizer.clipping;
    double squares = 0.0;
    for_each_quad(tensor, [&](uint64_t index, uint32_t remaining) {
        const Lanes<4> g = load_quad(optimizer.gradients, index);
        Lanes<4> z = load_quad(momenta, index), x{};
        FOR_LANES(lane, z) {
            if (lane >= remaining) continue;
            z[lane] = momentum * z[lane] + share * g[lane];
            x[lane] = momentum * z[lane] + share * g[lane];
            squares += double(x[lane]) * x[lane];
        }
        store_quad(momenta, index, z);
        store_quad(matrices, index, x);
    });
    squares = sum_over_block(squares);
    if (threadIdx.x == 0) optimizer.squares[blockIdx.x] = squares;
}

// The result replaces `matrices`, or goes to `halves` if that is not null.
KERNEL normalize_matrices(Optimizer optimizer, float* matrices, uint16_t* halves, float epsilon) {
    const Trainable& tensor = entry_of_block(optimizer.table, optimizer.entries);
    if (tensor.muon_rate == 0.0f || *optimizer.skipped != 0.0f) return;
    const uint32_t blocks = (tensor.length + BLOCK_FLOATS - 1) / BLOCK_FLOATS;
    const double norm = norm_of_blocks(optimizer.squares + tensor.first_block, blocks);
    const float scale = float(1.0 / (norm + epsilon));
    for_each_quad(tensor, [&](uint64_t index, uint32_t) {
        Lanes<4> x = load_quad(matrices, index);
        FOR_LANES(lane, x) x[lane] *= scale;
        if (!halves) return store_quad(matrices, index, x);
        *reinterpret_cast<uint2*>(halves + index) =
            uint2{pair_to_f16(x[0], x[1]), pair_to_f16(x[2], x[3])};
    });
}

// An operand of a product. `line` is a row of the left operand, or a column of the right.
struct Factor {
    const void* data;
    uint32_t line_step, depth_step;

    template <class T>
    DEVICE const T& at(uint32_t line, uint32_t k) const {
        return static_cast<const T*>(data)[size_t(line) * line_step + size_t(k) * depth_step];
    }
};

// result = of_product (left right) + of_left left + of_identity I, row-major.
struct MatrixProduct {
    Factor left, right;
    void* result;
    uint32_t rows, columns, depth, first_block;
    float of_product, of_left, of_identity;
    Element result_element;

    DEVICE float finish(float sum, float of_the_left, uint32_t row, uint32_t column) const {
        return of_product * sum + of_left * of_the_left + (row == column ? of_identity : 0.0f);
    }
};

// A block computes one tile of one result.
HEAVY_KERNEL multiply_matrices(const MatrixProduct* table, uint32_t entries, const float* skipped) {
    __shared__ Slices slices;
    if (*skipped != 0.0f) return;
    const MatrixProduct product = entry_of_block(table, entries);
    const uint32_t index = blockIdx.x - product.first_block;
    const uint32_t across = (product.columns + SIDE - 1) / SIDE;
    Tile tile{{index / across * SIDE, product.rows}, {index % across * SIDE, product.columns}, {}};
    const Span depth{0, product.depth};
    const auto left = [&](uint32_t row, uint32_t k) { return product.left.at<float>(row, k); };
    const auto right = [&](uint32_t column, uint32_t k) {
        return product.right.at<float>(column, k);
    };
    // The branches differ only in the order in which they read.
    if (product.left.depth_step != 1) {
        tile.add_product<false, false>(slices, depth, left, right);
    } else if (product.right.depth_step != 1) {
        tile.add_product<true, false>(slices, depth, left, right);
    } else {
        tile.add_product<true, true>(slices, depth, left, right);
    }
    tile.for_each([&](uint32_t i, uint32_t row, uint32_t column) {
        const float of_the_left = product.of_left != 0.0f ? left(row, column) : 0.0f;
        static_cast<float*>(product.result)[size_t(row) * product.columns + column] =
            product.finish(tile.sums[i], of_the_left, row, column);
    });
}

// `HALF_SIDE` matches `encode/update.rs`.
constexpr uint32_t HALF_SIDE = 128, HALF_SLICE = 64;

union HalfSlice {
    Panel<HALF_SIDE, HALF_SLICE> along_depth;
    Panel<HALF_SLICE, HALF_SIDE> along_lines;
};

// The `count` values from `first` on, and zeros up to an octet.
static __device__ __noinline__ uint4 gather_octet(const uint16_t* first, uint32_t count) {
    const auto one = [&](uint32_t i) { return i < count ? uint32_t(first[i]) : 0; };
    const auto two = [&](uint32_t i) { return one(i) | one(i + 1) << 16; };
    return {two(0), two(2), two(4), two(6)};
}

// Brings slices of an f16 factor into shared memory, in the orientation that it has.
template <bool ALONG_DEPTH>
struct SliceLoader {
    using Destination =
        Panel<ALONG_DEPTH ? HALF_SIDE : HALF_SLICE, ALONG_DEPTH ? HALF_SLICE : HALF_SIDE>;
    Destination& panel;
    Staged<Destination, THREADS> staged;

    DEVICE SliceLoader(HalfSlice& slice) : panel(reinterpret_cast<Destination&>(slice)) {}

    DEVICE void fetch(const Factor& factor, Span lines, Span depth) {
        const uint16_t* corner = &factor.at<uint16_t>(lines.first, depth.first);
        const Span down = ALONG_DEPTH ? lines : depth, across = ALONG_DEPTH ? depth : lines;
        const uint32_t rows = down.end - down.first, columns = across.end - across.first;
        const uint32_t step = ALONG_DEPTH ? factor.line_step : factor.depth_step;
        const bool aligned = step % OCTET == 0 && across.end % OCTET == 0;
        staged.fetch([&](uint32_t row, uint32_t column) {
            if (row >= rows || column >= columns) return uint4{};
            const uint16_t* first = corner + (row * step + column);
            return aligned ? *reinterpret_cast<const uint4*>(first)
                           : gather_octet(first, columns - column);
        });
    }

    DEVICE auto from(uint32_t line) const {
        if constexpr (ALONG_DEPTH) return panel.rows(line);
        if constexpr (!ALONG_DEPTH) return panel.columns(line);
    }
};

// The eight warps of a block lie four down and two across.
using HalfTile = WarpTile<F16, HALF_SIDE / 4, HALF_SIDE / 2>;
DEVICE uint32_t first_row_of_warp() { return warp_in_block() / 2 * (HALF_SIDE / 4); }
DEVICE uint32_t first_column_of_warp() { return warp_in_block() % 2 * (HALF_SIDE / 2); }

template <bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH>
DEVICE void add_half_product(HalfTile& tile, HalfSlice (&slices)[2], const MatrixProduct& product,
                             Span rows, Span columns) {
    SliceLoader<LEFT_ALONG_DEPTH> left(slices[0]);
    SliceLoader<RIGHT_ALONG_DEPTH> right(slices[1]);
    const auto fetch = [&](uint32_t k) {
        left.fetch(product.left, rows, {k, product.depth});
        right.fetch(product.right, columns, {k, product.depth});
    };
    const bool has_results = rows.first + first_row_of_warp() < rows.end &&
                             columns.first + first_column_of_warp() < columns.end;
    fetch(0);
    for (uint32_t k = 0; k < product.depth; k += HALF_SLICE) {
        left.staged.put(left.panel);
        right.staged.put(right.panel);
        __syncthreads();
        if (k + HALF_SLICE < product.depth) fetch(k + HALF_SLICE);
        if (has_results) {
            tile.add_product<HALF_SLICE>(left.from(first_row_of_warp()),
                                         right.from(first_column_of_warp()));
        }
        __syncthreads();
    }
}

// Like `multiply_matrices`, for factors of f16.
TWO_BLOCK_KERNEL multiply_half_matrices(const MatrixProduct* table, uint32_t entries,
                                        const float* skipped) {
    __shared__ HalfSlice slices[2];
    assume_one_row(THREADS);
    if (*skipped != 0.0f) return;
    const MatrixProduct& product = entry_of_block(table, entries);
    const uint32_t index = blockIdx.x - product.first_block;
    const uint32_t across = (product.columns + HALF_SIDE - 1) / HALF_SIDE;
    const Span rows{index / across * HALF_SIDE, product.rows},
        columns{index % across * HALF_SIDE, product.columns};
    HalfTile tile{};
    if (product.left.depth_step != 1) {
        add_half_product<false, false>(tile, slices, product, rows, columns);
    } else if (product.right.depth_step != 1) {
        add_half_product<true, false>(tile, slices, product, rows, columns);
    } else {
        add_half_product<true, true>(tile, slices, product, rows, columns);
    }
    const MatrixProduct own = product;
    tile.for_each_pair([&](uint32_t i, uint32_t j, const float* sums) {
        const uint32_t row = rows.first + first_row_of_warp() + tile.row_of(i),
                       column = columns.first + first_column_of_warp() + tile.column_of(j);
        if (row >= rows.end || column >= columns.end) return;
        const bool both = column + 1 < columns.end;
        const auto value = [&](uint32_t n) {
            const uint16_t left = own.of_left != 0.0f ? own.left.at<uint16_t>(row, column + n) : 0;
            return own.finish(sums[n], from_f16(left), row, column + n);
        };
        const float first = value(0), second = both ? value(1) : 0.0f;
        const size_t at = size_t(row) * columns.end + column;
        if (own.result_element == F32) {
            float* result = static_cast<float*>(own.result) + at;
            result[0] = first;
            if (both) result[1] = second;
        } else if (columns.end % 2 == 0) {
            static_cast<uint32_t*>(own.result)[at / 2] = pair_to_f16(first, second);
        } else {
            uint16_t* result = static_cast<uint16_t*>(own.result) + at;
            result[0] = to_f16(first);
            if (both) result[1] = to_f16(second);
        }
    });
}
