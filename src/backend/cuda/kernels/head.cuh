// What the kernels of all detection heads share: the labels, and the sums of the loss.
#pragma once

#include "activation.cuh"
#include "traversal.cuh"

// The number of loss statistics that a head sums: `LossSums::FLOATS` in Rust.
constexpr uint32_t SUMS = 13;

struct Rect {
    float x, y, w, h;

    DEVICE float area() const { return w * h; }
};

struct Truth {
    Rect rect;
    uint32_t label;
};

struct Assignment {
    uint32_t pixel, truth, slot;
};

// A mini-batch's true boxes, and their assignments to a pixel and an anchor (slot). The words start
// with the offsets of the sections: each image's first box, the boxes, each head's assignments.
struct Labels {
    const uint32_t* words;

    DEVICE uint32_t first_truth(uint32_t image) const { return words[words[0] + image]; }
    DEVICE const Truth* truths() const { return reinterpret_cast<const Truth*>(words + words[1]); }
    DEVICE const Truth* truths_of(uint32_t image) const { return truths() + first_truth(image); }
    DEVICE uint32_t count_of(uint32_t image) const {
        return first_truth(image + 1) - first_truth(image);
    }
    DEVICE const Assignment* assignments(uint32_t head) const {
        return reinterpret_cast<const Assignment*>(words + words[2 + head]);
    }
};

// `ln(1 + e^x)`: the binary cross-entropy of a logit against a target of 0.
DEVICE float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// A thread's part of the `LossSums`. They are reduced in pairs, so the last is unused.
using LossSums = Lanes<SUMS + 1>;

// In a kernel that is launched as `Threads::Sum`, calls `body(item)` for this thread's share.
template <class Body>
DEVICE void for_each_term(size_t count, Body body) {
    const size_t step = size_t(gridDim.y) * blockDim.y;
    for (size_t i = size_t(blockIdx.y) * blockDim.y + threadIdx.y; i < count; i += step) body(i);
}

// Ends such a kernel.
DEVICE void write_sums(const Partials& partials, const LossSums& sums) {
    __shared__ Partials::Shared shared;
    Lanes<LossSums::COUNT / 2> even, odd;
    FOR_LANES(pair, even) {
        even[pair] = sums[2 * pair];
        odd[pair] = sums[2 * pair + 1];
    }
    partials.write(shared, even, odd);
}

// Copies one level to the outputs, channels-last. Images lie `per_image` floats apart there.
KERNEL raw_outputs(Tensor input, size_t per_image, float* outputs) {
    const size_t of_level = size_t(input.height) * input.width * input.channels;
    for_each_index(input.images * of_level, [&](size_t i) {
        outputs[i / of_level * per_image + i % of_level] =
            input.get(uint32_t(i / input.channels), uint32_t(i % input.channels));
    });
}

KERNEL finish_loss(Partials partials, uint32_t head, const Scalars* scalars, float* losses) {
    await_previous_kernel();
    partials.total([&](uint32_t pair, float2 total) {
        float* sums = losses + size_t(scalars->first_loss + head) * SUMS;
        sums[2 * pair] = total.x;
        if (2 * pair + 1 < SUMS) sums[2 * pair + 1] = total.y;
    });
}
