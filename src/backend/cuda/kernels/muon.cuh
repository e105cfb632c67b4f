// Muon's Newton-Schulz iterations, as `ops::muon` defines them. Each launch covers every matrix,
// and each X lies in scratch that is laid out like the parameters.
#pragma once

#include "matrix.cuh"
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

// A block computes one tile of one result.
HEAVY_KERNEL multiply_matrices(const MatrixProduct* table, uint32_t entries, const float* skipped) {
    __shared__ Slices slices;
    if (*skipped != 0.0f) return;
    const MatrixProduct product = entry_of_block(table, entries);
    const uint32_t index = blockIdx.x - product.first_block;
    const uint32_t across = (product.columns + SIDE - 1) / SIDE;
    Tile tile{{index / across * SIDE, product.rows}, {index % across * SIDE, product.columns}, {}};
    const Span depth{0, product.depth};
    const auto left = [&](uint32_t row, uint32_t k) { return product.left.at(row, k); };
    const auto right = [&](uint32_t column, uint32_t k) { return product.right.at(column, k); };
    // The branches differ only in the order in which they read.
    if (product.left.depth_step != 1) {
        tile.add_product<false, false>(slices, depth, left, right);
    } else if (product.right.depth_step != 1) {
        tile.add_product<true, false>(slices, depth, left, right);
    } else {
        tile.add_product<true, true>(slices, depth, left, right);
    }
    tile.for_each([&](uint32_t i, uint32_t row, uint32_t column) {
        float value =
            product.of_product * tile.sums[i] + (row == column ? product.of_identity : 0.0f);
        if (product.of_left != 0.0f) value += product.of_left * product.left.at(row, column);
        product.result[size_t(row) * product.columns + column] = value;
    });
}
