// Implements the C++ class Detector by calling the C interface.
//
// Every template here is instantiated with a type that has hidden visibility. An instantiation with
// standard types alone would be exported from the library.

#define DARKNET_BUILDING_LIBRARY
#include "darknet.h"
#include "yolo_v2_class.hpp"

#include <limits>
#include <mutex>

// Prediction, boxes and NMS in one call, which lets a GPU do all three. The library hides it.
extern "C" detection *darknet_classic_boxes(network *net, image im, float thresh, float nms,
                                            int *num);

namespace {

using Boxes = std::vector<bbox_t>;
using Lock = std::lock_guard<std::mutex>;

template <typename Pointer> Pointer throw_if_null(Pointer result) {
    if (result) return result;
    const char *cause = darknet_last_error();
    // `throw` would put the exception's type information among the library's exports.
    std::__throw_runtime_error(cause ? cause : "Darknet failed");
}

struct TrackCounter {
    unsigned int obj_id, last_track_id;
};

// What Detector::detector_gpu_ptr points to. Copies of a Detector share it.
struct DetectorState {
    network *const net;
    std::mutex mutex;
    std::vector<TrackCounter> counters;

    explicit DetectorState(network *loaded) : net(loaded) {}

    ~DetectorState() {
        free_network_ptr(net);
        std::free(net);
    }

    unsigned int next_track_id(unsigned int obj_id) {
        for (TrackCounter &counter : counters)
            if (counter.obj_id == obj_id) return ++counter.last_track_id;
        counters.push_back({obj_id, 1});
        return 1;
    }
};

DetectorState &state_of(const std::shared_ptr<void> &pointer) {
    return *static_cast<DetectorState *>(pointer.get());
}

image to_c(image_t source) { return {source.w, source.h, source.c, source.data}; }

// Truncates to whole pixels. Negative numbers and NaN give 0.
unsigned int to_pixels(double value) {
    constexpr double largest = std::numeric_limits<unsigned int>::max();
    return value > 0 ? static_cast<unsigned int>(std::min(value, largest)) : 0;
}

// Applies NMS and keeps each box's best class. Scales relative coordinates by width and height.
Boxes boxes_after_nms(det_num_pair found, float nms, float thresh, int width, int height) {
    if (nms != 0 && found.num > 0) do_nms_sort(found.dets, found.num, found.dets->classes, nms);
    Boxes boxes;
    for (const detection *item = found.dets; item != found.dets + found.num; ++item) {
        const float *best = std::max_element(item->prob, item->prob + item->classes);
        if (item->classes == 0 || !(*best > thresh)) continue;
        const box &rect = item->bbox;
        boxes.push_back({to_pixels((rect.x - rect.w / 2.0) * width),
                         to_pixels((rect.y - rect.h / 2.0) * height), to_pixels(rect.w * width),
                         to_pixels(rect.h * height), *best,
                         static_cast<unsigned int>(best - item->prob), 0, 0, NAN, NAN, NAN});
    }
    return boxes;
}

template <typename Action> struct ScopeExit {
    Action action;
    ~ScopeExit() { action(); }
};
template <typename Action> ScopeExit(Action) -> ScopeExit<Action>;

unsigned int centre_distance_in_pixels(const bbox_t &a, const bbox_t &b) {
    const auto centre = [](unsigned int start, unsigned int size) {
        return 1.0 * start + size / 2;
    };
    return to_pixels(
        std::hypot(centre(a.x, a.w) - centre(b.x, b.w), centre(a.y, a.h) - centre(b.y, b.h)));
}

// A box of the current frame, and its distance to the earlier box that it was last matched with.
struct Candidate {
    bbox_t *box;
    unsigned int distance;
};

// Gives the track_id of `earlier` to a nearby box of the same class, unless a box of the current
// frame has that id already.
void continue_track(const bbox_t &earlier, std::vector<Candidate> &candidates, int max_dist) {
    bbox_t *match = nullptr;
    bool id_in_use = false;
    for (Candidate &candidate : candidates) {
        if (candidate.box->obj_id != earlier.obj_id) continue;
        id_in_use |= candidate.box->track_id == earlier.track_id;
        const unsigned int distance = centre_distance_in_pixels(earlier, *candidate.box);
        const bool available = candidate.box->track_id == 0 || distance < candidate.distance;
        if (available && static_cast<long long>(distance) < max_dist) {
            candidate.distance = distance;
            match = candidate.box;
        }
    }
    if (!match || id_in_use) return;
    match->track_id = earlier.track_id;
    match->w = (match->w + earlier.w) / 2;
    match->h = (match->h + earlier.h) / 2;
}

}  // namespace

