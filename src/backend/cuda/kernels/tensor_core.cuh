// Products of matrices of 16-bit floats that lie in shared memory, summed in f32. Cards without
// tensor cores for the type compute the same sums, in the same registers, with plain arithmetic.
#pragma once

#include "traversal.cuh"

constexpr uint32_t WARP = 32;
// The 16-bit floats in 16 bytes.
constexpr uint32_t OCTET = 8;

DEVICE uint32_t warp_in_block() { return thread_in_block() / WARP; }
DEVICE uint32_t lane_in_warp() { return thread_in_block() % WARP; }

template <Element E>
DEVICE float from_half(uint16_t bits) {
    return E == BF16 ? from_bf16(bits) : from_f16(bits);
}

template <Element E>
DEVICE uint32_t pair_to_halves(float low, float high) {
    return E == BF16 ? pair_to_bf16(low, high) : pair_to_f16(low, high);
}

// An operand of a product has lines (rows if it is the left one, else columns) and a depth.
// `octet(line, k)` is the address of 8 values from there on: along the depth, or along the lines.
template <bool ALONG, class Locate>
struct Operand {
    static constexpr bool ALONG_DEPTH = ALONG;
    Locate octet;

    DEVICE uint16_t at(uint32_t line, uint32_t k) const {
        return ALONG ? octet(line, k - k % OCTET)[k % OCTET]
                     : octet(line - line % OCTET, k)[line % OCTET];
    }
};

template <bool ALONG_DEPTH, class Locate>
DEVICE Operand<ALONG_DEPTH, Locate> operand(Locate octet) {
    return {octet};
}

// A matrix in shared memory. The padding puts eight rows' octets into different banks.
template <uint32_t ROWS, uint32_t COLUMNS>
struct __align__(16) Panel {
    static constexpr uint32_t ACROSS = COLUMNS / OCTET, OCTETS = ROWS * ACROSS;
    uint16_t values[ROWS][COLUMNS + OCTET];

    DEVICE uint4& octet(uint32_t row, uint32_t column) {
        return *reinterpret_cast<uint4*>(&values[row][column]);
    }
    DEVICE uint32_t& pair(uint32_t row, uint32_t column) {
        return *reinterpret_cast<uint32_t*>(&values[row][column]);
    }

    // The operand whose lines are the rows, or the columns, from `first` on.
    DEVICE auto rows(uint32_t first = 0) const {
        return operand<true>(
            [=, &all = values](uint32_t i, uint32_t k) { return &all[first + i][k]; });
    }
    DEVICE auto columns(uint32_t first = 0, uint32_t first_row = 0) const {
        return operand<false>(
            [=, &all = values](uint32_t i, uint32_t k) { return &all[first_row + k][first + i]; });
    }
};

// A thread's share of a panel on its way from global memory, so that a block can multiply one
// panel while it loads the next.
template <class Destination, uint32_t BLOCK>
struct Staged {
    static constexpr uint32_t COUNT = (Destination::OCTETS + BLOCK - 1) / BLOCK;
    uint4 octets[COUNT];

    // `gather(row, column)` returns the octet that starts there.
    template <class Gather>
    DEVICE void fetch(Gather gather) {
        for_each(
            [&](uint32_t i, uint32_t row, uint32_t column) { octets[i] = gather(row, column); });
    }

    DEVICE void put(Destination& panel) const {
        for_each([&](uint32_t i, uint32_t row, uint32_t column) {
            panel.octet(row, column) = octets[i];
        });
    }

    template <class Body>
    static DEVICE void for_each(Body body) {
#pragma unroll
        for (uint32_t i = 0; i < COUNT; ++i) {
            const uint32_t n = i * BLOCK + thread_in_block();
            if ((i + 1) * BLOCK <= Destination::OCTETS || n < Destination::OCTETS)
                body(i, n / Destination::ACROSS, n % Destination::ACROSS * OCTET);
        }
    }
};

#if __CUDA_ARCH__ >= 750
// A warp's copy of 16 lines by 16 of the depth: lines 0 to 7 and 8 to 15, for each half of the
// depth.
struct Fragment {
    uint32_t words[4];

    template <class Source>
    DEVICE void load(const Source& source, uint32_t line, uint32_t k) {
        const uint32_t lane = lane_in_warp(), within = lane % 8;
        line += lane / 8 % 2 * 8 + (Source::ALONG_DEPTH ? within : 0);
        k += lane / 16 * 8 + (Source::ALONG_DEPTH ? 0 : within);
        const uint32_t address = uint32_t(__cvta_generic_to_shared(source.octet(line, k)));
        if (Source::ALONG_DEPTH) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "r"(address)
                         : "memory");
        } else {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "r"(address)
                         : "memory");
        }
    }
};

