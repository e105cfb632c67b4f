// The kernels of the task-aligned head, and the GPU form of `loss.rs`.
#pragma once

#include "assign.cuh"

namespace task_aligned {

// Returns the box loss and the distance loss of an anchor, and writes the sum of their derivatives
// times their factors.
DEVICE float2 regress(const Head& head, const Anchor& anchor, Rect rect, float box_factor,
                      float distance_factor, const Tensor& gradient) {
    const Tensor& input = anchor.input;
    const float cells[2] = {float(input.width), float(input.height)};
    Bins sides[4];
    anchor.all_bins(head, sides);
    const Corners truth = Corners::scaled(rect, cells[0], cells[1]),
                  predicted = anchor.box(sides, 1.0f, 1.0f);
    const Ciou ciou(predicted, truth);
    float distance_loss = 0.0f;
#pragma unroll
    for (uint32_t side = 0; side < 4; ++side) {
        const Bins bins = sides[side];
        const float offset = truth.edges[side] - anchor.centre(side % 2);
        const float wanted = side < 2 ? -offset : offset;
        const float by_distance = -box_factor * ciou.outward_slope(side);
        if (head.bins == 1) {
            const float error = (bins.mean - wanted) / cells[side % 2];
            const float sign = float(error > 0.0f) - float(error < 0.0f);
            gradient.put(anchor.pixel, side,
                         by_distance + distance_factor / 4.0f * sign / cells[side % 2]);
            distance_loss += fabsf(error);
            continue;
        }
        const float clamped = fminf(fmaxf(wanted, 0.0f), float(head.bins) - 1.01f);
        for (uint32_t bin = 0; bin < head.bins; ++bin) {
            const uint32_t channel = side * head.bins + bin;
            const float logit = input.get(anchor.pixel, channel) - bins.largest;
            const float probability = expf(logit) / bins.sum;
            const float share = fmaxf(1.0f - fabsf(clamped - float(bin)), 0.0f);
            gradient.put(anchor.pixel, channel,
                         by_distance * probability * (float(bin) - bins.mean) +
                             distance_factor / 4.0f * (probability - share));
            if (share > 0.0f) distance_loss += share * (logf(bins.sum) - logit);
        }
    }
    return {1.0f - ciou.value, distance_loss / 4.0f};
}

// The factors on the three losses, and one more on their gradients alone.
struct Gains {
    float box, classes, distance, weight, gradient;

