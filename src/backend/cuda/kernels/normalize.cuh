// Batch norm fused with the activation, forward and backward, and the
// activations that normalize across channels.
#pragma once

#include "activation.cuh"
#include "traversal.cuh"

// Computes activation(scale * x + shift), from a batch norm or a bias. Absent arrays are null.
struct Pointwise {
    const float *biases, *scales, *means;
    const float* inv_stds;  // variances if `rolling`, else 1 / sqrt(variance + epsilon)
    uint32_t rolling;
    Activation activation;
    float epsilon, padding;

    DEVICE float2 scale_and_shift(uint32_t channel) const {
        const float bias = biases ? biases[channel] : 0.0f;
        if (!scales) return {1.0f, bias};
        const float inv_std = inv_stds[channel];
        const float scale = scales[channel] * (rolling ? rsqrtf(inv_std + epsilon) : inv_std);
        return {scale, bias - means[channel] * scale};
    }
};

// Sums each value's distance from its channel's first value, and the squares of the distances. The
// shift avoids cancellation when the mean is large.
KERNEL sum_moments(Traversal traversal, Tensor input, Partials partials) {
    __shared__ Partials::Shared shared;
    await_previous_kernel();
    with_access(traversal, [&](auto access) {
        const uint32_t channel = first_channel_of_thread(access);
        typename decltype(access)::Values pivot{}, sum{}, squares{};
        if (channel < traversal.channels) pivot = access.load(input, 0, channel);
        const auto fetch = [&](uint32_t pixel) { return access.fetch(input, pixel, channel); };
        stream<4, DESCENDING>(access, traversal, fetch, [&](uint32_t, auto raw) {
            const auto x = access.unpack(raw);
            FOR_LANES(lane, x) {
                const float distance = x[lane] - pivot[lane];
                sum[lane] += distance;
                squares[lane] += distance * distance;
            }
        });
        partials.write(shared, sum, squares);
    });
}

struct MomentParameters {
    float share;  // of the rolling statistics: below 1 if several layers use this batch norm
    float epsilon;
};

// The gradient array also carries the updates of the rolling statistics. If `input` has no data,
// the distances were from 0.
KERNEL finish_moments(Partials partials, Tensor input, Tensor moments, float* mean_gradients,
                      float* variance_gradients, MomentParameters options, const Scalars* scalars) {
    await_previous_kernel();
    partials.total([&](uint32_t channel, float2 total) {
        const float n = float(input.pixels()), offset = total.x / n;
        const float mean = (input.data ? input.get(0, channel) : 0.0f) + offset;
        const float variance = clamp(total.y / n - offset * offset, 0.0f, INFINITY);
        moments.set(0, channel, mean);
        moments.set(1, channel, 1.0f / sqrtf(variance + options.epsilon));
        const float weight = options.share * scalars->rolling_weight;
        mean_gradients[channel] += weight * mean;
        variance_gradients[channel] += weight * variance * (n / fmaxf(n - 1.0f, 1.0f));
    });
}

KERNEL activate(Traversal traversal, Tensor input, Pointwise pointwise, Tensor residual,
                Tensor output) {
    __shared__ float2 affine[TILE];
    const bool adds_first = pointwise.activation == RESIDUAL_RELU;
    await_previous_kernel();
    with_access(traversal, [&](auto access) {
        using Raw = typename decltype(access)::Raw;
        const uint32_t channel = first_channel_of_thread(access);
        typename decltype(access)::Values scale, shift;
        const auto prepare = [&] {
            per_channel(
                access, traversal, affine, [&](uint32_t c) { return pointwise.scale_and_shift(c); },
                scale, shift);
        };
        const auto fetch = [&](uint32_t pixel) {
            return Both<Raw>{access.fetch(input, pixel, channel),
                             residual.data ? access.fetch(residual, pixel, channel) : Raw{}};
        };
        stream<2, ASCENDING>(access, traversal, fetch, prepare, [&](uint32_t pixel, Both<Raw> raw) {
            auto x = access.unpack(raw.first);
            FOR_LANES(lane, x) x[lane] = x[lane] * scale[lane] + shift[lane];
            activate_lanes(adds_first ? LINEAR : pointwise.activation, x);
            if (residual.data) {
                const auto other = access.unpack(raw.second);
                FOR_LANES(lane, x) x[lane] += other[lane];
            }
            if (adds_first) activate_lanes(RELU, x);
            access.store(output, pixel, channel, x);
        });
    });
}

// Calls `use(pixel, x, g, scale)`, with g the gradient at the activation's input. `prepare` is as
// in `stream`.
template <Order ORDER, class Access, class Prepare, class Use>
DEVICE void stream_gradients(Access access, const Traversal& traversal, float2 (&affine)[TILE],
                             const Tensor& input, const Pointwise& pointwise,
                             const Tensor& output_gradient, Prepare prepare, Use use) {
    using Raw = typename Access::Raw;
    const uint32_t channel = first_channel_of_thread(access);
    typename Access::Values scale, shift;
    const auto prepare_all = [&] {
        per_channel(
            access, traversal, affine, [&](uint32_t c) { return pointwise.scale_and_shift(c); },
            scale, shift);
        prepare();
    };
    const auto fetch = [&](uint32_t pixel) {
        return Both<Raw>{access.fetch(input, pixel, channel),
                         access.fetch(output_gradient, pixel, channel)};
    };
    stream<2, ORDER>(access, traversal, fetch, prepare_all, [&](uint32_t pixel, Both<Raw> raw) {
        const auto x = access.unpack(raw.first);
        auto g = access.unpack(raw.second);
        apply_slopes(
            pointwise.activation,
            [&](uint32_t lane) { return x[lane] * scale[lane] + shift[lane]; }, g);
        use(pixel, x, g, scale);
    });
}

