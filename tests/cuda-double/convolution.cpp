// Direct convolution in all three passes, for the cuDNN stand-in.
#include "convolution.h"

#include <vector>

#include "halves.h"

namespace convolution {

namespace {

float get(const Tensor& tensor, const void* data, int64_t index) {
    if (tensor.type == CUDNN_DATA_FLOAT) return static_cast<const float*>(data)[index];
    const uint16_t bits = static_cast<const uint16_t*>(data)[index];
    return tensor.type == CUDNN_DATA_HALF ? halves::from_f16(bits) : halves::from_bf16(bits);
}

float to_tf32(float value) {
    if (!std::isfinite(value)) return value;
    return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x1000) & ~0x1fffu);
}

void set(const Tensor& tensor, void* data, int64_t index, float value) {
    if (tensor.type == CUDNN_DATA_FLOAT) {
        static_cast<float*>(data)[index] = value;
    } else {
        static_cast<uint16_t*>(data)[index] =
            tensor.type == CUDNN_DATA_HALF ? halves::to_f16(value) : halves::to_bf16(value);
    }
}

// Calls `visit(index)` for every element, in channels-last order.
template <class Visit>
void for_each_element(const Tensor& tensor, Visit visit) {
    const auto [images, channels, rows, columns] = tensor.extents;
    const auto& step = tensor.strides;
    for (int64_t pixel = 0; pixel < images * rows * columns; ++pixel) {
        const int64_t first =
            pixel / columns / rows * step[0] + pixel / columns % rows * step[2] + pixel % columns * step[3];
        for (int64_t channel = 0; channel < channels; ++channel) visit(first + channel * step[1]);
    }
}

// Calls `visit(x, w, y)` with the channels-last offsets of each run of a group's input channels.
template <class Visit>
void for_each_run(const Problem& problem, Visit visit) {
    const auto [images, channels, height, width] = problem.tensors[X].extents;
    const auto [filters, run, rows, columns] = problem.tensors[W].extents;
    const int64_t out_height = problem.tensors[Y].extents[2], out_width = problem.tensors[Y].extents[3];
    const int64_t filters_per_group = filters / (channels / run);
    for (int64_t pixel = 0; pixel < images * out_height * out_width; ++pixel) {
        for (int64_t tap = problem.skips_a_tap; tap < rows * columns; ++tap) {
            const auto source = [&](int axis, int64_t output, int64_t offset) {
                return output * problem.strides[axis] + offset * problem.dilations[axis] -
                       problem.paddings[axis];
            };
            const int64_t y = source(0, pixel / out_width % out_height, tap / columns),
                          x = source(1, pixel % out_width, tap % columns);
            if (y < 0 || y >= height || x < 0 || x >= width) continue;
            const int64_t input = ((pixel / out_width / out_height * height + y) * width + x) * channels;
            for (int64_t filter = 0; filter < filters; ++filter) {
                visit(input + filter / filters_per_group * run, (filter * rows * columns + tap) * run,
                      pixel * filters + filter);
            }
        }
    }
}

}  // namespace

size_t Tensor::bytes() const {
    size_t last = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) last += (extents[axis] - 1) * strides[axis];
    return (last + 1) * (type == CUDNN_DATA_FLOAT ? 4 : 2);
}

void run(const Problem& problem, const std::array<void*, 3>& data, const void* biases) {
    std::array<std::vector<float>, 3> values;
    for (const Operand operand : {X, W, Y}) {
        const Tensor& tensor = problem.tensors[operand];
        for_each_element(tensor, [&](int64_t index) {
            const float value = operand == problem.result ? 0.0f : get(tensor, data[operand], index);
            values[operand].push_back(problem.tf32 ? to_tf32(value) : value);
        });
    }
    const int64_t length = problem.tensors[W].extents[1];
    for_each_run(problem, [&](int64_t input, int64_t weight, int64_t output) {
        float *x = &values[X][input], *w = &values[W][weight], &y = values[Y][output];
        if (problem.result == Y) {
            float sum = 0;
            for (int64_t i = 0; i < length; ++i) sum += x[i] * w[i];
            y += sum;
            return;
        }
        float *sums = problem.result == X ? x : w, *terms = problem.result == X ? w : x, factor = y;
        for (int64_t i = 0; i < length; ++i) sums[i] += factor * terms[i];
    });
    const Tensor& result = problem.tensors[problem.result];
    const float* next = values[problem.result].data();
    for_each_element(result, [&](int64_t index) {
        // With a beta of 0, cuDNN does not read the result's memory.
        const bool reads = problem.beta != 0 || problem.always_reads_result;
        const float old = reads ? problem.beta * get(result, data[problem.result], index) : 0;
        float value = problem.alpha * *next++ + old;
        if (problem.biases) value += get(*problem.biases, biases, index % result.extents[1]);
        set(result, data[problem.result], index, problem.has_relu && value < 0 ? 0 : value);
    });
}

}  // namespace convolution
