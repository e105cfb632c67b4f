// Picks, decodes and suppresses boxes, as `Op::Detect` specifies. In every grid, y is the image.
// Where x is a chunk, a block takes `THREADS` slots of one level.
#pragma once

#include "../../../objective/anchors/boxes.cuh"
#include "request.cuh"

namespace detection {

// `Detect::MAX_LIMIT` in Rust.
constexpr uint32_t MAX_LIMIT = 4096;

enum Curve : uint32_t { IDENTITY, EXPONENTIAL, SQUARE, SIGMOID, WIDE_SIGMOID, SQUARED_SIGMOID };

DEVICE float apply(Curve curve, float x) {
    if (curve == IDENTITY) return x;
    if (curve == EXPONENTIAL) return expf(x);
    if (curve != SQUARE) x = logistic(x);
    if (curve == SIGMOID) return x;
    return curve == WIDE_SIGMOID ? 2.0f * x - 0.5f : 4.0f * x * x;
}

struct Level {
    const float* outputs;
    const float2* anchors;  // null if boxes are coded as distances
    uint64_t per_image, cell_step, slot_step, entry_step;
    uint32_t first_block, columns, rows, slots, first_class, bins;
    Curve probability, offset, side;
    uint32_t is_gaussian, lists_all;
    float shift, least_objectness;
    uint32_t unused;
};

// `BoxRow` in Rust. The scores follow it.
struct Row {
    Rect rect;
    float objectness, level, uncertainties[4];

    DEVICE float* scores() { return reinterpret_cast<float*>(this + 1); }
};

struct Detect {
    const Level* levels;
    const Request* requests;
    // Each image's number of candidates, then the rows.
    float* results;
    // For each chunk of each image: its number of candidates, and the threads that found them.
    uint32_t* counts;
    uint8_t* picks;
    // Each row's box, in the units in which boxes are compared.
    Rect* compared;
    uint32_t level_count, images, classes, limit;

    DEVICE const Request::Query& query() const { return requests[blockIdx.y].query; }
    DEVICE uint32_t chunk() const { return blockIdx.y * gridDim.x + blockIdx.x; }
    DEVICE Row* row(size_t index) const {
        const size_t floats = sizeof(Row) / sizeof(float) + classes;
        return reinterpret_cast<Row*>(results + images + index * floats);
    }
};

struct Slot {
    const Level& level;
    uint32_t cell, index;
    const float* first;

    DEVICE Slot(const Level& level, uint32_t thread) : level(level) {
        const uint32_t number = (blockIdx.x - level.first_block) * THREADS + thread;
        cell = number / level.slots;
        index = number % level.slots;
        first = level.outputs + blockIdx.y * level.per_image;
    }

    DEVICE bool exists() const { return cell < level.columns * level.rows; }
    DEVICE float entry(uint32_t i) const {
        return first[cell * level.cell_step + index * level.slot_step + i * level.entry_step];
    }

    DEVICE float objectness(uint32_t classes) const {
        if (level.anchors) return apply(level.probability, entry(level.first_class - 1));
        float largest = -INFINITY;
#pragma unroll 8
        for (uint32_t c = 0; c < classes; ++c)
            largest = fmaxf(largest, entry(level.first_class + c));
        return apply(level.probability, largest);
    }

    DEVICE float distance(uint32_t side) const {
        if (level.bins == 1) return entry(side);
        float largest = -INFINITY, sum = 0.0f, moment = 0.0f;
        for (uint32_t bin = 0; bin < level.bins; ++bin)
            largest = fmaxf(largest, entry(side * level.bins + bin));
        for (uint32_t bin = 0; bin < level.bins; ++bin) {
            const float weight = expf(entry(side * level.bins + bin) - largest);
            sum += weight;
            moment += weight * float(bin);
        }
        return moment / sum;
    }

