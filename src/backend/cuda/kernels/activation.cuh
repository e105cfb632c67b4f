// Activation functions and their derivatives ("slopes"), as `ops::Activation` defines them.
#pragma once

#include "tensor.cuh"

enum Activation : uint32_t {
    LINEAR,
    LEAKY,
    LOGISTIC,
    MISH,
    SWISH,
    RELU,
    RELU6,
    ELU,
    SELU,
    GELU,
    HARD_MISH,
    TANH,
    RELIE,
    RAMP,
    PLSE,
    HARDTAN,
    LHTAN,
    LOGGY,
    STAIR,
    REV_LEAKY,
    SIGN,
    GELU_ERF,
    HARD_SWISH,
    HARD_SIGMOID,
    RESIDUAL_RELU
};

constexpr float SELU_SCALE = 1.0507f, SELU_ALPHA = 1.6732f;
constexpr float GELU_LINEAR = 0.797885f, GELU_CUBIC = 0.035677f;

DEVICE float logistic(float x) { return 1.0f / (1.0f + expf(-x)); }
DEVICE float fast_logistic(float x) { return fast_reciprocal(1.0f + fast_exp(-x)); }

// With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2), which is 1 from x = 20 on.
DEVICE float mish(float x) {
    const float e = fast_exp(fminf(x, 20.0f)), n = e * (e + 2.0f);
    return x * (n * fast_reciprocal(n + 2.0f));
}

DEVICE float mish_slope(float x) {
    const float capped = fminf(x, 20.0f), e = fast_exp(capped), n = e * (e + 2.0f);
    const float r = fast_reciprocal(n + 2.0f);
    return r * (n + 4.0f * capped * r * (n - e));
}

DEVICE float swish_slope(float x) {
    const float s = fast_logistic(x);
    return s * (1.0f + x * (1.0f - s));
}

DEVICE float hard_sigmoid(float x) { return clamp(x * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f); }

// The standard normal distribution's density, and its probability below x by formula 26.2.17 of
// Abramowitz and Stegun, whose error is below 7.5e-8.
DEVICE float normal_density(float x) { return 0.3989423f * fast_exp(-0.5f * x * x); }

DEVICE float normal_below(float x) {
    const float t = fast_reciprocal(1.0f + 0.2316419f * fabsf(x));
    const float sum = 0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f)));
    const float tail = sum * t * normal_density(x);
    return x > 0.0f ? 1.0f - tail : tail;
}

DEVICE bool on_even_step(float x) { return floorf(x / 2.0f) * 2.0f == floorf(x); }
DEVICE float gelu_tanh(float x) { return tanhf(GELU_LINEAR * x + GELU_CUBIC * x * x * x); }

// Rarely used activations are called rather than inlined, which keeps the kernels small.
static __device__ __noinline__ float rare_value(Activation activation, float x) {
    switch (activation) {
        case LOGISTIC: return logistic(x);
        case RELU6: return clamp(x, 0.0f, 6.0f);
        case ELU: return x >= 0.0f ? x : expm1f(x);
        case SELU: return SELU_SCALE * (x >= 0.0f ? x : SELU_ALPHA * expm1f(x));
        case GELU: return 0.5f * x * (1.0f + gelu_tanh(x));
        case HARD_MISH: return x > 0.0f ? x : x > -2.0f ? x * x / 2.0f + x : 0.0f;
        case TANH: return tanhf(x);
        case RELIE: return x > 0.0f ? x : 0.01f * x;
        case RAMP: return x > 0.0f ? 1.1f * x : 0.1f * x;
        case PLSE:
            return 0.125f * clamp(x, -4.0f, 4.0f) + 0.5f + 0.01f * (x - clamp(x, -4.0f, 4.0f));
        case HARDTAN: return clamp(x, -1.0f, 1.0f);
        case LHTAN: return clamp(x, 0.0f, 1.0f) + 0.001f * (x - clamp(x, 0.0f, 1.0f));
        case LOGGY: return 2.0f * logistic(x) - 1.0f;
        case STAIR: return floorf(x / 2.0f) + (on_even_step(x) ? 0.0f : x - floorf(x));
        case REV_LEAKY: return x > 0.0f ? x : 0.1f * x;
        case SIGN: return x >= 0.0f ? 1.0f : -1.0f;
        case GELU_ERF: return x * normal_below(x);
        case HARD_SWISH: return x * hard_sigmoid(x);
        case HARD_SIGMOID: return hard_sigmoid(x);
        default: return x;
    }
}