Detector::Detector(std::string cfg_filename, std::string weight_filename, int gpu_id,
                   int batch_size)
    : _cfg_filename(std::move(cfg_filename)), _weight_filename(std::move(weight_filename)),
      cur_gpu_id(gpu_id), wait_stream(false) {
    // darknet_load would take an empty path as a request for random weights.
    if (_weight_filename.empty()) std::__throw_runtime_error("the path of the weights is empty");
    network *net =
        darknet_load(_cfg_filename.c_str(), _weight_filename.c_str(), batch_size, gpu_id, 0);
    detector_gpu_ptr.reset(new DetectorState(throw_if_null(net)));
}

Detector::~Detector() = default;

int Detector::get_net_width() const { return state_of(detector_gpu_ptr).net->w; }

int Detector::get_net_height() const { return state_of(detector_gpu_ptr).net->h; }

int Detector::get_net_color_depth() const { return state_of(detector_gpu_ptr).net->c; }

bool Detector::uses_letter_box() const { return state_of(detector_gpu_ptr).net->letter_box; }

void *Detector::get_cuda_context() { return nullptr; }

image_t Detector::load_image(std::string image_filename) {
    const image loaded = load_image_color(image_filename.data(), 0, 0);
    return {loaded.h, loaded.w, loaded.c, throw_if_null(loaded.data)};
}

void Detector::free_image(image_t m) { std::free(m.data); }

Boxes Detector::detect(std::string image_filename, float thresh, bool use_mean) {
    const image_t loaded = load_image(std::move(image_filename));
    const ScopeExit release{[&] { free_image(loaded); }};
    return detect(loaded, thresh, use_mean);
}

Boxes Detector::detect(image_t img, float thresh, bool) {
    DetectorState &state = state_of(detector_gpu_ptr);
    const Lock lock(state.mutex);
    det_num_pair found{};
    found.dets =
        throw_if_null(darknet_classic_boxes(state.net, to_c(img), thresh, nms, &found.num));
    const ScopeExit release{[&] { free_detections(found.dets, found.num); }};
    return boxes_after_nms(found, 0, thresh, img.w, img.h);
}

std::vector<Boxes> Detector::detectBatch(image_t img, int batch_size, int width, int height,
                                         float thresh, bool make_nms) {
    DetectorState &state = state_of(detector_gpu_ptr);
    const Lock lock(state.mutex);
    det_num_pair *found = throw_if_null(network_predict_batch(
        state.net, to_c(img), batch_size, width, height, thresh, 0, nullptr, 1, 0));
    const ScopeExit release{[&] { free_batch_detections(found, batch_size); }};
    std::vector<Boxes> boxes;
    for (int i = 0; i < batch_size; ++i)
        boxes.push_back(boxes_after_nms(found[i], make_nms ? nms : 0, thresh, width, height));
    return boxes;
}

Boxes Detector::tracking_id(Boxes cur_bbox_vec, bool const change_history, int const frames_story,
                            int const max_dist) {
    DetectorState &state = state_of(detector_gpu_ptr);
    const Lock lock(state.mutex);
    auto &history = prev_bbox_vec_deque;
    const bool no_history = std::all_of(history.begin(), history.end(),
                                        [](const Boxes &frame) { return frame.empty(); });

    std::vector<Candidate> candidates;
    for (bbox_t &item : cur_bbox_vec)
        candidates.push_back({&item, std::numeric_limits<unsigned int>::max()});
    for (const Boxes &frame : history)
        for (const bbox_t &earlier : frame) continue_track(earlier, candidates, max_dist);
    for (bbox_t &item : cur_bbox_vec)
        if (no_history || item.track_id == 0) item.track_id = state.next_track_id(item.obj_id);

    if (no_history || change_history) {
        history.push_front(cur_bbox_vec);
        if (static_cast<long long>(history.size()) > frames_story) history.pop_back();
    }
    return cur_bbox_vec;
}