    DEVICE Gains(const Head& head, const Scalars* scalars, const LossScale* loss_scale) {
        float total = 0.0f;
#pragma unroll 8
        for (uint32_t image = 0; image < head.images; ++image) total += head.totals[image];
        const float scale = float(head.images) / fmaxf(total, 1.0f);
        box = head.box_gain * scale;
        classes = head.class_gain * scale;
        distance = head.distance_gain * scale;
        weight = head.first_weight + (head.last_weight - head.first_weight) * scalars->progress;
        gradient = weight * factor_of(loss_scale);
    }
};

// Writes the gradients of the bins of the anchors that have a truth, and their `regressions`.
DEVICE void regress_all(const Head& head, const Tensor* inputs, const Tensor* gradients,
                        Labels labels, const Match* matches, const Gains& gains) {
    for_each_index(size_t(head.images) * head.anchors, [&](size_t i) {
        const Match match = matches[i];
        if (match.truth == BACKGROUND) return;
        const uint32_t image = uint32_t(i / head.anchors);
        const Anchor found = Anchor::numbered(inputs, image, uint32_t(i % head.anchors));
        // Copies, or each store would have them loaded again.
        const Tensor input = found.input, gradient = gradients[&found.input - inputs];
        const float box = gains.box * match.target, distance = gains.distance * match.target;
        const float2 losses = regress(head, {input, found.pixel, found.column, found.row},
                                      labels.truths_of(image)[match.truth].rect,
                                      -gains.gradient * box, -gains.gradient * distance, gradient);
        head.regressions()[i] = {box * losses.x, distance * losses.y};
    });
}

// Writes the rest of a level's gradients, and adds to the sums. `first` is its first anchor.
template <class Access>
DEVICE void classify(Access access, const Head& head, const Tensor& input, const Tensor& gradient,
                     uint32_t first, Labels labels, const Match* matches, const Gains& gains,
                     LossSums& sums) {
    using Values = typename Access::Values;
    const uint32_t cells = input.height * input.width, bins = 4 * head.bins;
    const uint32_t across = (input.channels + Values::COUNT - 1) / Values::COUNT;
    for_each_term(size_t(input.pixels()) * across, [&](size_t i) {
        const uint32_t pixel = uint32_t(i / across), channel = uint32_t(i % across) * Values::COUNT;
        const uint32_t image = pixel / cells;
        const size_t anchor = size_t(image) * head.anchors + first + pixel % cells;
        const bool has_classes = channel + Values::COUNT > bins;
        const Match match = matches[anchor];
        const Values logits = has_classes ? access.load(input, pixel, channel) : Values{};
        Values values{};
        uint32_t true_channel = UINT32_MAX;
        if (match.truth != BACKGROUND) {
            true_channel = bins + labels.truths_of(image)[match.truth].label;
            if (channel < bins) values = access.load(gradient, pixel, channel);
            if (channel == 0) {
                sums[0] += head.regressions()[anchor].x;
                sums[2] += head.regressions()[anchor].y;
            }
        }
        FOR_LANES(lane, values) {
            if (channel + lane < bins || channel + lane >= input.channels) continue;
            const float logit = logits[lane];
            const bool is_true = channel + lane == true_channel;
            const float target = is_true ? match.target : 0.0f;
            values[lane] = gains.gradient * gains.classes * (target - fast_logistic(logit));
            sums[1] += gains.classes * (softplus(logit) - (is_true ? target * logit : 0.0f));
        }
        access.store(gradient, pixel, channel, values);
    });
}

}  // namespace task_aligned

KERNEL task_aligned_decode(task_aligned::Head head, const Tensor* inputs, Labels labels,
                           task_aligned::Match* matches) {
    task_aligned::decode(head, inputs, labels, matches);
}

HEAVY_KERNEL task_aligned_pick(task_aligned::Head head, const Tensor* inputs, Labels labels,
                               task_aligned::Match* matches) {
    task_aligned::pick(head, inputs, labels, matches);
}

HEAVY_KERNEL task_aligned_resolve(task_aligned::Head head, const Tensor* inputs, Labels labels,
                                  task_aligned::Match* matches) {
    task_aligned::resolve(head, inputs, labels, matches);
}

KERNEL task_aligned_targets(task_aligned::Head head, const Tensor*, Labels labels,
                            task_aligned::Match* matches) {
    task_aligned::write_targets(head, labels, matches);
}

HEAVY_KERNEL task_aligned_regress(task_aligned::Head head, const Tensor* inputs, Labels labels,
                                  const task_aligned::Match* matches, const Tensor* gradients,
                                  const Scalars* scalars, const LossScale* loss_scale) {
    task_aligned::regress_all(head, inputs, gradients, labels, matches,
                              {head, scalars, loss_scale});
}

KERNEL task_aligned_loss(task_aligned::Head head, const Tensor* inputs, Labels labels,
                         const task_aligned::Match* matches, const Tensor* gradients,
                         const Scalars* scalars, const LossScale* loss_scale, Partials partials) {
    const task_aligned::Gains gains(head, scalars, loss_scale);
    LossSums sums{};
    for (uint32_t level = 0, first = 0; level < head.levels; ++level) {
        const Tensor input = inputs[level], gradient = gradients[level];
        const bool vectorized = allows_vectors(input, 0) &&
                                allows_vectors(gradient, gradient.channels + gradient.padding);
        with_access({0, 0, vectorized, input.element}, [&](auto access) {
            task_aligned::classify(access, head, input, gradient, first, labels, matches, gains,
                                   sums);
        });
        first += input.height * input.width;
    }
    sums[3] = gains.weight * (sums[0] + sums[1] + sums[2]);
    write_sums(partials, sums);
}
