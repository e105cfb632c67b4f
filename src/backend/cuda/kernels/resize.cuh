// Resizes images of any size into the network's input, as `Op::Resize` specifies.
#pragma once

#include "request.cuh"
#include "traversal.cuh"

namespace resizing {

// OpenCV's weights are multiples of 1 / 2048.
constexpr int32_t WEIGHT_ONE = 2048;

// The two source pixels around an output, and the weight of the second.
struct Taps {
    uint32_t first, second;
    float weight;

    DEVICE Taps(const Request::Axis& axis, bool is_centred, uint32_t output) {
        const float last = float(axis.length - 1);
        const float at = is_centred                   ? float((output + 0.5) * axis.scale - 0.5)
                         : output + 1 == axis.outputs ? last
                                                      : unfused_product(output, axis.scale);
        const float below = floorf(at);
        // Past 2^24 pixels, `last` may have been rounded up.
        const auto inside = [&](float pixel) {
            const uint32_t index = uint32_t(fmaxf(pixel, 0.0f));
            return index < axis.length ? index : axis.length - 1;
        };
        first = inside(below);
        second = inside(below + 1.0f);
        weight = at - below;
    }

    DEVICE float blend(float low, float high) const {
        return (1.0f - weight) * low + weight * high;
    }
    DEVICE int32_t fixed_weight() const { return int32_t(rintf(weight * WEIGHT_ONE)); }
};

DEVICE float sample(const Request::Source& source, const uint8_t* bytes, const Taps& across,
                    const Taps& down, uint32_t channel, uint32_t channels) {
    const size_t width = source.x.length, top = down.first * width, bottom = down.second * width;
    const uint32_t place = source.is_reversed ? channels - 1 - channel : channel;
    const auto byte = [&](size_t pixel) { return int32_t(bytes[pixel * channels + place]); };
    if (!source.is_fixed_point) {
        // Bytes become floats first, so that an image gives the same bits in either form.
        const auto value = [&](size_t pixel) {
            if (!source.is_planar) return float(byte(pixel)) / 255.0f;
            return reinterpret_cast<const float*>(bytes)[channel * width * source.y.length + pixel];
        };
        const auto along = [&](size_t row) {
            return across.blend(value(row + across.first), value(row + across.second));
        };
        return down.blend(along(top), along(bottom));
    }
    const int32_t right = across.fixed_weight(), lower = down.fixed_weight();
    const auto along = [&](size_t row, int32_t weight) {
        const int32_t sum =
            byte(row + across.first) * (WEIGHT_ONE - right) + byte(row + across.second) * right;
        return ((sum >> 4) * weight) >> 16;
    };
    return float((along(top, WEIGHT_ONE - lower) + along(bottom, lower) + 2) >> 2) / 255.0f;
}

}  // namespace resizing

KERNEL resize_images(Traversal traversal, const Request* requests, const uint8_t* images,
                     Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const Position at = output.position(pixel);
        const Request::Source& source = requests[at.image].source;
        const uint32_t x = at.x - source.x.start, y = at.y - source.y.start;
        typename decltype(access)::Values values;
        FOR_LANES(lane, values) values[lane] = source.fill;
        if (x < source.x.outputs && y < source.y.outputs) {
            const resizing::Taps across(source.x, source.is_centred, x),
                down(source.y, source.is_centred, y);
            FOR_LANES(lane, values) {
                if (channel + lane >= output.channels) continue;
                values[lane] = resizing::sample(source, images + source.offset, across, down,
                                                channel + lane, output.channels);
            }
        }
        access.store(output, pixel, channel, values);
    });
}