    // The box's centre and size along one axis.
    DEVICE float2 extent(uint32_t axis) const {
        const float at = float(axis == 0 ? cell % level.columns : cell / level.columns);
        const float cells = float(axis == 0 ? level.columns : level.rows);
        if (!level.anchors) {
            const float low = (at + 0.5f - distance(axis)) * (1.0f / cells),
                        high = (at + 0.5f + distance(axis + 2)) * (1.0f / cells);
            return {(low + high) / 2.0f, high - low};
        }
        const uint32_t step = 1 + level.is_gaussian;
        const float2 anchor = level.anchors[index];
        const float size =
            apply(level.side, entry((2 + axis) * step)) * (axis == 0 ? anchor.x : anchor.y);
        const float point = (at + apply(level.offset, entry(axis * step))) / cells;
        return {level.shift == 0.0f ? point : point - level.shift * size, size};
    }
};

// Writes a candidate's box, and returns the two factors of its scores.
DEVICE float2 decode_box(const Detect& op, const Slot& slot, size_t number) {
    const Level& level = slot.level;
    const float2 x = slot.extent(0), y = slot.extent(1);
    const float objectness = slot.objectness(op.classes);
    Row& row = *op.row(number);
    row.rect = {x.x, y.x, x.y, y.y};
    row.objectness = level.lists_all ? 1.0f : objectness;
    row.level = float(&level - op.levels);
    float uncertainty = 0.0f;
    for (uint32_t i = 0; i < 4; ++i)
        uncertainty += row.uncertainties[i] = level.is_gaussian ? slot.entry(2 * i + 1) : 0.0f;
    const Request::Query& query = op.query();
    op.compared[number] = {(x.x - query.start[0]) / query.share[0] * query.unit[0],
                           (y.x - query.start[1]) / query.share[1] * query.unit[1],
                           x.y / query.share[0] * query.unit[0],
                           y.y / query.share[1] * query.unit[1]};
    const float factor = objectness < level.least_objectness ? 0.0f : objectness;
    return {level.anchors ? factor : 1.0f, 1.0f - uncertainty / 4.0f};
}

DEVICE void keep_best_class(float* scores, uint32_t classes) {
    uint32_t best = 0;
    float highest = 0.0f;
    for (uint32_t c = 0; c < classes; ++c) {
        if (scores[c] > highest) best = c;
        highest = fmaxf(highest, scores[c]);
    }
    for (uint32_t c = 0; c < classes; ++c) scores[c] = c == best ? highest : 0.0f;
}

DEVICE bool hides(const Request::Query& query, Rect better, Rect rect) {
    const float overlap = iou(better, rect);
    if (!(overlap > query.overlap)) return false;
    if (!query.uses_distance) return true;
    const AxisOverlap x(better.x, better.w, rect.x, rect.w), y(better.y, better.h, rect.y, rect.h);
    const float diagonal = x.enclosing() * x.enclosing() + y.enclosing() * y.enclosing();
    const float distance = x.distance * x.distance + y.distance * y.distance;
    return diagonal == 0.0f ||
           overlap - powf(distance / diagonal, query.distance_power) > query.overlap;
}

// Whether row `a` goes before row `b`, given that they score the same in this block's class.
DEVICE bool wins_tie(const Detect& op, size_t a, size_t b) {
    for (uint32_t c = op.query().ties_by_class && a != b ? blockIdx.x : 0; c-- > 0;) {
        // That class's block may be negating these, which leaves their magnitudes as they are.
        const float own = fabsf(op.row(a)->scores()[c]), other = fabsf(op.row(b)->scores()[c]);
        if (own != other) return own > other;
    }
    return a < b;
}

// Returns the sum of the earlier threads' terms if this thread's is not 0, and sets `total`. All
// threads of the block call it, and once only.
DEVICE uint32_t sum_before(uint32_t term, uint32_t& total) {
    __shared__ uint32_t terms[THREADS], sum;
    terms[threadIdx.x] = term;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    uint32_t before = 0;
    if (term > 0) {
        atomic_add(&sum, term);
        for (uint32_t thread = 0; thread < threadIdx.x; ++thread) before += terms[thread];
    }
    __syncthreads();
    total = sum;
    return before;
}

}  // namespace detection

// Lists each chunk's candidates, in order.
KERNEL pick_boxes(detection::Detect op) {
    using namespace detection;
    const Level& level = entry_of_block(op.levels, op.level_count);
    const detection::Slot slot(level, threadIdx.x);
    const bool is_candidate =
        op.query().is_wanted && slot.exists() &&
        (level.lists_all || slot.objectness(op.classes) > op.query().threshold);
    uint32_t count;
    const uint32_t place = sum_before(is_candidate, count);
    if (is_candidate) op.picks[size_t(op.chunk()) * THREADS + place] = uint8_t(threadIdx.x);
    if (threadIdx.x == 0) op.counts[op.chunk()] = count;
}

