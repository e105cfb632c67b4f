// Resizes, recolours and puts together the tiles of `ops::tiles`, whose structs these mirror.
// The bytes are those of the host's renderer, so no product is fused with a sum.
#pragma once

#include "traversal.cuh"

namespace tiles {

enum Resampling : uint32_t { COPY, LINEAR, DOWN_THEN_ACROSS, ACROSS_THEN_DOWN };

constexpr int32_t LINEAR_ONE = 2048;
constexpr uint32_t OUTSIDE = 0xffff;

struct __align__(16) ColourShift {
    float hue, hue_factor, saturation, exposure;
};

struct __align__(16) Area {
    uint32_t left, top, width, height;
};

struct __align__(16) Source {
    uint64_t window, taps;
};

struct __align__(16) Sampling {
    uint32_t x_stride, y_stride;
    Resampling resampling;
    uint32_t fill;
};

// In parts of 16 bytes, each of which is one load.
struct Tile {
    Area area;
    Source source;
    Sampling sampling;
    ColourShift colour;
};

struct Collage {
    Tile tiles[4];
    uint32_t background, unused[3];
};

struct __align__(16) Taps {
    uint32_t words[4];

    DEVICE uint32_t index(uint32_t tap) const { return words[tap] & 0xffff; }
    DEVICE uint32_t weight(uint32_t tap) const { return words[tap] >> 16; }
};

DEVICE int32_t channel_of(uint32_t pixel, uint32_t index) { return pixel >> (8 * index) & 0xff; }

struct Pixels {
    const uint8_t* bytes;
    uint32_t x_stride, y_stride, channels, fill;