// Sums g and g * x for each channel, where g is the gradient at the activation's input.
TWO_INPUT_KERNEL sum_gradients(Traversal traversal, Tensor input, Pointwise pointwise,
                               Tensor output_gradient, Partials partials) {
    __shared__ float2 affine[TILE];
    __shared__ Partials::Shared shared;
    await_previous_kernel();
    with_access(traversal, [&](auto access) {
        using Values = typename decltype(access)::Values;
        Values sum{}, products{};
        const auto add = [&](uint32_t, const Values& x, const Values& g, const Values&) {
            FOR_LANES(lane, x) {
                sum[lane] += g[lane];
                products[lane] += g[lane] * x[lane];
            }
        };
        stream_gradients<DESCENDING>(
            access, traversal, affine, input, pointwise, output_gradient, [] {}, add);
        partials.write(shared, sum, products);
    });
}

// Adds to the bias and scale gradients, unless null. The gradient that flows back through the
// batch's statistics is linear in x, and `corrections` receives its slope and its intercept.
KERNEL finish_gradients(Partials partials, Pointwise pointwise, uint32_t pixels,
                        float* bias_gradients, float* scale_gradients, float2* corrections,
                        const LossScale* loss_scale) {
    await_previous_kernel();
    partials.total([&](uint32_t channel, float2 total) {
        const float unscale = 1.0f / factor_of(loss_scale);
        if (bias_gradients) bias_gradients[channel] += total.x * unscale;
        if (!corrections) return;
        const float mean = pointwise.means[channel], inv_std = pointwise.inv_stds[channel];
        const float scale_gradient = (total.y - mean * total.x) * inv_std;
        if (scale_gradients) scale_gradients[channel] += scale_gradient * unscale;
        const float per_pixel = -pointwise.scales[channel] * inv_std / float(pixels);
        const float slope = per_pixel * scale_gradient * inv_std;
        corrections[channel] = float2{slope, per_pixel * total.x - slope * mean};
    });
}

TWO_INPUT_KERNEL activate_backward(Traversal traversal, Tensor input, Pointwise pointwise,
                                   Tensor output_gradient, const float2* corrections,
                                   Tensor input_gradient) {
    __shared__ float2 affine[TILE], shared[TILE];
    await_previous_kernel();
    with_access(traversal, [&](auto access) {
        using Values = typename decltype(access)::Values;
        Values slope, intercept;
        const auto prepare = [&] {
            const auto correction = [&](uint32_t c) {
                return corrections ? corrections[c] : float2{0.0f, 0.0f};
            };
            per_channel(access, traversal, shared, correction, slope, intercept);
        };
        const auto store = [&](uint32_t pixel, const Values& x, Values g, const Values& scale) {
            FOR_LANES(lane, g)
                g[lane] = g[lane] * scale[lane] + (x[lane] * slope[lane] + intercept[lane]);
            access.store(input_gradient, pixel, first_channel_of_thread(access), g);
        };
        stream_gradients<ASCENDING>(access, traversal, affine, input, pointwise, output_gradient,
                                    prepare, store);
    });
}

enum ChannelNorm : uint32_t { RELU_NORM, SOFTMAX_NORM, SHIFTED_SOFTMAX_NORM };

KERNEL normalize_channels(ChannelNorm kind, Tensor input, Tensor output) {
    for_each_index(input.pixels(), [&](uint32_t pixel) {
        float shift = kind == SHIFTED_SOFTMAX_NORM ? -INFINITY : 0.0f;
        for (uint32_t c = 0; kind == SHIFTED_SOFTMAX_NORM && c < input.channels; ++c) {
            shift = fmaxf(shift, input.get(pixel, c));
        }
        const auto f = [&](uint32_t c) {
            return kind == RELU_NORM ? fmaxf(input.get(pixel, c), 0.0f)
                                     : expf(input.get(pixel, c) - shift);
        };
        float sum = 0.0001f;
        for (uint32_t c = 0; c < input.channels; ++c) sum += f(c);
        for (uint32_t c = 0; c < input.channels; ++c) {
            const float y = f(c) / sum;
            output.put(pixel, c, is_finite(y) ? y : 0.0f);
        }
    });
}

KERNEL normalize_channels_backward(Traversal traversal, ChannelNorm kind, Tensor output,
                                   Tensor output_gradient, Tensor input_gradient) {
    for_each(ScalarAccess{}, traversal, [&](ScalarAccess, uint32_t pixel, uint32_t channel) {
        const float y = output.get(pixel, channel);
        const float slope = kind == RELU_NORM ? y : y * (1.0f - y);
        input_gradient.put(pixel, channel, slope * output_gradient.get(pixel, channel));
    });
}
