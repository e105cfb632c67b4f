// The GPU form of `assign.rs`, with a kernel for each stage.
#pragma once

#include "../ciou.cuh"

namespace task_aligned {

constexpr uint32_t BACKGROUND = UINT32_MAX;
// These two match `mod.rs` and `gpu.rs`.
constexpr uint32_t MAX_TOP_K = 32, PICK_THREADS = 64;
// The least normal float. A candidate of a lower rank is never picked.
constexpr float LEAST_RANK = 0x1p-126f;

struct Match {
    uint32_t picks, truth;
    // `target` holds the metric until the last stage.
    float overlap, target;
};

// Of one truth's anchors. The bits of floats that are not negative are ordered as the floats are.
struct Maxima {
    uint32_t overlap_bits, metric_bits, best_anchor;
};

// Mirrors `DeviceHead` in `gpu.rs`.
struct Head {
    // For each anchor of each image, its box in pixels, and room for one truth's maxima.
    Corners* predictions;
    Maxima* maxima;
    // For each image, the sum of its targets.
    float* totals;
    uint32_t images, levels, anchors, bins, top_k, one_to_one;
    float width, height, score_power, overlap_power, box_gain, class_gain, distance_gain;
    float first_weight, last_weight, padding;

    // Once the targets are written, that room holds each anchor's box and distance losses.
    DEVICE float2* regressions() const { return reinterpret_cast<float2*>(maxima); }

    DEVICE Corners in_pixels(const Truth& truth) const {
        return Corners::scaled(truth.rect, width, height);
    }
};

// The largest of one side's bins, and the sum of their exponentials after subtracting it.
struct Bins {
    float largest, sum, mean;
};

struct Anchor {
    const Tensor& input;
    uint32_t pixel, column, row;

    // Finds an image's anchor by its number.
    static DEVICE Anchor numbered(const Tensor* level, uint32_t image, uint32_t cell) {
        for (; cell >= level->height * level->width; ++level) cell -= level->height * level->width;
        return at(*level, image, cell % level->width, cell / level->width);
    }
    static DEVICE Anchor at(const Tensor& input, uint32_t image, uint32_t column, uint32_t row) {
        return {input, input.pixel(image, row, column), column, row};
    }

    DEVICE float centre(uint32_t axis) const { return float(axis == 0 ? column : row) + 0.5f; }

    // `mean` is the distance to that side, in strides.
    template <class Access>
    DEVICE Bins bins(Access access, const Head& head, uint32_t side) const {
        const auto for_each_bin = [&](auto body) {
            for (uint32_t bin = 0; bin < head.bins; bin += Access::Values::COUNT) {
                const auto logits = access.load(input, pixel, side * head.bins + bin);
                FOR_LANES(lane, logits) body(bin + lane, logits[lane]);
            }
        };
        float largest = -INFINITY, sum = 0.0f, moment = 0.0f;
        if (head.bins == 1) return {input.get(pixel, side), 1.0f, input.get(pixel, side)};
        for_each_bin([&](uint32_t, float logit) { largest = fmaxf(largest, logit); });
        for_each_bin([&](uint32_t bin, float logit) {
            const float weight = expf(logit - largest);
            sum += weight;
            moment += weight * float(bin);
        });
        return {largest, sum, moment / sum};
    }

    DEVICE void all_bins(const Head& head, Bins (&sides)[4]) const {
        with_access({0, 0, allows_vectors(input, head.bins), input.element}, [&](auto access) {
#pragma unroll
            for (uint32_t side = 0; side < 4; ++side) sides[side] = bins(access, head, side);
        });
    }

    // The predicted box, with cells of this size.
    DEVICE Corners box(const Bins (&sides)[4], float across, float down) const {
        return Corners::of((centre(0) - sides[0].mean) * across, (centre(1) - sides[1].mean) * down,
                           (centre(0) + sides[2].mean) * across,
                           (centre(1) + sides[3].mean) * down);
    }

    DEVICE float rank(const Head& head, const Truth& truth, float overlap) const {
        const float logit = input.get(pixel, 4 * head.bins + truth.label);
        return overlap * expf(-softplus(-logit) * head.score_power / head.overlap_power);
    }
};

// The cells along one axis whose centres lie strictly inside a truth.
struct Inside {
    uint32_t start, end;

