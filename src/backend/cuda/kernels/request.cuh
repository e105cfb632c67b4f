// What the host asks for one image in inference. Mirrors `ops::Request`, which explains the fields.
#pragma once

#include "platform.cuh"

struct Request {
    struct Axis {
        double scale;
        uint32_t length, start, outputs, unused;
    };

    struct Source {
        uint64_t offset;
        Axis x, y;
        float fill;
        uint32_t is_planar, is_centred, is_fixed_point, is_reversed, unused;
    } source;

    struct Query {
        uint32_t is_wanted;
        float threshold;
        uint32_t keeps_best_class, suppresses;
        float overlap;
        uint32_t uses_distance;
        float distance_power;
        uint32_t ties_by_class;
        float start[2], share[2], unit[2];
    } query;
};
