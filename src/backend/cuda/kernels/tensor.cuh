// Tensors, and the two ways to reach their elements: one at a time, or 16 bytes at a time.
#pragma once

#include "platform.cuh"

enum Element : uint32_t { F32, BF16, F16, U16 };

struct Position {
    uint32_t image, y, x;
};

// A channels-last view of a buffer, with `stride` elements from pixel to pixel. `put` zeroes the
// `padding` channels after a pixel's last, since cuDNN reads them and they may hold stale data.
struct Tensor {
    char* data;  // the view's first channel; null for an absent operand
    Element element;
    uint32_t images, height, width, channels, stride, padding;
    uint32_t accumulate;  // whether `put` and `store` add instead of overwriting

    DEVICE uint32_t pixels() const { return images * height * width; }
    DEVICE uint32_t pixel(uint32_t image, uint32_t y, uint32_t x) const {
        return (image * height + y) * width + x;
    }
    DEVICE Position position(uint32_t pixel) const {
        const uint32_t row = pixel / width;
        return {row / height, row % height, pixel % width};
    }
    DEVICE size_t index(uint32_t pixel, uint32_t channel) const {
        return size_t(pixel) * stride + channel;
    }
    template <class T>
    DEVICE T* at(uint32_t pixel, uint32_t channel) const {
        return reinterpret_cast<T*>(data) + index(pixel, channel);
    }

    DEVICE float get(uint32_t pixel, uint32_t channel) const {
        if (element == F32) return *at<float>(pixel, channel);
        const uint16_t bits = *at<uint16_t>(pixel, channel);
        return element == BF16 ? from_bf16(bits) : from_f16(bits);
    }

    DEVICE void set(uint32_t pixel, uint32_t channel, float value) const {
        if (element == F32) {
            *at<float>(pixel, channel) = value;
        } else {
            *at<uint16_t>(pixel, channel) = element == BF16 ? to_bf16(value) : to_f16(value);
        }
    }

    DEVICE void put(uint32_t pixel, uint32_t channel, float value) const {
        set(pixel, channel, accumulate ? get(pixel, channel) + value : value);
        if (channel + 1 < channels) return;
#pragma unroll 1
        for (uint32_t lane = 0; lane < padding; ++lane) set(pixel, channels + lane, 0.0f);
    }
};

// The values of adjacent channels, in registers.
template <uint32_t N>
struct Lanes {
    static constexpr uint32_t COUNT = N;
    float values[N];

    DEVICE float& operator[](uint32_t lane) { return values[lane]; }
    DEVICE float operator[](uint32_t lane) const { return values[lane]; }
};

#define FOR_LANES(lane, values) \
    _Pragma("unroll") for (uint32_t lane = 0; lane < (values).COUNT; ++lane)

// Reads and writes one element of any tensor. `fetch` only starts a load and `unpack` waits for it,
// so that a kernel can have several loads in flight.
struct ScalarAccess {
    using Values = Lanes<1>;
    using Raw = float;

    static DEVICE Raw fetch(const Tensor& tensor, uint32_t pixel, uint32_t channel) {
        return tensor.get(pixel, channel);
    }
    static DEVICE Values unpack(Raw raw) { return {{raw}}; }
    static DEVICE Values load(const Tensor& tensor, uint32_t pixel, uint32_t channel) {
        return unpack(fetch(tensor, pixel, channel));
    }
    static DEVICE void store(const Tensor& tensor, uint32_t pixel, uint32_t channel,
                             Values values) {
        tensor.put(pixel, channel, values[0]);
    }
};

// Reads and writes 16 bytes at a time, in tensors whose pixels are aligned to 16 bytes.
template <Element E>
struct VectorAccess {
    using Values = Lanes<E == F32 ? 4 : 8>;
    using Raw = uint4;

    static DEVICE Raw* address(const Tensor& tensor, uint32_t pixel, uint32_t channel) {
        return reinterpret_cast<Raw*>(tensor.data +
                                      tensor.index(pixel, channel) * (E == F32 ? 4 : 2));
    }
    static DEVICE Raw fetch(const Tensor& tensor, uint32_t pixel, uint32_t channel) {
        return *address(tensor, pixel, channel);
    }

    static DEVICE Values unpack(Raw raw) {
        const uint32_t words[4] = {raw.x, raw.y, raw.z, raw.w};
        Values values;
        FOR_LANES(lane, values) {
            const uint32_t word = words[E == F32 ? lane : lane / 2];
            if (E == F32) values[lane] = float_from_bits(word);
            if (E == BF16)
                values[lane] = float_from_bits(lane % 2 ? word & 0xffff0000u : word << 16);
            if (E == F16) values[lane] = from_f16(uint16_t(lane % 2 ? word >> 16 : word));
        }
        return values;
    }

    static DEVICE Values load(const Tensor& tensor, uint32_t pixel, uint32_t channel) {
        return unpack(fetch(tensor, pixel, channel));
    }

    static DEVICE uint32_t word(const Values& values, uint32_t index) {
        if constexpr (E == F32) return bits_of(values[index]);
        if constexpr (E == BF16) return pair_to_bf16(values[2 * index], values[2 * index + 1]);
        if constexpr (E == F16) return pair_to_f16(values[2 * index], values[2 * index + 1]);
    }

    static DEVICE Raw pack(const Values& values) {
        return {word(values, 0), word(values, 1), word(values, 2), word(values, 3)};
    }

    static DEVICE void store(const Tensor& tensor, uint32_t pixel, uint32_t channel,
                             Values values) {
        if (tensor.accumulate) {
            const Values old = load(tensor, pixel, channel);
            FOR_LANES(lane, values) values[lane] += old[lane];
        }
        const int32_t real = int32_t(tensor.channels - channel);
        if (real < int32_t(values.COUNT)) {
            FOR_LANES(lane, values)
                if (int32_t(lane) >= real) values[lane] = 0.0f;
        }
        *address(tensor, pixel, channel) = pack(values);
    }
};

// One axis of a sliding window. A tap is a position within the window.
struct Axis {
    int32_t size, stride, padding, dilation;

    // Returns the input coordinate that an output's tap reads, which may be out of bounds.
    DEVICE uint32_t source(uint32_t output, int32_t tap) const {
        return uint32_t(int32_t(output) * stride + tap * dilation - padding);
    }
    // Returns the output whose tap reads this input coordinate; out of bounds if there is none.
    DEVICE uint32_t reader(uint32_t input, int32_t tap) const {
        const int32_t reach = int32_t(input) + padding - tap * dilation;
        if (stride == 1) return uint32_t(reach);
        const uint32_t output = stride == 2 ? uint32_t(reach) / 2 : uint32_t(reach) / stride;
        return reach >= 0 && int32_t(output) * stride == reach ? output : UINT32_MAX;
    }
};

struct Window {
    Axis y, x;
};

// The kernel inputs that change with each mini-batch. Mirrors `ops::Scalars`.
struct Scalars {
    uint64_t dropout_key;
    uint32_t iteration, first_image, first_loss, images_seen, skip;
    float dropblock_ramp, rolling_weight, rolling_decay;
    float rate, bias_rate, momentum, batch, average_keep, progress;
};

// The factor on all gradients of activations that keeps them within the range of f16.
struct LossScale {
    float factor;
    uint32_t clean_updates;
};

DEVICE float factor_of(const LossScale* scale) { return scale ? scale->factor : 1.0f; }
