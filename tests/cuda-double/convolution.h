// What a cuDNN convolution computes, on operands of any layout.
#pragma once

#include <cudnn_graph.h>

#include <array>
#include <cstdint>
#include <optional>

namespace convolution {

struct Tensor {
    int64_t id;
    cudnnDataType_t type;
    int64_t alignment;
    // In cuDNN's order: images or filters, channels, rows, columns.
    std::array<int64_t, 4> extents, strides;
    // Whether it only passes values from one operation of a graph to the next.
    bool is_virtual;

    size_t bytes() const;
};

enum Operand { X, W, Y };

struct Problem {
    std::array<Tensor, 3> tensors;
    // The operand that is written: Y forward, and X or W for their gradients.
    Operand result;
    std::array<int64_t, 2> strides, paddings, dilations;
    float alpha, beta;
    // Whether the operands are cut to the 10 bits that tensor cores take.
    bool tf32 = false;
    // The epilogue of a forward pass.
    std::optional<Tensor> biases = {};
    bool has_relu = false;
    // The faults of wrong engines.
    bool skips_a_tap = false, always_reads_result = false;
};

void run(const Problem& problem, const std::array<void*, 3>& data, const void* biases);

}  // namespace convolution
