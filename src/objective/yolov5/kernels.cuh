// The kernels of YOLOv5's head: the GPU form of `assign.rs` and `loss.rs`.
#pragma once

#include "../ciou.cuh"

namespace yolov5 {

constexpr uint32_t OBJECTNESS = 4, GROUPS = 32;

// As `Yolov5::level_gains` returns them.
struct Gains {
    float box, class_logit, objectness;
};

// Mirrors `DeviceHead` in `gpu.rs`.
struct Head {
    const float2* anchors;  // for each slot of each level, in cells
    const Gains* gains;     // for each level
    uint32_t* words;        // each level's number of matches, then each cell's bits of groups
    uint32_t images, levels, cells, slots, classes;
    float anchor_ratio;

    DEVICE uint32_t entries() const { return OBJECTNESS + 1 + classes; }
};

// The cell along one axis that holds a truth's centre, and the nearer neighbour. Where there is no
// such neighbour, the two are the same.
struct Reach {
    uint32_t own, neighbour;

    DEVICE Reach(float at, uint32_t cells) {
        own = uint32_t(fminf(fmaxf(at, 0.0f), float(cells - 1)));
        const float offset = at - float(own);
        neighbour = own - (offset < 0.5f && own > 0) + (offset > 0.5f && own + 1 < cells);
    }
};

struct Level {
    const Head& head;
    Tensor input;
    uint32_t index, first_cell;

    DEVICE Level(const Head& head, const Tensor* inputs, uint32_t index)
        : head(head), input(inputs[index]), index(index), first_cell(0) {
        for (uint32_t i = 0; i < index; ++i) first_cell += inputs[i].height * inputs[i].width;
    }

    DEVICE float2 anchor(uint32_t slot) const { return head.anchors[index * head.slots + slot]; }

    DEVICE uint32_t* groups(Position at) const {
        return head.words + head.levels + size_t(at.image) * head.cells + first_cell +
               at.y * input.width + at.x;
    }

    DEVICE Rect in_cells(Rect rect) const {
        const float width = float(input.width), height = float(input.height);
        return {rect.x * width, rect.y * height, rect.w * width, rect.h * height};
    }

    DEVICE bool fits(uint32_t slot, Rect truth) const {
        const auto is_near = [&](float a, float b) {
            return a < head.anchor_ratio * b && b < head.anchor_ratio * a;
        };
        return is_near(truth.w, anchor(slot).x) && is_near(truth.h, anchor(slot).y);
    }

    // Calls `body(rect, label)` for each truth that trains a slot. The box is in cells.
    template <class Body>
    DEVICE void for_each_truth(Labels labels, Position at, uint32_t slot, Body body) const {
        const uint32_t bits = *groups(at), count = labels.count_of(at.image);
        const Truth* truths = labels.truths_of(at.image);
        for (uint32_t group = 0; group < GROUPS; ++group) {
            for (uint32_t i = group; (bits >> group & 1) && i < count; i += GROUPS) {
                const Rect rect = in_cells(truths[i].rect);
                const Reach x(rect.x, input.width), y(rect.y, input.height);
                const bool reaches = (at.y == y.own && (at.x == x.own || at.x == x.neighbour)) ||
                                     (at.y == y.neighbour && at.x == x.own);
                if (reaches && fits(slot, rect)) body(rect, truths[i].label);
            }
        }
    }
};

// Adds up the loss of one level, and writes its gradient times `factor`.
struct Trainer {
    const Level& level;
    Tensor gradient;
    Gains gains;
    float factor;
    LossSums& sums;

    DEVICE void train_objectness(uint32_t pixel, uint32_t channel, float target) const {
        const float logit = level.input.get(pixel, channel);
        gradient.put(pixel, channel, factor * gains.objectness * (target - logistic(logit)));
        sums[2] += gains.objectness * (softplus(logit) - target * logit);
    }