static __device__ __noinline__ float rare_slope(Activation activation, float x) {
    switch (activation) {
        case LOGISTIC: return logistic(x) * logistic(-x);
        case RELU6: return x > 0.0f && x < 6.0f ? 1.0f : 0.0f;
        case ELU: return x >= 0.0f ? 1.0f : expf(x);
        case SELU: return SELU_SCALE * (x >= 0.0f ? 1.0f : SELU_ALPHA * expf(x));
        case GELU: {
            const float t = gelu_tanh(x);
            return 0.5f *
                   (1.0f + t + x * (1.0f - t * t) * (GELU_LINEAR + 3.0f * GELU_CUBIC * x * x));
        }
        case HARD_MISH: return x > 0.0f ? 1.0f : x > -2.0f ? x + 1.0f : 0.0f;
        case TANH: return 1.0f - tanhf(x) * tanhf(x);
        case RELIE: return x > 0.0f ? 1.0f : 0.01f;
        case RAMP: return x > 0.0f ? 1.1f : 0.1f;
        case PLSE: return fabsf(x) > 4.0f ? 0.01f : 0.125f;
        case HARDTAN:
        case SIGN: return fabsf(x) < 1.0f ? 1.0f : 0.0f;
        case LHTAN: return x > 0.0f && x < 1.0f ? 1.0f : 0.001f;
        case LOGGY: return 2.0f * logistic(x) * logistic(-x);
        case STAIR: return on_even_step(x) || x == floorf(x) ? 0.0f : 1.0f;
        case REV_LEAKY: return x > 0.0f ? 1.0f : 10.0f;
        case GELU_ERF: return normal_below(x) + x * normal_density(x);
        case HARD_SWISH: return x >= 3.0f ? 1.0f : x > -3.0f ? x * (1.0f / 3.0f) + 0.5f : 0.0f;
        case HARD_SIGMOID: return fabsf(x) < 3.0f ? 1.0f / 6.0f : 0.0f;
        default: return 1.0f;
    }
}

DEVICE bool is_rectifier(Activation activation) {
    return activation == LEAKY || activation == RELU || activation == RESIDUAL_RELU;
}

// A rectifier's slope below 0.
DEVICE float leak(Activation activation) { return activation == LEAKY ? 0.1f : 0.0f; }

template <class Values>
DEVICE void activate_lanes(Activation activation, Values& x) {
    if (is_rectifier(activation)) {
        FOR_LANES(lane, x) x[lane] = fmaxf(x[lane], leak(activation) * x[lane]);
    } else if (activation == MISH) {
        FOR_LANES(lane, x) x[lane] = mish(x[lane]);
    } else if (activation == SWISH) {
        FOR_LANES(lane, x) x[lane] *= fast_logistic(x[lane]);
    } else if (activation != LINEAR) {
        FOR_LANES(lane, x) x[lane] = rare_value(activation, x[lane]);
    }
}

// Multiplies each gradient by the slope at `input(lane)`.
template <class Input, class Values>
DEVICE void apply_slopes(Activation activation, Input input, Values& gradient) {
    if (is_rectifier(activation)) {
        FOR_LANES(lane, gradient) gradient[lane] *= input(lane) > 0.0f ? 1.0f : leak(activation);
    } else if (activation == MISH) {
        FOR_LANES(lane, gradient) gradient[lane] *= mish_slope(input(lane));
    } else if (activation == SWISH) {
        FOR_LANES(lane, gradient) gradient[lane] *= swish_slope(input(lane));
    } else if (activation != LINEAR) {
        FOR_LANES(lane, gradient) gradient[lane] *= rare_slope(activation, input(lane));
    }
}
