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
    const Corners truth = Corners::scaled(rect, cells[0], cells[1]),
                  predicted = anchor.box(head, 1.0f, 1.0f);
    const Ciou ciou(predicted, truth);
    float distance_loss = 0.0f;
#pragma unroll
    for (uint32_t side = 0; side < 4; ++side) {
        const Bins bins = anchor.bins(head, side);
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

// `factor` is on the gradients alone.
DEVICE LossSums loss(const Head& head, const Tensor* inputs, const Tensor* gradients, Labels labels,
                     const Match* matches, float factor) {
    float total = 0.0f;
    for (uint32_t image = 0; image < head.images; ++image) total += head.totals[image];
    const float scale = float(head.images) / fmaxf(total, 1.0f);
    const float box_gain = head.box_gain * scale, class_gain = head.class_gain * scale,
                distance_gain = head.distance_gain * scale;
    LossSums sums{};
    for (uint32_t level = 0, first = 0; level < head.levels; ++level) {
        const Tensor input = inputs[level], gradient = gradients[level];
        const uint32_t cells = input.height * input.width;
        const auto match_of = [&](uint32_t pixel) {
            return matches[size_t(pixel / cells) * head.anchors + first + pixel % cells];
        };
        // A thread for each value, but for the bins of assigned anchors.
        for_each_term(size_t(input.pixels()) * input.channels, [&](size_t i) {
            const uint32_t pixel = uint32_t(i / input.channels),
                           channel = uint32_t(i % input.channels);
            const Match match = match_of(pixel);
            const bool assigned = match.truth != BACKGROUND;
            if (channel < 4 * head.bins) {
                if (!assigned) gradient.put(pixel, channel, 0.0f);
                return;
            }
            const bool is_true = assigned && labels.truths_of(pixel / cells)[match.truth].label ==
                                                 channel - 4 * head.bins;
            const float logit = input.get(pixel, channel), target = is_true ? match.target : 0.0f;
            gradient.put(pixel, channel, factor * class_gain * (target - logistic(logit)));
            sums[1] += class_gain * (softplus(logit) - (is_true ? target * logit : 0.0f));
        });
        for_each_term(input.pixels(), [&](uint32_t pixel) {
            const Match match = match_of(pixel);
            if (match.truth == BACKGROUND) return;
            const Position at = input.position(pixel);
            const float2 losses =
                regress(head, Anchor::at(input, at.image, at.x, at.y),
                        labels.truths_of(at.image)[match.truth].rect,
                        -factor * box_gain * match.target, -factor * distance_gain * match.target,
                        gradient);
            sums[0] += box_gain * match.target * losses.x;
            sums[2] += distance_gain * match.target * losses.y;
        });
        first += cells;
    }
    return sums;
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

HEAVY_KERNEL task_aligned_loss(task_aligned::Head head, const Tensor* inputs, Labels labels,
                               const task_aligned::Match* matches, const Tensor* gradients,
                               const Scalars* scalars, const LossScale* loss_scale,
                               Partials partials) {
    const float weight =
        head.first_weight + (head.last_weight - head.first_weight) * scalars->progress;
    LossSums sums = task_aligned::loss(head, inputs, gradients, labels, matches,
                                       weight * factor_of(loss_scale));
    sums[3] = weight * (sums[0] + sums[1] + sums[2]);
    write_sums(partials, sums);
}
