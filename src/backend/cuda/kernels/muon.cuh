// Muon's Newton-Schulz iterations, as `ops::muon` defines them. Each launch covers every matrix,
// and each X lies in scratch that is laid out like the parameters.
#pragma once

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

KERNEL normalize_matrices(Optimizer optimizer, float* matrices, float epsilon) {
    const Trainable& tensor = entry_of_block(optimizer.table, optimizer.entries);
    if (tensor.muon_rate == 0.0f || *optimizer.skipped != 0.0f) return;
    const uint32_t blocks = (tensor.length + BLOCK_FLOATS - 1) / BLOCK_FLOATS;
    const double norm = norm_of_blocks(optimizer.squares + tensor.first_block, blocks);
    const float scale = float(1.0 / (norm + epsilon));
    for_each_quad(tensor, [&](uint64_t index, uint32_t) {
        Lanes<4> x = load_quad(matrices, index);
        FOR_LANES(lane, x) x[lane] *= scale;
        store_quad(matrices, index, x);
    });
}

// An operand of a product. `line` is a row of the left operand, or a column of the right.
struct Factor {
    const float* data;
    uint32_t line_step, depth_step;

    DEVICE float at(uint32_t line, uint32_t k) const {
        return data[size_t(line) * line_step + size_t(k) * depth_step];
    }
};

// result = of_product (left right) + of_left left + of_identity I, row-major.
struct MatrixProduct {
    Factor left, right;
    float* result;
    uint32_t rows, columns, depth, first_block;
    float of_product, of_left, of_identity, unused;
};

// A block computes a square tile of one result, in slices of the depth.
constexpr uint32_t MATRIX_TILE = 64, MATRIX_SLICE = 16;
using MatrixSlice = float[MATRIX_SLICE][MATRIX_TILE + 1];

// Neighbouring threads read neighbouring floats, whichever way the operand lies.
DEVICE void load_matrix_slice(MatrixSlice& slice, const Factor& factor, uint32_t first_line,
                              uint32_t lines, uint32_t first_k, uint32_t depth) {
    const bool along_depth = factor.depth_step == 1;
    for (uint32_t i = threadIdx.x; i < MATRIX_SLICE * MATRIX_TILE; i += THREADS) {
        const uint32_t line = along_depth ? i / MATRIX_SLICE : i % MATRIX_TILE;
        const uint32_t k = along_depth ? i % MATRIX_SLICE : i / MATRIX_TILE;
        const bool inside = first_line + line < lines && first_k + k < depth;
        slice[k][line] = inside ? factor.at(first_line + line, first_k + k) : 0.0f;
    }
}

HEAVY_KERNEL multiply_matrices(const MatrixProduct* table, uint32_t entries, const float* skipped) {
    // The threads form a square, and each holds EACH x EACH sums that lie SPREAD apart.
    constexpr uint32_t SPREAD = 16, EACH = MATRIX_TILE / SPREAD;
    static_assert(SPREAD * SPREAD == THREADS);
    __shared__ MatrixSlice left, right;
    if (*skipped != 0.0f) return;
    const MatrixProduct product = entry_of_block(table, entries);
    const uint32_t tile = blockIdx.x - product.first_block;
    const uint32_t across = (product.columns + MATRIX_TILE - 1) / MATRIX_TILE;
    const uint32_t first_row = tile / across * MATRIX_TILE;
    const uint32_t first_column = tile % across * MATRIX_TILE;
    const uint32_t y = threadIdx.x / SPREAD, x = threadIdx.x % SPREAD;

    float sums[EACH * EACH] = {};
    for (uint32_t first_k = 0; first_k < product.depth; first_k += MATRIX_SLICE) {
        load_matrix_slice(left, product.left, first_row, product.rows, first_k, product.depth);
        load_matrix_slice(right, product.right, first_column, product.columns, first_k,
                          product.depth);
        __syncthreads();
        for (uint32_t k = 0; k < MATRIX_SLICE; ++k) {
#pragma unroll
            for (uint32_t i = 0; i < EACH * EACH; ++i)
                sums[i] += left[k][y + i / EACH * SPREAD] * right[k][x + i % EACH * SPREAD];
        }
        __syncthreads();
    }
#pragma unroll
    for (uint32_t i = 0; i < EACH * EACH; ++i) {
        const uint32_t row = first_row + y + i / EACH * SPREAD;
        const uint32_t column = first_column + x + i % EACH * SPREAD;
        if (row >= product.rows || column >= product.columns) continue;
        float value = product.of_product * sums[i] + (row == column ? product.of_identity : 0.0f);
        if (product.of_left != 0.0f) value += product.of_left * product.left.at(row, column);
        product.result[size_t(row) * product.columns + column] = value;
    }
}
