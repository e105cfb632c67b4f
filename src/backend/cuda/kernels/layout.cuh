// Kernels that move values: from the host's bytes or NCHW planes, back to planes, between tensors.
#pragma once

#include "traversal.cuh"

KERNEL set_scalars(Scalars* destination, Scalars scalars) { *destination = scalars; }

KERNEL load_pixels(Traversal traversal, const uint8_t* __restrict__ bytes, Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const uint8_t* source = bytes + size_t(pixel) * output.channels + channel;
        typename decltype(access)::Values values{};
        FOR_LANES(lane, values)
            if (channel + lane < output.channels) values[lane] = source[lane] * (1.0f / 255.0f);
        access.store(output, pixel, channel, values);
    });
}

// Calls `body(NCHW index, pixel, channel)` for this thread's share of a tensor.
template <class Body>
DEVICE void for_each_in_planes(const Tensor& tensor, Body body) {
    const uint32_t area = tensor.height * tensor.width;
    for_each_index(size_t(tensor.pixels()) * tensor.channels, [&](size_t index) {
        const uint32_t plane = uint32_t(index / area);
        body(index, plane / tensor.channels * area + uint32_t(index % area),
             plane % tensor.channels);
    });
}

KERNEL load_planes(const float* planes, Tensor output) {
    for_each_in_planes(output, [&](size_t i, uint32_t pixel, uint32_t channel) {
        output.put(pixel, channel, planes[i]);
    });
}

KERNEL export_planes(Tensor input, float* planes) {
    for_each_in_planes(input, [&](size_t i, uint32_t pixel, uint32_t channel) {
        planes[i] = input.get(pixel, channel);
    });
}

KERNEL zero(Traversal traversal, Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        access.store(output, pixel, channel, {});
    });
}

KERNEL copy(Traversal traversal, Tensor input, Tensor output) {
    await_previous_kernel();
    with_access(traversal, [&](auto access) {
        const uint32_t channel = first_channel_of_thread(access);
        const auto fetch = [&](uint32_t pixel) { return access.fetch(input, pixel, channel); };
        stream<2, ASCENDING>(access, traversal, fetch, [&](uint32_t pixel, auto raw) {
            access.store(output, pixel, channel, access.unpack(raw));
        });
    });
}

KERNEL upsample(Traversal traversal, uint32_t factor, float scale, Tensor input, Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const Position at = output.position(pixel);
        const uint32_t y = at.y / factor, x = at.x / factor;
        typename decltype(access)::Values values{};
        if (y < input.height && x < input.width)
            values = access.load(input, input.pixel(at.image, y, x), channel);
        FOR_LANES(lane, values) values[lane] *= scale;
        access.store(output, pixel, channel, values);
    });
}

KERNEL downsample(Traversal traversal, uint32_t factor, float scale, Tensor input, Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const Position at = output.position(pixel);
        typename decltype(access)::Values sum{};
        for (uint32_t y = at.y * factor; y < (at.y + 1) * factor && y < input.height; ++y) {
            for (uint32_t x = at.x * factor; x < (at.x + 1) * factor && x < input.width; ++x) {
                const auto values = access.load(input, input.pixel(at.image, y, x), channel);
                FOR_LANES(lane, sum) sum[lane] += scale * values[lane];
            }
        }
        access.store(output, pixel, channel, sum);
    });
}

struct Reorder {
    uint32_t stride, scrambled, inverse;
};

struct Cell {
    uint32_t y, x, channel;
};

// Maps an element of [reorg]'s `deep` tensor (more channels) to its `wide` one (more pixels).
DEVICE Cell wide_cell(const Reorder& reorder, const Tensor& wide, Cell deep) {
    const uint32_t s = reorder.stride, height = wide.height, width = wide.width;
    if (!reorder.scrambled) {
        const uint32_t block = deep.channel / wide.channels;
        return {deep.y * s + block / s, deep.x * s + block % s, deep.channel % wide.channels};
    }
    const uint32_t from = (deep.channel * (height / s) + deep.y) * (width / s) + deep.x;
    const uint32_t k = from / (height * width), j = from / width % height, i = from % width;
    const uint32_t planes = wide.channels / (s * s), block = k / planes;
    const uint32_t to =
        (k % planes * height * s + j * s + block / s) * width * s + i * s + block % s;
    return {to / width % height, to % width, to / (height * width)};
}

// The traversal covers the deep tensor.
KERNEL reorder(Traversal traversal, Reorder options, Tensor deep, Tensor wide) {
    for_each(ScalarAccess{}, traversal, [&](ScalarAccess, uint32_t pixel, uint32_t channel) {
        const Position at = deep.position(pixel);
        const Cell cell = wide_cell(options, wide, {at.y, at.x, channel});
        const uint32_t other = wide.pixel(at.image, cell.y, cell.x);
        if (options.inverse) {
            wide.put(other, cell.channel, deep.get(pixel, channel));
        } else {
            deep.put(pixel, channel, wide.get(other, cell.channel));
        }
    });
}