    DEVICE Inside(float centre, float length, uint32_t cells) {
        const float count = float(cells), low = (centre - length / 2.0f) * count - 0.5f,
                    high = (centre + length / 2.0f) * count - 0.5f;
        start = uint32_t(fminf(fmaxf(floorf(low) + 1.0f, 0.0f), count));
        end = uint32_t(fminf(fmaxf(ceilf(high), float(start)), count));
    }

    DEVICE uint32_t count() const { return end - start; }
    DEVICE bool contains(uint32_t cell) const { return start <= cell && cell < end; }
};

// A truth's box, at least as large as a cell of the second level.
DEVICE Rect widened(const Head& head, const Tensor* inputs, Rect rect) {
    const Tensor& second = inputs[head.levels > 1];
    return {rect.x, rect.y, fmaxf(rect.w, 1.0f / float(second.width)),
            fmaxf(rect.h, 1.0f / float(second.height))};
}

// A thread's best candidates, in descending order, as a column of shared memory. A key is the bits
// of a rank, then the complement of the anchor; 0 is none.
struct Best {
    uint64_t (&keys)[MAX_TOP_K][PICK_THREADS];
    uint32_t count;
    // No candidate of a lower rank can enter.
    float bar;

    DEVICE void clear() {
        for (uint32_t i = 0; i < count; ++i) keys[i][threadIdx.x] = 0;
        bar = LEAST_RANK;
    }

    DEVICE void offer(float rank, uint32_t anchor) {
        if (!(rank >= bar)) return;
        uint64_t key = uint64_t(bits_of(rank)) << 32 | ~anchor;
        for (uint32_t i = 0; i < count; ++i) {
            const uint64_t kept = keys[i][threadIdx.x];
            if (key < kept) continue;
            keys[i][threadIdx.x] = key;
            key = kept;
        }
        bar = fmaxf(bar, float_from_bits(uint32_t(keys[count - 1][threadIdx.x] >> 32)));
    }

