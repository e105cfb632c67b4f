// Tests the class Detector, and the C functions for C#: init, detect_image and detect_mat.
#include <arpa/inet.h>
#include <unistd.h>

#include <thread>
#include <yolo_v2_class.hpp>

#include "../c/check.h"

using Boxes = std::vector<bbox_t>;

static bool are_the_shapes(const Boxes &boxes) {
    const auto is_right = [](const bbox_t &found) {
        const float w = found.w, h = found.h;
        return is_shape(found.obj_id, box{found.x + w / 2, found.y + h / 2, w, h}) &&
               found.prob > 0.2f && found.track_id == 0 && std::isnan(found.z_3d);
    };
    return boxes.size() == 2 && boxes[0].obj_id != boxes[1].obj_id &&
           std::all_of(boxes.begin(), boxes.end(), is_right);
}

template <typename Action> static bool throws(const char *text, Action action) {
    try {
        action();
    } catch (const std::runtime_error &error) {
        return strstr(error.what(), text);
    }
    return false;
}

static void detects(Detector &detector) {
    CHECK(detector.get_net_width() == 64 && detector.get_net_height() == 64);
    CHECK(detector.get_net_color_depth() == 3 && detector.nms == 0.4f);
    CHECK(are_the_shapes(detector.detect("square.png", 0.4f)));

    const image_t wide = Detector::load_image("wide.png");
    CHECK(wide.w == 128 && wide.h == 96 && detector.detect(wide, 0.4f).size() == 1);
    Detector::free_image(wide);

    const image sized = load_image_color(const_cast<char *>("square.png"), 64, 64);
    CHECK(are_the_shapes(detector.detect_resized(image_t{64, 64, 3, sized.data}, 128, 128, 0.4f)));
    std::vector<float> batch(64 * 64 * 3, 0.5f);
    batch.insert(batch.end(), sized.data, sized.data + batch.size());
    free_image(sized);
    const auto found = detector.detectBatch(image_t{64, 64, 3, batch.data()}, 2, 128, 128, 0.4f);
    CHECK(found.size() == 2 && found[0].empty() && are_the_shapes(found[1]));

    detector.nms = 0.01f;
    CHECK(detector.detect("square.png", 0).size() < 8 * 8);
    detector.nms = 0;
    CHECK(detector.detect("square.png", 0).size() == 8 * 8);
    detector.nms = 0.4f;
}

static void threads_share_it(Detector &detector) {
    std::thread other([&] {
        for (int i = 0; i < 50; ++i) CHECK(detector.detect("wide.png", 0.4f).size() == 1);
    });
    for (int i = 0; i < 50; ++i) CHECK(are_the_shapes(detector.detect("square.png", 0.4f)));
    other.join();
}

static bbox_t box_at(unsigned int x, unsigned int size, unsigned int obj_id) {
    return bbox_t{x, 0, size, size, 0.5f, obj_id, 0, 0, NAN, NAN, NAN};
}

static void tracks(Detector &detector) {
    Boxes boxes = detector.tracking_id({box_at(0, 10, 0), box_at(200, 10, 0), box_at(0, 10, 1)});
    CHECK(boxes[0].track_id == 1 && boxes[1].track_id == 2 && boxes[2].track_id == 1);
    boxes = detector.tracking_id({box_at(210, 20, 0), box_at(100, 10, 0), box_at(200, 10, 1)});
    CHECK(boxes[0].track_id == 2 && boxes[0].w == 15);
    CHECK(boxes[1].track_id == 3 && boxes[2].track_id == 2);
}

static void streams_json(Detector &detector) {
    sockaddr_in address{};
    socklen_t length = sizeof address;
    sockaddr *const generic = reinterpret_cast<sockaddr *>(&address);
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(client, generic, length) && !getsockname(client, generic, &length));
    close(client);
    const auto send_frame = [&] {
        detector.send_json_http({box_at(1, 2, 0), box_at(3, 4, 0)}, {"a\"b"}, 7, "", 1000,
                                ntohs(address.sin_port));
        CHECK(!darknet_last_error());
    };

    send_frame();
    client = socket(AF_INET, SOCK_STREAM, 0);
    const std::string request = "GET / HTTP/1.0\r\n\r\n";
    CHECK(!connect(client, generic, length) && write(client, request.data(), request.size()) > 0);
    std::string received;
    for (int tries = 0; received.find(" ] \n}") == std::string::npos; ++tries) {
        CHECK(tries < 3000);
        send_frame();
        usleep(10000);
        char bytes[4096];
        const ssize_t count = recv(client, bytes, sizeof bytes, MSG_DONTWAIT);
        if (count > 0) received.append(bytes, count);
    }
    CHECK(received.find("\"name\":\"a\\u0022b\"") != std::string::npos);
    CHECK(received.find("\"confidence\":0.500000}, \n  {") != std::string::npos);
    close(client);
    delete_json_sender();
}

