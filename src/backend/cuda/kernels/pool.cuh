// Pooling. A tap is a position in a window. Backward passes gather, and so need no atomics.
#pragma once

#include "traversal.cuh"

template <uint32_t N>
struct alignas(2 * N) Argmax {
    uint16_t taps[N];
};

template <class Values>
DEVICE Argmax<Values::COUNT>* argmax_at(const Tensor& argmax, uint32_t pixel, uint32_t channel,
                                        const Values&) {
    return reinterpret_cast<Argmax<Values::COUNT>*>(argmax.at<uint16_t>(pixel, channel));
}

// Calls `body(input pixel, tap)` for the taps of an output's window that lie inside the input.
template <class Body>
DEVICE void for_sources(const Window& window, const Tensor& input, Position output, Body body) {
    for (int32_t row = 0; row < window.y.size; ++row) {
        const uint32_t y = window.y.source(output.y, row);
        if (y >= input.height) continue;
        for (int32_t column = 0; column < window.x.size; ++column) {
            const uint32_t x = window.x.source(output.x, column);
            if (x < input.width)
                body(input.pixel(output.image, y, x), row * window.x.size + column);
        }
    }
}

// Calls `body(output position, tap)` for the windows that cover an input cell.
template <class Body>
DEVICE void for_readers(const Window& window, const Tensor& output, Position input, Body body) {
    for (int32_t row = 0; row < window.y.size; ++row) {
        const uint32_t y = window.y.reader(input.y, row);
        if (y >= output.height) continue;
        for (int32_t column = 0; column < window.x.size; ++column) {
            const uint32_t x = window.x.reader(input.x, column);
            if (x < output.width) body(Position{input.image, y, x}, row * window.x.size + column);
        }
    }
}

// The first largest of the values that each lane is offered, and its tap.
template <class Values>
struct Largest {
    Values values;
    uint32_t taps[Values::COUNT];

    DEVICE void offer(const Values& x, uint32_t tap, bool first) {
        FOR_LANES(lane, x)
            if (first || x[lane] > values[lane]) {
                values[lane] = x[lane];
                taps[lane] = tap;
            }
    }

    template <class Access>
    DEVICE void store(Access access, const Tensor& output, const Tensor& argmax, uint32_t pixel,
                      uint32_t channel) const {
        access.store(output, pixel, channel, values);
        if (!argmax.data) return;
        Argmax<Values::COUNT> packed;
        FOR_LANES(lane, values) packed.taps[lane] = uint16_t(taps[lane]);
        *argmax_at(argmax, pixel, channel, values) = packed;
    }
};

KERNEL max_pool(Traversal traversal, Window window, Tensor input, Tensor output, Tensor argmax) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        Largest<typename decltype(access)::Values> largest{};
        bool first = true;
        for_sources(window, input, output.position(pixel), [&](uint32_t source, uint32_t tap) {
            largest.offer(access.load(input, source, channel), tap, first);
            first = false;
        });
        largest.store(access, output, argmax, pixel, channel);
    });
}

// Where windows of 2 x 2 cover the input exactly, returns the pixel of an output's tap.
DEVICE uint32_t cell_of_quad(const Tensor& output, uint32_t pixel, uint32_t tap) {
    return 4 * pixel - 2 * (pixel % output.width) + tap / 2 * 2 * output.width + tap % 2;
}

// `max_pool` for such windows and VectorAccess, with all of a thread's loads under way at once.
KERNEL max_pool_quads(Traversal traversal, Tensor input, Tensor output, Tensor argmax) {
    await_previous_kernel();
    with_vectors(traversal.element, [&](auto access) {
        for_each(access, traversal, [&](auto, uint32_t pixel, uint32_t channel) {
            Largest<typename decltype(access)::Values> largest{};
#pragma unroll
            for (uint32_t tap = 0; tap < 4; ++tap)
                largest.offer(access.load(input, cell_of_quad(output, pixel, tap), channel), tap,
                              tap == 0);
            largest.store(access, output, argmax, pixel, channel);
        });
    });
}

// The traversal covers the output.
KERNEL max_pool_quads_backward(Traversal traversal, Tensor argmax, Tensor output_gradient,
                               Tensor input_gradient) {
    await_previous_kernel();
    with_vectors(traversal.element, [&](auto access) {
        for_each(access, traversal, [&](auto, uint32_t pixel, uint32_t channel) {
            const auto gradient = access.load(output_gradient, pixel, channel);
            const auto best_taps = *argmax_at(argmax, pixel, channel, gradient);
#pragma unroll
            for (uint32_t tap = 0; tap < 4; ++tap) {
                auto share = gradient;
                FOR_LANES(lane, share)
                    if (best_taps.taps[lane] != tap) share[lane] = 0.0f;
                access.store(input_gradient, cell_of_quad(output_gradient, pixel, tap), channel,
                             share);
            }
        });
    });
}

KERNEL max_pool_backward(Traversal traversal, Window window, Tensor argmax, Tensor output_gradient,
                         Tensor input_gradient) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        typename decltype(access)::Values sum{};
        for_readers(window, output_gradient, input_gradient.position(pixel),
                    [&](Position at, uint32_t tap) {
                        const uint32_t reader = output_gradient.pixel(at.image, at.y, at.x);
                        const auto best_taps = *argmax_at(argmax, reader, channel, sum);
                        const auto gradient = access.load(output_gradient, reader, channel);
                        FOR_LANES(lane, sum)
                            if (best_taps.taps[lane] == tap) sum[lane] += gradient[lane];
                    });
        access.store(input_gradient, pixel, channel, sum);
    });
}

// Counts a window's taps that lie inside the input, along one axis.
DEVICE int32_t taps_inside(const Axis& axis, uint32_t output, uint32_t extent) {
    const int32_t start = int32_t(axis.source(output, 0));
    const auto taps_before = [&](int32_t cell) {
        const int32_t taps = cell <= start ? 0 : (cell - start + axis.dilation - 1) / axis.dilation;
        return taps < axis.size ? taps : axis.size;
    };
    return taps_before(int32_t(extent)) - taps_before(0);
}

DEVICE float share_of_a_cell(const Window& window, const Tensor& input, Position output) {
    const int32_t cells = taps_inside(window.y, output.y, input.height) *
                          taps_inside(window.x, output.x, input.width);
    return cells > 0 ? 1.0f / float(cells) : 0.0f;
}

KERNEL average_pool(Traversal traversal, Window window, Tensor input, Tensor output) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        const Position at = output.position(pixel);
        typename decltype(access)::Values sum{};
        for_sources(window, input, at, [&](uint32_t source, uint32_t) {
            const auto x = access.load(input, source, channel);
            FOR_LANES(lane, x) sum[lane] += x[lane];
        });
        const float share = share_of_a_cell(window, input, at);
        FOR_LANES(lane, sum) sum[lane] *= share;
        access.store(output, pixel, channel, sum);
    });
}

KERNEL average_pool_backward(Traversal traversal, Window window, Tensor output_gradient,
                             Tensor input_gradient) {
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        typename decltype(access)::Values sum{};
        for_readers(window, output_gradient, input_gradient.position(pixel),
                    [&](Position at, uint32_t) {
                        const auto gradient = access.load(
                            output_gradient, output_gradient.pixel(at.image, at.y, at.x), channel);
                        const float share = share_of_a_cell(window, input_gradient, at);
                        FOR_LANES(lane, sum) sum[lane] += share * gradient[lane];
                    });
        access.store(input_gradient, pixel, channel, sum);
    });
}
