// The optimiser's step over all tensors at once, as `ops::Update` defines it.
#pragma once

#include "traversal.cuh"

struct Trainable {
    uint64_t offset;
    uint32_t length, first_block;
    float rate, bias_rate, decay, max_update, max_value;
    float muon_rate;  // the share of the rate that Muon's step gets; 0 if it has none
    uint32_t repeats;
    uint32_t rolling;  // 1 for batch norm's rolling statistics, which the optimiser does not step
};

// MuSGD is NESTEROV with tensors that have a `muon_rate`.
enum Rule : uint32_t { SGD, ADAM, ADAMW, NESTEROV };

// Each array is laid out like the parameters, and is null if the step does not use it.
struct Optimizer {
    const Trainable* table;
    float *parameters, *gradients, *momentum, *variance, *average;
    float* skipped;   // `Store::Outcome`, so the losses follow
    double* squares;  // scratch: a sum of squares for each block
    float* clipping;  // scratch: the factor that clips the gradients
    uint32_t entries;
    Rule rule;
    float b1, b2, epsilon, max_norm;
};

// Calls `body(index, floats left in the tensor)` for each of this thread's groups of four floats.
// Tensors are aligned and the gaps between them hold zeros, so the last four can be read whole.
template <class Body>
DEVICE void for_each_quad(const Trainable& tensor, Body body) {
    const uint32_t first = (blockIdx.x - tensor.first_block) * BLOCK_FLOATS;
    for (uint32_t i = first + 4 * threadIdx.x; i < first + BLOCK_FLOATS && i < tensor.length;
         i += 4 * THREADS) {
        body(tensor.offset + i, tensor.length - i);
    }
}

DEVICE Lanes<4> load_quad(const float* array, uint64_t index) {
    return array ? VectorAccess<F32>::unpack(*reinterpret_cast<const uint4*>(array + index))
                 : Lanes<4>{};
}

DEVICE void store_quad(float* array, uint64_t index, const Lanes<4>& values) {
    if (array)
        *reinterpret_cast<float4*>(array + index) =
            float4{values[0], values[1], values[2], values[3]};
}

// The sum of `term` over a block of THREADS threads, in a fixed order. Call it once in a kernel.
DEVICE double sum_over_block(double term) {
    constexpr uint32_t GROUPS = 16;
    __shared__ double terms[THREADS], sums[GROUPS];
    terms[threadIdx.x] = term;
    __syncthreads();
    if (threadIdx.x < GROUPS) {
        double sum = 0.0;
        for (uint32_t i = threadIdx.x; i < THREADS; i += GROUPS) sum += terms[i];
        sums[threadIdx.x] = sum;
    }
    __syncthreads();
    double total = 0.0;
    for (uint32_t i = 0; i < GROUPS; ++i) total += sums[i];
    return total;
}

// The L2 norm of the values whose squares `count` blocks have summed.
DEVICE double norm_of_blocks(const double* squares, uint32_t count) {
    double sum = 0.0;
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) sum += squares[i];
    return sqrt(sum_over_block(sum));
}

// One block.
KERNEL begin_update(Optimizer optimizer, const Scalars* scalars, float* losses, const uint8_t* is_loss,
                    uint32_t count) {
    if (threadIdx.x == 0) {
        *optimizer.skipped = scalars->skip ? 1.0f : 0.0f;
        *optimizer.clipping = 1.0f;
    }
    __syncthreads();
    for_each_index(count, [&](size_t i) {
        if (is_loss[i] && !is_finite(losses[i])) *optimizer.skipped = 1.0f;
        optimizer.skipped[1 + i] = losses[i];
        losses[i] = 0.0f;
    });
}

// One thread. Makes the update skip sums that NCCL has left unfinished. The flag is in host memory.
KERNEL spoil_if_cancelled(const volatile uint32_t* is_cancelled, float* loss) {
    if (*is_cancelled) *loss = float_from_bits(0x7fc00000u);
}

KERNEL check_gradients(Optimizer optimizer) {
    const Trainable& tensor = entry_of_block(optimizer.table, optimizer.entries);
    const bool clips = is_finite(optimizer.max_norm);
    bool finite = true;
    double squares = 0.0;
    for_each_quad(tensor, [&](uint64_t index, uint32_t remaining) {
        const Lanes<4> g = load_quad(optimizer.gradients, index);
        FOR_LANES(lane, g) {
            if (lane >= remaining) continue;
            finite &= is_finite(g[lane]);
            if (clips) squares += double(g[lane]) * g[lane];
        }
    });
    if (!finite) *optimizer.skipped = 1.0f;
    if (!clips) return;
    squares = sum_over_block(squares);
    if (threadIdx.x == 0) optimizer.squares[blockIdx.x] = squares;
}

