// The GPU form of `slot.rs`. A slot is one anchor of one cell, and its entries are its channels:
// box, objectness and classes. One thread computes each slot's deltas, and a second kernel writes
// them into the gradient tensor.
#pragma once

#include "boxes.cuh"

struct Head {
    const float2* anchors;      // each slot's anchor, in fractions of the image
    const uint32_t* class_map;  // may be null
    uint32_t index, slots, classes, objectness_entry, focal_loss, padding;

    DEVICE uint32_t entries() const { return objectness_entry + 1 + classes; }
    DEVICE uint32_t class_of(const Truth& truth) const {
        return class_map ? class_map[truth.label] : truth.label;
    }
};

// The fields of `LossStatistics` in `slot.rs`.
enum Sum {
    CLASS_SQUARES,
    BOX_SQUARES,
    UNCERTAINTY_SQUARES,
    COUNT,
    IOU,
    GIOU,
    RECALL_50,
    RECALL_75,
    OBJECTNESS,
    CLASS_PROBABILITY,
    ANY_OBJECTNESS,
    BOXES,
    REWRITTEN_BOXES
};

struct Match {
    const Truth* truth;  // null for none
    float iou;
};

DEVICE float focal_factor(float probability) {
    const float p = probability + 1e-15f;
    return 0.5f * (1.0f - p) * (1.0f - p - 2.0f * p * logf(p));
}

struct Slot {
    const Head& head;
    const Tensor& tensor;
    uint32_t pixel, index;

    DEVICE float input(uint32_t entry) const {
        return tensor.get(pixel, index * head.entries() + entry);
    }
    DEVICE float2 anchor() const { return head.anchors[index]; }

    // Returns the box with offset `x, y` in the cell, and size `w, h` in multiples of the anchor.
    DEVICE Rect place(float x, float y, float w, float h) const {
        const Position at = tensor.position(pixel);
        return {(float(at.x) + x) / float(tensor.width), (float(at.y) + y) / float(tensor.height),
                w * anchor().x, h * anchor().y};
    }

    // Returns a point of the image as an offset from this cell's corner, in cells.
    DEVICE float2 offset_of(float x, float y) const {
        const Position at = tensor.position(pixel);
        return {x * float(tensor.width) - float(at.x), y * float(tensor.height) - float(at.y)};
    }
};

// A slot and its deltas (Darknet's name for negative gradients). Most slots are background, with
// only an objectness delta; the other deltas are written only after `begin_training`.
struct TrainingSlot : Slot {
    Labels labels;
    float* deltas;
    LossSums& sums;
    float objectness_delta;
    bool trained;

    DEVICE void begin_training() {
        for (uint32_t entry = 0; !trained && entry < head.entries(); ++entry) deltas[entry] = 0.0f;
        trained = true;
    }

    DEVICE float* class_deltas() const { return deltas + head.objectness_entry + 1; }

    // Finds the image's first truth with the highest IoU, if that is above `threshold`.
    DEVICE Match nearest(Rect predicted, float threshold) const {
        const uint32_t image = tensor.position(pixel).image;
        const Truth* end = labels.truths() + labels.first_truth(image + 1);
        Match best{nullptr, fmaxf(threshold, 0.0f)};
        for (const Truth* truth = labels.truths() + labels.first_truth(image); truth < end;
             ++truth) {
            const float overlap = iou(predicted, truth->rect);
            if (overlap > best.iou) best = {truth, overlap};
        }
        return best;
    }

    // Calls `body(slot, truth)` for the assignments of this slot's pixel, in their order.
    template <class Body>
    DEVICE void for_assignments(Body body) const {
        const Assignment *next = labels.assignments(head.index),
                         *end = labels.assignments(head.index + 1);
        for (uint32_t remaining = uint32_t(end - next); remaining > 0;) {
            const uint32_t half = remaining / 2;
            const bool before = next[half].pixel < pixel;
            next += before ? half + 1 : 0;
            remaining = before ? remaining - half - 1 : half;
        }
        for (; next < end && next->pixel == pixel; ++next)
            body(next->slot, labels.truths()[next->truth]);
    }

    DEVICE void count(Rect predicted, Rect truth, float recall_overlap, float objectness,
                      float probability) {
        sums[COUNT] += 1.0f;
        sums[IOU] += iou(predicted, truth);
        sums[GIOU] += giou(predicted, truth);
        sums[RECALL_50] += float(recall_overlap > 0.5f);
        sums[RECALL_75] += float(recall_overlap > 0.75f);
        sums[OBJECTNESS] += objectness;
        sums[CLASS_PROBABILITY] += probability;
    }

    DEVICE void sum_squares() {
        sums[CLASS_SQUARES] += objectness_delta * objectness_delta;
        if (!trained) return;
        const bool gaussian = head.objectness_entry == 8;
        for (uint32_t entry = 0; entry < head.objectness_entry; ++entry) {
            const float square = deltas[entry] * deltas[entry];
            const bool uncertainty = gaussian && entry % 2 == 1;
            sums[UNCERTAINTY_SQUARES] += uncertainty ? square : 0.0f;
            sums[BOX_SQUARES] += uncertainty ? 0.0f : square;
        }
#pragma unroll 8
        for (uint32_t c = 0; c < head.classes; ++c)
            sums[CLASS_SQUARES] += class_deltas()[c] * class_deltas()[c];
    }
};

struct SlotSummary {
    float objectness_delta;
    uint32_t trained;
};

struct Deltas {
    SlotSummary* summaries;  // for every slot
    float* values;  // every entry of every slot; valid only where the slot is `trained`
};

// Calls `train` on this thread's slots, and adds up their `LossSums`.
template <class Train>
DEVICE void train_slots(const Head& head, const Tensor& input, Labels labels, Deltas deltas,
                        const Partials& partials, Train train) {
    LossSums sums{};
    for_each_term(input.pixels() * head.slots, [&](uint32_t i) {
        TrainingSlot slot{{head, input, i / head.slots, i % head.slots},
                          labels,
                          deltas.values + size_t(i) * head.entries(),
                          sums,
                          0.0f,
                          false};
        train(slot);
        slot.sum_squares();
        deltas.summaries[i] = {slot.objectness_delta, slot.trained};
    });
    write_sums(partials, sums);
}

KERNEL spread_deltas(Traversal traversal, Head head, Deltas deltas, float normalizer,
                     const LossScale* loss_scale, Tensor gradient) {
    const float factor = normalizer * factor_of(loss_scale);
    for_each(traversal, [&](auto access, uint32_t pixel, uint32_t channel) {
        typename decltype(access)::Values values{};
        uint32_t slot = pixel * head.slots + channel / head.entries(),
                 entry = channel % head.entries();
        SlotSummary summary{};
        FOR_LANES(lane, values)
            if (channel + lane < gradient.channels) {
                if (lane == 0 || entry == 0) summary = deltas.summaries[slot];
                if (entry == head.objectness_entry) {
                    values[lane] = factor * summary.objectness_delta;
                } else if (summary.trained) {
                    values[lane] = factor * deltas.values[size_t(slot) * head.entries() + entry];
                }
                if (++entry == head.entries()) {
                    entry = 0;
                    ++slot;
                }
            }
        access.store(gradient, pixel, channel, values);
    });
}