    DEVICE uint32_t stored(uint32_t x, uint32_t y) const {
        const uint8_t* first = bytes + (x * x_stride + y * y_stride);
        uint32_t pixel = 0;
#pragma unroll
        for (uint32_t index = 0; index < 4; ++index)
            if (index < channels) pixel |= uint32_t(first[index]) << (8 * index);
        return pixel;
    }
    DEVICE uint32_t at(uint32_t x, uint32_t y) const {
        return x == OUTSIDE || y == OUTSIDE ? fill : stored(x, y);
    }
    DEVICE Pixels transposed() const { return {bytes, y_stride, x_stride, channels, fill}; }
};

DEVICE uint32_t linear(const Pixels& window, const Taps& across, const Taps& down) {
    uint32_t corners[4], pixel = 0;
#pragma unroll
    for (uint32_t at = 0; at < 4; ++at)
        corners[at] = window.at(across.index(at % 2), down.index(at / 2));
    const int32_t right = across.weight(1), bottom = down.weight(1);
#pragma unroll
    for (uint32_t index = 0; index < 4; ++index) {
        const auto between = [&](uint32_t a, uint32_t b) {
            return (channel_of(a, index) * (LINEAR_ONE - right) + channel_of(b, index) * right) >> 4;
        };
        const int32_t sum = ((between(corners[0], corners[1]) * (LINEAR_ONE - bottom)) >> 16) +
                            ((between(corners[2], corners[3]) * bottom) >> 16);
        pixel |= uint32_t((sum + 2) >> 2) << (8 * index);
    }
    return pixel;
}

// One of two passes over `pixel_at(index)`. One multiplication weighs every other channel.
template <class PixelAt>
DEVICE uint32_t pass(const Taps& taps, PixelAt pixel_at) {
    constexpr uint32_t EVEN = 0x00ff00ff, HALF = 0x00800080;
    uint32_t even = HALF, odd = HALF;
#pragma unroll
    for (uint32_t tap = 0; tap < 4; ++tap) {
        if (taps.weight(tap) == 0) continue;
        const uint32_t pixel = pixel_at(taps.index(tap));
        even += (pixel & EVEN) * taps.weight(tap);
        odd += (pixel >> 8 & EVEN) * taps.weight(tap);
    }
    return (even >> 8 & EVEN) | (odd & ~EVEN);
}

DEVICE uint32_t down_then_across(const Pixels& window, const Taps& across, const Taps& down) {
    return pass(across, [&](uint32_t x) {
        return pass(down, [&](uint32_t y) { return window.at(x, y); });
    });
}

// What follows is `ops::ColourShift`, step by step.
constexpr float ROUNDING_BIAS = 12582912.0f;

DEVICE float rounded(float value) { return value + ROUNDING_BIAS - ROUNDING_BIAS; }
DEVICE uint32_t to_byte(float value) { return bits_of(value + ROUNDING_BIAS) & 0xff; }
DEVICE float scaled(float value, float factor) {
    return rounded(fminf(unfused_product(value, factor), 255.0f));
}

DEVICE float quotient(float dividend, float scale, float divisor) {
    const float reciprocal = rounded(scale * 4096.0f / fmaxf(divisor, 1.0f));
    return rounded(unfused_product(unfused_product(dividend, reciprocal) + 0.5f, 1.0f / 4096.0f));
}

DEVICE uint32_t component(float hue, float primary, float value, float slope) {
    const float offset = hue - primary, turns = rounded(unfused_product(offset, 1.0f / 180.0f));
    const float distance = fabsf(offset - unfused_product(180.0f, turns));
    return to_byte(value - unfused_product(slope, fminf(fmaxf(distance - 30.0f, 0.0f), 30.0f)));
}

DEVICE uint32_t shifted(const ColourShift& shift, uint32_t pixel, uint32_t channels) {
    if (shift.hue == 0.0f && shift.hue_factor == 1.0f && shift.saturation == 1.0f &&
        shift.exposure == 1.0f)
        return pixel;
    const float r = channel_of(pixel, 0), g = channel_of(pixel, 1), b = channel_of(pixel, 2);
    if (channels < 3) return (pixel & ~0xffu) | to_byte(scaled(r, shift.exposure));

    float steps = rintf(179.0f * shift.hue);
    if (fabsf(steps) >= 180.0f) steps = fmodf(steps, 180.0f);
    if (steps < 0.0f) steps += 180.0f;
    const float most = fmaxf(r, fmaxf(g, b)), range = most - fminf(r, fminf(g, b));
    // Whole numbers, which fusing cannot change.
    const float sixths = most == r ? g - b : most == g ? b - r + 2.0f * range : r - g + 4.0f * range;
    const float before = quotient(sixths, 30.0f, range);
    const float from_red = before < 0.0f ? before + 180.0f : before;
    const float hue = before + steps + unfused_product(from_red, shift.hue_factor - 1.0f);
    const float saturation = scaled(quotient(range, 255.0f, most), shift.saturation);
    const float value = scaled(most, shift.exposure);
    const float slope = value * saturation * (1.0f / (255.0f * 30.0f));
    return (pixel & 0xff000000u) | component(hue, 0.0f, value, slope) |
           component(hue, 60.0f, value, slope) << 8 | component(hue, 120.0f, value, slope) << 16;
}

DEVICE uint32_t pixel_of(const uint8_t* input, uint32_t channels, Position at) {
    const Collage& collage = reinterpret_cast<const Collage*>(input)[at.image];
    const Tile* tile = nullptr;
    uint32_t x = 0, y = 0, width = 0;
#pragma unroll
    for (const Tile& candidate : collage.tiles) {
        const Area area = candidate.area;
        if (at.x - area.left >= area.width || at.y - area.top >= area.height) continue;
        tile = &candidate, x = at.x - area.left, y = at.y - area.top, width = area.width;
    }
    if (!tile) return collage.background;

    const Source source = tile->source;
    const Sampling how = tile->sampling;
    const ColourShift colour = tile->colour;
    const Pixels window{input + source.window, how.x_stride, how.y_stride, channels, how.fill};
    uint32_t pixel;
    if (how.resampling == COPY) {
        pixel = window.stored(x, y);
    } else {
        const Taps* taps = reinterpret_cast<const Taps*>(input + source.taps);
        const bool turns = how.resampling == ACROSS_THEN_DOWN;
        const Taps across = taps[turns ? width + y : x], down = taps[turns ? x : width + y];
        pixel = how.resampling == LINEAR
                    ? linear(window, across, down)
                    : down_then_across(turns ? window.transposed() : window, across, down);
    }
    return shifted(colour, pixel, channels);
}

}  // namespace tiles

// A thread makes all channels of a pixel, of which there are at most four.
KERNEL load_tiles(Traversal traversal, const uint8_t* __restrict__ input, Tensor output) {
    for_each_index(traversal.pixels, [&](size_t index) {
        const uint32_t at = uint32_t(index);
        const uint32_t pixel = tiles::pixel_of(input, output.channels, output.position(at));
        with_access(traversal, [&](auto access) {
            typename decltype(access)::Values values{};
            for (uint32_t channel = 0; channel < output.channels; channel += values.COUNT) {
                FOR_LANES(lane, values)
                    if (lane < 4)
                        values[lane] = tiles::channel_of(pixel, channel + lane) * (1.0f / 255.0f);
                access.store(output, at, channel, values);
            }
        });
    });
}