// One block. The tensors that the optimiser steps had the first `blocks` of `check_gradients`.
KERNEL choose_clipping(Optimizer optimizer, uint32_t blocks) {
    const double norm = norm_of_blocks(optimizer.squares, blocks);
    if (threadIdx.x == 0) *optimizer.clipping = float(fmin(optimizer.max_norm / (norm + 1e-6), 1.0));
}

// Applies the optimiser's rule to one value. `g` is the negative gradient, as in Darknet.
struct Stepper {
    const Optimizer& optimizer;
    const Trainable& tensor;
    float rate, batch, momentum;
    float2 corrections;  // Adam's 1 - b^t

    DEVICE float adam_step(float d, float& m, float& v) const {
        m = optimizer.b1 * m + (1.0f - optimizer.b1) * d;
        v = optimizer.b2 * v + (1.0f - optimizer.b2) * d * d;
        return rate * (m / corrections.x) / (sqrtf(v / corrections.y) + optimizer.epsilon);
    }

    DEVICE void step(float g, float& w, float& m, float& v) const {
        const float limit = tensor.max_update;
        if (optimizer.rule == SGD) {
            const float u = clamp(m + (g - tensor.decay * batch * w), -limit, limit);
            w += rate / batch * u;
            m = u * momentum;
        } else if (optimizer.rule == ADAM) {
            w += adam_step(clamp(g - tensor.decay * batch * w, -limit, limit), m, v);
        } else if (optimizer.rule == ADAMW) {
            w += adam_step(g, m, v) - rate * tensor.decay * w;
        } else {
            const float d = g - tensor.decay * w;
            m = momentum * m + d;
            w += rate * (d + momentum * m);
        }
        w = clamp(w, -tensor.max_value, tensor.max_value);
    }
};

DEVICE float one_minus_power(float base, uint32_t exponent) {
    return -expm1f(float(exponent) * logf(base));
}

// `orthogonal` holds the result of Muon's iterations, for each tensor that has a `muon_rate`.
KERNEL apply_gradients(Optimizer optimizer, const Scalars* scalars, const float* orthogonal) {
    const Trainable tensor = entry_of_block(optimizer.table, optimizer.entries);
    const bool skipped = *optimizer.skipped != 0.0f;
    const float rate = scalars->rate * tensor.rate + scalars->bias_rate * tensor.bias_rate;
    Stepper stepper{optimizer, tensor, rate, scalars->batch, scalars->momentum, {}};
    if (optimizer.variance) {
        stepper.corrections = {one_minus_power(optimizer.b1, scalars->iteration),
                               one_minus_power(optimizer.b2, scalars->iteration)};
    }
    const float keep = scalars->average_keep, rolling_decay = scalars->rolling_decay;
    const float clipping = *optimizer.clipping;
    for_each_quad(tensor, [&](uint64_t index, uint32_t remaining) {
        if (skipped) return store_quad(optimizer.gradients, index, {});
        const Lanes<4> g = load_quad(optimizer.gradients, index);
        Lanes<4> w = load_quad(optimizer.parameters, index);
        if (tensor.rolling) {
            FOR_LANES(lane, w) w[lane] = rolling_decay * w[lane] + g[lane];
        } else {
            Lanes<4> m = load_quad(optimizer.momentum, index),
                     v = load_quad(optimizer.variance, index);
            const Lanes<4> x = load_quad(tensor.muon_rate > 0.0f ? orthogonal : nullptr, index);
            FOR_LANES(lane, w) {
                if (lane >= remaining) continue;
                w[lane] += tensor.muon_rate * rate * x[lane];
                for (uint32_t repeat = 0; repeat < tensor.repeats; ++repeat)
                    stepper.step(repeat == 0 ? clipping * g[lane] : 0.0f, w[lane], m[lane], v[lane]);
            }
            store_quad(optimizer.momentum, index, m);
            store_quad(optimizer.variance, index, v);
        }
        Lanes<4> average = load_quad(optimizer.average, index);
        FOR_LANES(lane, w) average[lane] = keep * average[lane] + (1.0f - keep) * w[lane];
        store_quad(optimizer.average, index, average);
        store_quad(optimizer.parameters, index, w);
        store_quad(optimizer.gradients, index, {});
    });
}

// An overflow quarters the scale, and a long run without one doubles it.
KERNEL adjust_loss_scale(LossScale* scale, const float* skipped, float largest) {
    constexpr uint32_t GROWTH_INTERVAL = 500;
    constexpr float SMALLEST = 1.0f / 256.0f;
    if (*skipped != 0.0f) {
        *scale = {fmaxf(scale->factor / 4.0f, SMALLEST), 0};
    } else if (++scale->clean_updates == GROWTH_INTERVAL) {
        *scale = {fminf(scale->factor * 2.0f, largest), 0};
    }
}
