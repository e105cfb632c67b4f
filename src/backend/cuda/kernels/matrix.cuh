// A tile of a matrix product, whose operands are gathered element by element.
#pragma once

#include "platform.cuh"

struct Span {
    uint32_t first, end;
};

// A block takes SIDE x SIDE results, and each of its threads 4 x 4 of them.
constexpr uint32_t SIDE = 64, SLICE = 16;
using Slice = float[SLICE][SIDE + 4];

// Adjacent threads read along whichever axis is contiguous in memory.
template <bool ALONG_DEPTH, class Gather>
DEVICE void load_slice(Slice& slice, Span lines, Span depth, Gather gather) {
#pragma unroll
    for (uint32_t i = threadIdx.x; i < SIDE * SLICE; i += THREADS) {
        const uint32_t line = ALONG_DEPTH ? i / SLICE : i % SIDE,
                       k = ALONG_DEPTH ? i % SLICE : i / SIDE;
        const bool inside = lines.first + line < lines.end && depth.first + k < depth.end;
        slice[k][line] = inside ? gather(lines.first + line, depth.first + k) : 0.0f;
    }
}

// The shared memory through which both operands pass.
struct __align__(16) Slices {
    Slice left, right;
};

// This thread's share of a block's results. The spans run from the tile's corner to the matrix's.
struct Tile {
    Span rows, columns;
    float sums[16];

    // Where `sums[i]` lies in the tile.
    static DEVICE uint32_t row_of(uint32_t i) { return threadIdx.x / 16 * 4 + i / 4; }
    static DEVICE uint32_t column_of(uint32_t i) { return threadIdx.x % 16 * 4 + i % 4; }

    // Adds the sum over k of `left(row, k) * right(column, k)`. The whole block must call it.
    template <bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH, class Left, class Right>
    DEVICE void add_product(Slices& slices, Span depth, Left left, Right right) {
        for (; depth.first < depth.end; depth.first += SLICE) {
            load_slice<LEFT_ALONG_DEPTH>(slices.left, rows, depth, left);
            load_slice<RIGHT_ALONG_DEPTH>(slices.right, columns, depth, right);
            __syncthreads();
#pragma unroll 4
            for (uint32_t k = 0; k < SLICE; ++k) {
#pragma unroll
                for (uint32_t i = 0; i < 16; ++i)
                    sums[i] += slices.left[k][row_of(i)] * slices.right[k][column_of(i)];
            }
            __syncthreads();
        }
    }

    // Calls `use(i, row, column)` for each `sums[i]` that lies inside the matrix.
    template <class Use>
    DEVICE void for_each(Use use) const {
#pragma unroll
        for (uint32_t i = 0; i < 16; ++i) {
            const uint32_t row = rows.first + row_of(i), column = columns.first + column_of(i);
            if (row < rows.end && column < columns.end) use(i, row, column);
        }
    }
};