    // Calls `body(key)` for those of this thread's keys that are among the block's `count` best.
    template <class Body>
    DEVICE void for_each_winner(Body body) const {
        for (uint32_t i = 0; i < count && keys[i][threadIdx.x] != 0; ++i) {
            const uint64_t key = keys[i][threadIdx.x];
            uint32_t better = 0;
            // The columns descend, so a row without a better key is the last that matters.
            for (uint32_t row = 0; row < count && better < count; ++row) {
                const uint32_t before = better;
#pragma unroll 16
                for (uint32_t thread = 0; thread < PICK_THREADS; ++thread)
                    better += keys[row][thread] > key;
                if (better == before) break;
            }
            if (better >= count) return;
            body(key);
        }
    }
};

DEVICE void decode(const Head& head, const Tensor* inputs, Labels labels, Match* matches) {
    for_each_index(size_t(head.images) * head.anchors, [&](size_t i) {
        const uint32_t image = uint32_t(i / head.anchors);
        matches[i] = {0, BACKGROUND, 0.0f, 0.0f};
        if (labels.count_of(image) == 0) return;
        const Anchor anchor = Anchor::numbered(inputs, image, uint32_t(i % head.anchors));
        Bins sides[4];
        anchor.all_bins(head, sides);
        head.predictions[i] = anchor.box(sides, head.width / float(anchor.input.width),
                                         head.height / float(anchor.input.height));
    });
}

// A block takes one truth at a time. Each image has an equal share of the blocks.
DEVICE void pick(const Head& head, const Tensor* inputs, Labels labels, Match* matches) {
    __shared__ uint64_t keys[MAX_TOP_K][PICK_THREADS];
    const uint32_t blocks = gridDim.x / head.images, image = blockIdx.x / blocks;
    const Corners* predictions = head.predictions + size_t(image) * head.anchors;
    Best best{keys, head.top_k, 0.0f};
    for (uint32_t index = blockIdx.x % blocks; index < labels.count_of(image); index += blocks) {
        const Truth truth = labels.truths_of(image)[index];
        const Corners wanted = head.in_pixels(truth);
        const Rect region = widened(head, inputs, truth.rect);
        best.clear();
        for (uint32_t level = head.levels, first = head.anchors; level-- > 0;) {
            const Tensor& input = inputs[level];
            const Inside columns(region.x, region.w, input.width),
                rows(region.y, region.h, input.height);
            first -= input.height * input.width;
            for (uint32_t i = threadIdx.x; i < columns.count() * rows.count(); i += PICK_THREADS) {
                const Anchor anchor = Anchor::at(input, image, columns.start + i % columns.count(),
                                                 rows.start + i / columns.count());
                const uint32_t number = first + anchor.row * input.width + anchor.column;
                const float overlap = Ciou(predictions[number], wanted).value;
                if (overlap >= best.bar) best.offer(anchor.rank(head, truth, overlap), number);
            }
        }
        __syncthreads();
        best.for_each_winner([&](uint64_t key) {
            Match& match = matches[size_t(image) * head.anchors + ~uint32_t(key)];
            atomic_add(&match.picks, 1);
            atomic_min(&match.truth, index);
        });
        __syncthreads();
    }
}

DEVICE void resolve(const Head& head, const Tensor* inputs, Labels labels, Match* matches) {
    for_each_index(size_t(head.images) * head.anchors, [&](size_t i) {
        Match match = matches[i];
        if (match.picks == 0) return;
        const uint32_t image = uint32_t(i / head.anchors);
        const Anchor anchor = Anchor::numbered(inputs, image, uint32_t(i % head.anchors));
        const Corners predicted = head.predictions[i];
        const Truth* truths = labels.truths_of(image);
        const uint32_t end = match.picks > 1 ? labels.count_of(image) : match.truth + 1;
        for (uint32_t index = match.picks > 1 ? 0 : match.truth; index < end; ++index) {
            const Rect region = widened(head, inputs, truths[index].rect);
            const bool candidate =
                match.picks == 1 ||
                (Inside(region.x, region.w, anchor.input.width).contains(anchor.column) &&
                 Inside(region.y, region.h, anchor.input.height).contains(anchor.row));
            if (!candidate) continue;
            const float overlap = Ciou(predicted, head.in_pixels(truths[index])).value;
            if (overlap > match.overlap) match = {match.picks, index, overlap, 0.0f};
        }
        const float rank = anchor.rank(head, truths[match.truth], match.overlap);
        match.target = powf(rank, head.overlap_power);
        matches[i] = match;
    });
}

// A block takes one image. It has room for as many truths as anchors; more take several rounds.
DEVICE void write_targets(const Head& head, Labels labels, Match* matches) {
    __shared__ float totals[THREADS];
    const uint32_t image = blockIdx.x, truths = labels.count_of(image);
    Maxima* maxima = head.maxima + size_t(image) * head.anchors;
    matches += size_t(image) * head.anchors;
    float total = 0.0f;
    for (uint32_t first = 0; first < truths; first += head.anchors) {
        const uint32_t count = truths - first < head.anchors ? truths - first : head.anchors;
        const auto for_each_match = [&](auto body) {
            // Few anchors have a truth, so many are looked at with loads that overlap.
            constexpr uint32_t DEPTH = 16;
            for (uint32_t start = threadIdx.x; start < head.anchors; start += DEPTH * blockDim.x) {
                uint32_t found = 0;
#pragma unroll
                for (uint32_t i = 0; i < DEPTH; ++i) {
                    const uint32_t anchor = start + i * blockDim.x;
                    const uint32_t truth = matches[anchor < head.anchors ? anchor : start].truth;
                    found |= uint32_t(anchor < head.anchors && truth - first < count) << i;
                }
                for (uint32_t anchor = start; found != 0; anchor += blockDim.x, found /= 2) {
                    if (found % 2 == 1)
                        body(anchor, matches[anchor], maxima[matches[anchor].truth - first]);
                }
            }
        };
        for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) maxima[i] = {0, 0, BACKGROUND};
        __syncthreads();
        for_each_match([&](uint32_t, Match& match, Maxima& top) {
            atomic_max(&top.overlap_bits, bits_of(match.overlap));
            atomic_max(&top.metric_bits, bits_of(match.target));
        });
        __syncthreads();
        for_each_match([&](uint32_t anchor, Match& match, Maxima& top) {
            if (bits_of(match.target) == top.metric_bits) atomic_min(&top.best_anchor, anchor);
        });
        __syncthreads();
        for_each_match([&](uint32_t anchor, Match& match, Maxima& top) {
            if (head.one_to_one && anchor != top.best_anchor) {
                match.truth = BACKGROUND;
                return;
            }
            const float overlap =
                head.one_to_one ? match.overlap : float_from_bits(top.overlap_bits);
            match.target = match.target * overlap / (float_from_bits(top.metric_bits) + 1e-9f);
            total += match.target;
        });
        __syncthreads();
    }
    totals[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (uint32_t thread = 1; thread < blockDim.x; ++thread) total += totals[thread];
    head.totals[image] = total;
}

}  // namespace task_aligned