// Adds the product of `left` and one `half` of the lines of `right`.
template <Element E>
DEVICE void multiply_fragments(float (&sums)[4], const Fragment& left, const Fragment& right,
                               uint32_t half) {
#define MMA(shape, type, operands, ...)                                       \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type      \
                 ".f32 "                                                      \
                 "{%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};"          \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                 : __VA_ARGS__)
    const uint32_t *a = left.words, *b = right.words + half;
#if __CUDA_ARCH__ >= 800
    if (E == BF16) {
        MMA("m16n8k16", "bf16", "{%4, %5, %6, %7}, {%8, %9}", "r"(a[0]), "r"(a[1]), "r"(a[2]),
            "r"(a[3]), "r"(b[0]), "r"(b[2]));
    } else {
        MMA("m16n8k16", "f16", "{%4, %5, %6, %7}, {%8, %9}", "r"(a[0]), "r"(a[1]), "r"(a[2]),
            "r"(a[3]), "r"(b[0]), "r"(b[2]));
    }
#else
    MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b[0]));
    MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[2]), "r"(a[3]), "r"(b[2]));
#endif
#undef MMA
}
#endif

// A thread's share of the ROWS x COLUMNS results of its warp, both multiples of 16. It has two
// adjacent columns of every eight, in every eighth row.
template <Element E, uint32_t ROWS, uint32_t COLUMNS>
struct WarpTile {
    static constexpr uint32_t OWN_ROWS = ROWS / 8, OWN_PAIRS = COLUMNS / 8;
    float sums[ROWS / 16][OWN_PAIRS][4];

    static DEVICE uint32_t row_of(uint32_t i) { return 8 * i + lane_in_warp() / 4; }
    static DEVICE uint32_t column_of(uint32_t j) { return 8 * j + lane_in_warp() % 4 * 2; }
    // The results at `row_of(i)` and `column_of(j)`, and in the next column.
    DEVICE float* pair(uint32_t i, uint32_t j) { return &sums[i / 2][j][i % 2 * 2]; }

    // Calls `body(i, j, pair(i, j))` for all of this thread's pairs.
    template <class Body>
    DEVICE void for_each_pair(Body body) {
#pragma unroll
        for (uint32_t j = 0; j < OWN_PAIRS; ++j) {
#pragma unroll
            for (uint32_t i = 0; i < OWN_ROWS; ++i) body(i, j, pair(i, j));
        }
    }

    // Rounds the results into a panel's rows from `first_row` on.
    template <class Destination>
    DEVICE void put(Destination& panel, uint32_t first_row) {
        for_each_pair([&](uint32_t i, uint32_t j, const float* pair) {
            panel.pair(first_row + row_of(i), column_of(j)) = pair_to_halves<E>(pair[0], pair[1]);
        });
    }

    // Adds the sum of left(row, k) * right(column, k) over DEPTH, a multiple of 16. The whole warp
    // must call it.
    template <uint32_t DEPTH, class Left, class Right>
    DEVICE void add_product(const Left& left, const Right& right) {
#if __CUDA_ARCH__ >= 750
        if constexpr (E == F16 || __CUDA_ARCH__ >= 800) {
#pragma unroll
            for (uint32_t k = 0; k < DEPTH; k += 16) {
                Fragment rows[ROWS / 16], columns;
#pragma unroll
                for (uint32_t i = 0; i < ROWS / 16; ++i) rows[i].load(left, 16 * i, k);
#pragma unroll
                for (uint32_t j = 0; j < OWN_PAIRS; ++j) {
                    if (j % 2 == 0) columns.load(right, 8 * j, k);
#pragma unroll
                    for (uint32_t i = 0; i < ROWS / 16; ++i)
                        multiply_fragments<E>(sums[i][j], rows[i], columns, j % 2);
                }
            }
        } else
#endif
        {
#pragma unroll 1
            for (uint32_t k = 0; k < DEPTH; ++k) {
                float rows[OWN_ROWS];
#pragma unroll
                for (uint32_t i = 0; i < OWN_ROWS; ++i)
                    rows[i] = from_half<E>(left.at(row_of(i), k));
#pragma unroll
                for (uint32_t j = 0; j < 2 * OWN_PAIRS; ++j) {
                    const float column = from_half<E>(right.at(column_of(j / 2) + j % 2, k));
#pragma unroll
                    for (uint32_t i = 0; i < OWN_ROWS; ++i)
                        pair(i, j / 2)[j % 2] += rows[i] * column;
                }
            }
        }
    }
};