// Writes each chunk's rows, after those of the chunks before it.
HEAVY_KERNEL decode_boxes(detection::Detect op) {
    using namespace detection;
    __shared__ uint32_t first, of_image;
    __shared__ float2 factors[THREADS];
    const uint32_t count = op.counts[op.chunk()], thread = threadIdx.x;
    if (count == 0 && blockIdx.x > 0) return;
    if (thread == 0) first = of_image = 0;
    __syncthreads();
    for (uint32_t image = thread; image < blockIdx.y; image += THREADS) {
        uint32_t total = 0;
#pragma unroll 8
        for (uint32_t i = 0; i < gridDim.x; ++i) total += op.counts[image * gridDim.x + i];
        if (total <= op.limit) atomic_add(&first, total);
    }
    for (uint32_t i = thread; i < gridDim.x; i += THREADS) {
        const uint32_t term = op.counts[blockIdx.y * gridDim.x + i];
        atomic_add(&of_image, term);
        if (i < blockIdx.x) atomic_add(&first, term);
    }
    __syncthreads();
    if (blockIdx.x == 0 && thread == 0) op.results[blockIdx.y] = float(of_image);
    if (of_image > op.limit) return;

    const Level& level = entry_of_block(op.levels, op.level_count);
    const uint8_t* picks = op.picks + size_t(op.chunk()) * THREADS;
    if (thread < count) factors[thread] = decode_box(op, {level, picks[thread]}, first + thread);
    __syncthreads();
    for (uint32_t i = thread; i < count * op.classes; i += THREADS) {
        const uint32_t pick = i / op.classes, c = i % op.classes;
        const float entry = detection::Slot(level, picks[pick]).entry(level.first_class + c);
        const float score = factors[pick].x * apply(level.probability, entry) * factors[pick].y;
        op.row(first + pick)->scores()[c] = score > op.query().threshold ? score : 0.0f;
    }
    if (!op.query().keeps_best_class) return;
    __syncthreads();
    if (thread < count) keep_best_class(op.row(first + thread)->scores(), op.classes);
}

// A block takes one class: it sorts the rows that have a score, and lets each that is left suppress.
HEAVY_KERNEL suppress_boxes(detection::Detect op) {
    using namespace detection;
    __shared__ float scores[MAX_LIMIT];
    __shared__ uint16_t members[MAX_LIMIT], sorted[MAX_LIMIT];
    __shared__ bool is_hidden[MAX_LIMIT];
    const Request::Query query = op.query();
    const uint32_t rows = uint32_t(op.results[blockIdx.y]), thread = threadIdx.x;
    if (!query.suppresses || rows < 2 || rows > op.limit) return;
    size_t first = 0;
    for (uint32_t image = 0; image < blockIdx.y; ++image)
        first += op.results[image] <= float(op.limit) ? uint32_t(op.results[image]) : 0;
    const auto score = [&](uint32_t row) -> float& {
        return op.row(first + row)->scores()[blockIdx.x];
    };

    uint32_t own = 0, count;
    for (uint32_t row = thread; row < rows; row += THREADS) own += score(row) > 0.0f;
    uint32_t place = sum_before(own, count);
    if (count < 2) return;
    for (uint32_t row = thread; row < rows; row += THREADS) {
        if (!(score(row) > 0.0f)) continue;
        scores[place] = score(row);
        is_hidden[place] = false;
        members[place++] = uint16_t(row);
    }
    __syncthreads();

    for (uint32_t i = thread; i < count; i += THREADS) {
        const float mine = scores[i];
        uint32_t rank = 0, equals = 0;
#pragma unroll 8
        for (uint32_t j = 0; j < count; ++j) {
            rank += scores[j] > mine;
            equals += scores[j] == mine;
        }
        for (uint32_t j = 0; equals > 1 && j < count; ++j)
            rank += scores[j] == mine && wins_tie(op, first + members[j], first + members[i]);
        sorted[rank] = members[i];
    }
    __syncthreads();

    const Rect* rects = op.compared + first;
    for (uint32_t i = 0; i + 1 < count; ++i) {
        if (is_hidden[i]) continue;
        const Rect better = rects[sorted[i]];
        for (uint32_t j = i + 1 + thread; j < count; j += THREADS) {
            if (!is_hidden[j] && hides(query, better, rects[sorted[j]])) is_hidden[j] = true;
        }
        __syncthreads();
    }
    for (uint32_t i = thread; i < count; i += THREADS) {
        if (is_hidden[i]) score(sorted[i]) = -score(sorted[i]);
    }
}
