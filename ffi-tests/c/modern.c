/* Tests that programs written for Darknet's heads work with an anchor-free head of two levels. */
#include "check.h"

enum { ANCHORS = 8 * 8 + 4 * 4, CHANNELS = 4 * 16 + 2 };

static image square, wide;

static void the_last_layer_describes_the_whole_head(void) {
    network *net = load_network(MODERN_CFG, MODERN_WEIGHTS, 0);
    CHECK(net && net->letter_box && net->outputs == ANCHORS * CHANNELS);
    const layer head = net->layers[net->n - 1];
    CHECK(head.type == YOLO && head.classes == 2 && head.nms_kind == DEFAULT_NMS);
    CHECK(head.outputs == net->outputs && head.w * head.h * head.n >= ANCHORS);

    /* Without a prediction, and after one that failed, there are no boxes. */
    CHECK(sees_shapes(net, square, 0, 0));
    CHECK(network_predict_image(net, square) == head.output && sees_shapes(net, square, 0, 2));
    float saved[ANCHORS * CHANNELS];
    memcpy(saved, head.output, sizeof saved);
    const image nothing = {0};
    CHECK(!network_predict_image(net, nothing) && sees_shapes(net, square, 0, 0));
    memcpy(head.output, saved, sizeof saved);
    CHECK(sees_shapes(net, square, 0, 2));
    release(net);
}

static void boxes_come_in_every_form(void) {
    network *net = load_network_custom(MODERN_CFG, MODERN_WEIGHTS, 0, 1);
    image boxed = letterbox_image(wide, net->w, net->h);
    CHECK(network_predict_ptr(net, boxed.data) && sees_shapes(net, wide, 1, 1));
    CHECK(network_predict_image_letterbox(net, wide) && sees_shapes(net, wide, 1, 1));
    free_image(boxed);

    int count, left = 0;
    detection *found = get_network_boxes(net, wide.w, wide.h, 0.4f, 0, NULL, 1, &count, 1);
    CHECK(count > 1);
    do_nms_obj(found, count, 2, 0.3f);
    for (int i = 0; i < count; ++i) left += found[i].objectness > 0;
    const box best = found[0].bbox;
    CHECK(left == 1 && found[0].best_class_idx == 0 && found[0].prob[0] == found[0].objectness);
    CHECK(is_shape(0, (box){best.x * wide.w, best.y * wide.h, best.w * wide.w, best.h * wide.h}));
    free_detections(found, count);
    release(net);
}

static void batches_work_between_inputs_of_other_sizes(void) {
    network *net = darknet_load(MODERN_CFG, MODERN_WEIGHTS, 2, -1, 1);
    const image images[] = {wide, square, wide, wide};
    det_num_pair *found = darknet_detect(net, images, 4, 0.4f, 0.3f, -1);
    CHECK(found);
    for (int i = 0; i < 4; ++i) CHECK(finds_shapes(found[i].dets, found[i].num, 1 + (i == 1)));
    free_batch_detections(found, 4);

    image sized = resize_image(square, 64, 64), batch = make_image(64, 64, 3 * 2);
    fill_cpu(net->inputs, 0.5f, batch.data, 1);
    memcpy(batch.data + net->inputs, sized.data, net->inputs * sizeof(float));
    found = network_predict_batch(net, batch, 2, 128, 128, 0.4f, 0, NULL, 0, 0);
    CHECK(found && found[0].num == 0 && finds_shapes(found[1].dets, found[1].num, 2));
    free_batch_detections(found, 2);
    free_image(sized);
    free_image(batch);
    release(net);
}

static void one_file_stands_for_three(void) {
    network *three = load_network(MODERN_CFG, MODERN_WEIGHTS, 0);
    network *one = load_network(MODERN_FILE, NULL, 0);
    CHECK(one && *one->seen == *three->seen && *one->seen > 0);
    const float *expected = network_predict_image(three, square);
    CHECK(!memcmp(network_predict_image(one, square), expected, one->outputs * sizeof(float)));
    const metadata names = get_metadata(MODERN_FILE);
    char **labels = get_labels(MODERN_FILE);
    CHECK(names.classes == 2 && !strcmp(names.names[1], "green") && !strcmp(labels[0], "red"));
    free_ptrs((void **)names.names, 2);
    free_ptrs((void **)labels, 2);
    release(one);
    release(three);
}

int main(void) {
    square = load_image_color("square.png", 0, 0);
    wide = load_image_color("wide.png", 0, 0);
    the_last_layer_describes_the_whole_head();
    boxes_come_in_every_form();
    batches_work_between_inputs_of_other_sizes();
    one_file_stands_for_three();
    free_image(square);
    free_image(wide);
    return 0;
}
