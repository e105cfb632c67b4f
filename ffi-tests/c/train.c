/* Trains a model from random weights, evaluates it, and detects with it. */
#include "check.h"

static void with_darknets_functions(void) {
    char *data = "first.data", *weights = "first/tiny_final.weights";
    write_text(data, "classes=2\ntrain=train.txt\nvalid=valid.txt\nnames=tiny.names\nbackup=first");
    int gpus[] = {0};
    train_detector(data, CFG, NULL, gpus, 1, 0, 1, 1, 0.25f, 0.5f, -1, 0, 0, NULL, 4);
    CHECK(!darknet_last_error());

    const float map = validate_detector_map(data, CFG, weights, 0.25f, 0.5f, 0, 0, NULL);
    CHECK(map > 0.8f && map <= 1);

    /* The seed is new each time, so this asks only for the best red box to be on the red shape. */
    network *net = load_network_custom(CFG, weights, 0, 1);
    image square = load_image_color("square.png", 0, 0);
    CHECK(net && network_predict_image(net, square));
    int count, best = 0;
    detection *found = get_network_boxes(net, square.w, square.h, 0.01f, 0, NULL, 0, &count, 0);
    for (int i = 0; i < count; ++i)
        if (found[i].prob[0] > found[best].prob[0]) best = i;
    CHECK(count > 0 && fabsf(found[best].bbox.x - 40) < 20 && fabsf(found[best].bbox.y - 40) < 20);
    free_detections(found, count);
    free_image(square);
    release(net);
}

/* Trains a model that the other tests use. */
static void with_a_fixed_seed(const char *cfg, const char *weights) {
    const uint64_t seed = 1;
    const darknet_job job = {.size = sizeof job, .data = DATA, .cfg = cfg, .seed = &seed};
    char *result = darknet_train(&job);
    CHECK(result && strstr(result, weights));
    free(result);
}

int main(void) {
    with_darknets_functions();
    with_a_fixed_seed(CFG, "\"weights\":\"" WEIGHTS);
    with_a_fixed_seed(MODERN_CFG, "\"weights\":\"" MODERN_WEIGHTS);
    return 0;
}