static void the_single_detector(const Boxes &expected) {
    static bbox_t_container found;
    CHECK(init(CFG, WEIGHTS, 0, 1) == 1 && built_with_opencv());
    const int count = detect_image("square.png", found);
    CHECK(count == static_cast<int>(expected.size()));
    CHECK(!memcmp(found.candidates, expected.data(), count * sizeof(bbox_t)));

    size_t length;
    char *file = read_file("square.png", &length);
    Boxes boxes(detect_mat(reinterpret_cast<uint8_t *>(file), length, found));
    std::copy_n(found.candidates, boxes.size(), boxes.begin());
    const auto is_weak = [](const bbox_t &each) { return each.prob < 0.4f; };
    boxes.erase(std::remove_if(boxes.begin(), boxes.end(), is_weak), boxes.end());
    CHECK(are_the_shapes(boxes));
    free(file);
    CHECK(dispose() == 1 && built_with_cuda() == (get_device_count() >= 0));
}

// With letter_box=1 in the cfg, every interface scores as darknet_detect does when it letterboxes.
static void obeys_letter_box(Detector &stretching) {
    size_t length;
    char *cfg = read_file(CFG, &length);
    write_text("boxed.cfg", ("[net]\nletter_box=1" + std::string(cfg + strlen("[net]"))).c_str());
    free(cfg);
    network *net = darknet_load(CFG, WEIGHTS, 1, 0, 0);
    const image wide = load_image_color(const_cast<char *>("wide.png"), 0, 0);
    det_num_pair *expected = darknet_detect(net, &wide, 1, 0.2f, 0.4f, 1);
    CHECK(expected && expected->num > 0);
    const float score = expected->dets[0].prob[expected->dets[0].best_class_idx];
    free_batch_detections(expected, 1);
    free_image(wide);
    release(net);
    const auto has_score = [score](const bbox_t *boxes, size_t count) {
        const auto equal = [score](const bbox_t &each) { return fabsf(each.prob - score) < 1e-5f; };
        return std::any_of(boxes, boxes + count, equal);
    };

    Detector boxing("boxed.cfg", WEIGHTS);
    const Boxes boxed = boxing.detect("wide.png"), stretched = stretching.detect("wide.png");
    CHECK(boxing.uses_letter_box() && has_score(boxed.data(), boxed.size()));
    CHECK(!stretching.uses_letter_box() && !has_score(stretched.data(), stretched.size()));

    static bbox_t_container found;
    char *file = read_file("wide.png", &length);
    CHECK(init("boxed.cfg", WEIGHTS, 0, 1) == 1);
    CHECK(has_score(found.candidates, detect_image("wide.png", found)));
    CHECK(has_score(found.candidates, detect_mat(reinterpret_cast<uint8_t *>(file), length, found)));
    free(file);
    CHECK(dispose() == 1);
}

static void runs_an_anchor_free_network() {
    Detector detector(MODERN_CFG, MODERN_WEIGHTS);
    CHECK(are_the_shapes(detector.detect("square.png", 0.4f)));
    CHECK(detector.detect("wide.png", 0.4f).size() == 1);
    static bbox_t_container found;
    CHECK(init(MODERN_CFG, MODERN_WEIGHTS, 0, 1) == 1 && detect_image("square.png", found) == 2);
    CHECK(are_the_shapes({found.candidates[0], found.candidates[1]}) && dispose() == 1);
}

int main() {
    CHECK(throws("absent.cfg", [] { Detector("absent.cfg", WEIGHTS); }));
    CHECK(throws("weights", [] { Detector(CFG, ""); }));
    Detector detector(CFG, WEIGHTS);
    CHECK(throws("absent.png", [&] { detector.detect("absent.png"); }));
    CHECK(throws("image", [&] { detector.detect(image_t{0, 0, 0, nullptr}); }));
    detects(detector);
    obeys_letter_box(detector);
    runs_an_anchor_free_network();
    threads_share_it(detector);
    tracks(detector);
    streams_json(detector);
    the_single_detector(detector.detect("square.png"));
}
