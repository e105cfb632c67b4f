// Complete IoU and its true derivative, as in `ciou.rs`.
#pragma once

#include "../backend/cuda/kernels/head.cuh"

// A box by its left, top, right and bottom edges, and the arctangent of its width over its height.
struct Corners {
    static constexpr float EPSILON = 1e-7f;
    // 4 / pi^2
    static constexpr float ASPECT_FACTOR = 0.405284735f;

    float edges[4], angle;

    static DEVICE Corners of(float left, float top, float right, float bottom) {
        return {{left, top, right, bottom}, atanf((right - left) / (bottom - top + EPSILON))};
    }
    static DEVICE Corners around(float x, float y, float w, float h) {
        return of(x - w / 2.0f, y - h / 2.0f, x + w / 2.0f, y + h / 2.0f);
    }
    // From fractions of the image to units of which it has `width` by `height`.
    static DEVICE Corners scaled(Rect rect, float width, float height) {
        return around(rect.x * width, rect.y * height, rect.w * width, rect.h * height);
    }

    DEVICE float size(uint32_t axis) const {
        return edges[axis + 2] - edges[axis] + (axis == 1 ? EPSILON : 0.0f);
    }
};

// How a predicted box lies to a true one.
struct Ciou {
    const Corners &box, &truth;
    // For each axis: the intersection, the enclosing box, and twice the centres' offset.
    float shared[2], enclosure[2], offset[2];
    float union_area, iou, separation, diagonal, aspect_weight, value;

    DEVICE Ciou(const Corners& box, const Corners& truth) : box(box), truth(truth) {
        const float *a = box.edges, *b = truth.edges;
#pragma unroll
        for (uint32_t low = 0; low < 2; ++low) {
            const uint32_t high = low + 2;
            shared[low] = fmaxf(fminf(a[high], b[high]) - fmaxf(a[low], b[low]), 0.0f);
            enclosure[low] = fmaxf(a[high], b[high]) - fminf(a[low], b[low]);
            offset[low] = (a[low] - b[low]) + (a[high] - b[high]);
        }
        const float intersection = shared[0] * shared[1], turn = box.angle - truth.angle;
        const float aspect = Corners::ASPECT_FACTOR * turn * turn;
        union_area = box.size(0) * box.size(1) + truth.size(0) * truth.size(1) - intersection +
                     Corners::EPSILON;
        iou = intersection / union_area;
        separation = (offset[0] * offset[0] + offset[1] * offset[1]) / 4.0f;
        diagonal = enclosure[0] * enclosure[0] + enclosure[1] * enclosure[1] + Corners::EPSILON;
        aspect_weight = aspect / (fmaxf(1.0f - iou, 0.0f) + aspect + Corners::EPSILON);
        value = iou - separation / diagonal - aspect_weight * aspect;
    }

    // The derivative as an edge of the predicted box moves outwards, with `aspect_weight` constant.
    DEVICE float outward_slope(uint32_t edge) const {
        const uint32_t axis = edge % 2, across = 1 - axis;
        const float outwards = edge < 2 ? -1.0f : 1.0f, w = box.size(0), h = box.size(1);
        const bool outer = outwards * (box.edges[edge] - truth.edges[edge]) > 0.0f;
        const float by_shared = outer || shared[axis] == 0.0f ? 0.0f : shared[across];
        const float by_diagonal = outer ? 2.0f * enclosure[axis] : 0.0f;
        const float by_angle = 2.0f * Corners::ASPECT_FACTOR * aspect_weight *
                               (box.angle - truth.angle) / (w * w + h * h);
        return (by_shared - iou * (box.size(across) - by_shared)) / union_area -
               (outwards * offset[axis] / 2.0f - separation / diagonal * by_diagonal) / diagonal -
               by_angle * (axis == 0 ? h : -w);
    }
};