    DEVICE void train_slot(Labels labels, uint32_t pixel, uint32_t slot) const {
        const Tensor& input = level.input;
        const Position at = input.position(pixel);
        const uint32_t first = slot * level.head.entries(), first_class = first + OBJECTNESS + 1;
        const float2 anchor = level.anchor(slot);
        Lanes<4> outputs, slopes{};
        FOR_LANES(i, outputs) outputs[i] = logistic(input.get(pixel, first + i));
        const Corners predicted =
            Corners::around(2.0f * outputs[0] - 0.5f, 2.0f * outputs[1] - 0.5f,
                            4.0f * outputs[2] * outputs[2] * anchor.x,
                            4.0f * outputs[3] * outputs[3] * anchor.y);
        float count = 0.0f, target = 0.0f;
        level.for_each_truth(labels, at, slot, [&](Rect rect, uint32_t label) {
            const Corners truth =
                Corners::around(rect.x - float(at.x), rect.y - float(at.y), rect.w, rect.h);
            const Ciou ciou(predicted, truth);
            Lanes<4> by_edge;
            FOR_LANES(edge, by_edge) by_edge[edge] = ciou.outward_slope(edge);
            slopes[0] += 2.0f * (by_edge[2] - by_edge[0]);
            slopes[1] += 2.0f * (by_edge[3] - by_edge[1]);
            slopes[2] += 4.0f * outputs[2] * anchor.x * (by_edge[2] + by_edge[0]);
            slopes[3] += 4.0f * outputs[3] * anchor.y * (by_edge[3] + by_edge[1]);
            sums[0] += gains.box * (1.0f - ciou.value);
            sums[1] -= gains.class_logit * input.get(pixel, first_class + label);
            target = fmaxf(target, ciou.value);
            count += 1.0f;
        });
        FOR_LANES(i, slopes) {
            const float slope = slopes[i] * outputs[i] * (1.0f - outputs[i]);
            gradient.put(pixel, first + i, count > 0.0f ? factor * gains.box * slope : 0.0f);
        }
        train_objectness(pixel, first + OBJECTNESS, target);

        // A 16-bit gradient cannot be added to exactly, so each class's is written whole.
        const auto put_class = [&](uint32_t label, float truths) {
            const float expected = count * logistic(input.get(pixel, first_class + label));
            gradient.put(pixel, first_class + label,
                         count > 0.0f ? factor * gains.class_logit * (truths - expected) : 0.0f);
        };
        for (uint32_t label = 0; label < level.head.classes; ++label) {
            put_class(label, 0.0f);
            if (count == 0.0f) continue;
            sums[1] += gains.class_logit * count * softplus(input.get(pixel, first_class + label));
        }
        level.for_each_truth(labels, at, slot, [&](Rect, uint32_t label) {
            float truths = 0.0f;
            level.for_each_truth(labels, at, slot,
                                 [&](Rect, uint32_t other) { truths += float(other == label); });
            put_class(label, truths);
        });
    }
};

}  // namespace yolov5

KERNEL yolov5_clear(yolov5::Head head) {
    for_each_index(head.levels + size_t(head.images) * head.cells,
                   [&](size_t i) { head.words[i] = 0; });
}

// A block takes one level of one image.
KERNEL yolov5_mark(yolov5::Head head, const Tensor* inputs, Labels labels) {
    const uint32_t image = blockIdx.x / head.levels;
    const yolov5::Level level(head, inputs, blockIdx.x % head.levels);
    uint32_t matches = 0;
    for (uint32_t i = threadIdx.x; i < labels.count_of(image); i += blockDim.x) {
        const Rect rect = level.in_cells(labels.truths_of(image)[i].rect);
        uint32_t slots = 0;
        for (uint32_t slot = 0; slot < head.slots; ++slot) slots += level.fits(slot, rect);
        if (slots == 0) continue;
        const yolov5::Reach x(rect.x, level.input.width), y(rect.y, level.input.height);
        const uint32_t bit = 1u << i % yolov5::GROUPS;
        atomic_or(level.groups({image, y.own, x.own}), bit);
        atomic_or(level.groups({image, y.own, x.neighbour}), bit);
        atomic_or(level.groups({image, y.neighbour, x.own}), bit);
        matches += slots * (1 + (x.neighbour != x.own) + (y.neighbour != y.own));
    }
    if (matches > 0) atomic_add(head.words + level.index, matches);
}

HEAVY_KERNEL yolov5_loss(yolov5::Head head, const Tensor* inputs, Labels labels,
                         const Tensor* gradients, const LossScale* loss_scale, Partials partials) {
    LossSums sums{};
    for (uint32_t index = 0; index < head.levels; ++index) {
        const yolov5::Level level(head, inputs, index);
        const Tensor& input = level.input;
        const float matches = fmaxf(float(head.words[index]), 1.0f);
        const yolov5::Gains whole = head.gains[index],
                            gains{whole.box / matches, whole.class_logit / matches, whole.objectness};
        const yolov5::Trainer trainer{level, gradients[index], gains, factor_of(loss_scale), sums};
        // A thread for each value of a cell that no truth reaches, and for each slot of the others.
        for_each_term(size_t(input.pixels()) * input.channels, [&](size_t i) {
            const uint32_t pixel = uint32_t(i / input.channels),
                           channel = uint32_t(i % input.channels);
            if (*level.groups(input.position(pixel)) != 0) return;
            if (channel % head.entries() == yolov5::OBJECTNESS)
                return trainer.train_objectness(pixel, channel, 0.0f);
            trainer.gradient.put(pixel, channel, 0.0f);
        });
        for_each_term(size_t(input.pixels()) * head.slots, [&](size_t i) {
            const uint32_t pixel = uint32_t(i / head.slots);
            if (*level.groups(input.position(pixel)) != 0)
                trainer.train_slot(labels, pixel, uint32_t(i % head.slots));
        });
    }
    write_sums(partials, sums);
}
