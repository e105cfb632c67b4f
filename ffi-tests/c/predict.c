/* Tests networks and detections, in the ways that existing Darknet programs use them. */
#include "check.h"

static image square, wide;

static void the_structs_describe_the_network(void) {
    network *net = load_network(CFG, WEIGHTS, 0);
    CHECK(net && net->n == 7 && net->batch == 8 && net->c == 3 && net->outputs == 8 * 8 * 7);
    CHECK(network_width(net) == 64 && network_height(net) == 64);
    CHECK(*net->seen == 600 * 8 && *net->cur_iteration == 600);

    const layer first = net->layers[0], head = *get_network_layer(net, 6);
    CHECK(first.type == CONVOLUTIONAL && first.activation == LEAKY && first.n == 8);
    CHECK(first.w == 64 && first.c == 3 && first.out_h == 32 && first.out_c == 8);
    CHECK(first.inputs == 64 * 64 * 3 && first.outputs == 32 * 32 * 8 && !first.output);
    CHECK(first.size == 3 && first.stride == 2);
    CHECK(head.type == YOLO && head.classes == 2 && head.n == 1 && head.w == 8);
    CHECK(head.nms_kind == DEFAULT_NMS && head.iou_loss == MSE);
    CHECK_NEAR(head.beta_nms, 0.6, 1e-6);

    /* Predicting one image sets the batch to 1, but an earlier copy of the layer stays valid. */
    CHECK(network_predict_image(net, square) == head.output && net->batch == 1);
    CHECK(sees_shapes(net, square, 0, 2));
    CHECK(network_predict_image_letterbox(net, wide) && sees_shapes(net, wide, 1, 1));
    free_network(*net);
    free(net);
}

static void every_output_is_kept_on_request(void) {
    setenv("DARKNET_KEEP_OUTPUTS", "1", 1);
    network *net = load_network_custom(CFG, WEIGHTS, 1, 1);
    unsetenv("DARKNET_KEEP_OUTPUTS");
    CHECK(*net->seen == 0 && network_predict_image(net, square));
    const float *before = net->layers[5].output, *after = net->layers[6].output;
    for (int cell = 4 * 64; cell < 5 * 64; ++cell)
        CHECK_NEAR(1 / (1 + exp(-before[cell])), after[cell], 1e-5);
    release(net);
}

static void a_network_by_value_has_live_outputs(void) {
    network original = parse_network_cfg_custom(CFG, 1, 1), moved = original;
    memset(&original, 0, sizeof original);
    load_weights(&moved, WEIGHTS);
    fuse_conv_batchnorm(moved);
    calculate_binary_weights(moved);
    image sized = resize_image(square, moved.w, moved.h);
    float *output = network_predict(moved, sized.data), saved[8 * 8 * 7] = {0};
    axpy_cpu(moved.outputs, 1, output, 1, saved, 1);
    fill_cpu(moved.outputs, 0, output, 1);
    CHECK(sees_shapes(&moved, square, 0, 0));
    memcpy(moved.layers[6].output, saved, sizeof saved);
    CHECK(sees_shapes(&moved, square, 0, 2));
    free_image(sized);
    free_layer(moved.layers[0]);
    free_network(moved);
}

static void batches_may_outgrow_the_one_loaded(void) {
    network *net = load_network_custom(CFG, WEIGHTS, 0, 1);
    image sized = resize_image(square, 64, 64), batch = make_image(64, 64, 3 * 3);
    fill_cpu(3 * net->inputs, 0.5f, batch.data, 1);
    memcpy(batch.data + 2 * net->inputs, sized.data, net->inputs * sizeof(float));
    const float *earlier = network_predict_ptr(net, sized.data), first_value = earlier[0];
    const image data_alone = {0, 0, 0, batch.data};
    det_num_pair *found = network_predict_batch(net, data_alone, 3, 128, 128, 0.4f, 0, NULL, 0, 0);
    CHECK(found && found[0].num == 0 && found[0].dets);
    CHECK(net->layers[6].output != earlier && earlier[0] == first_value);
    CHECK(finds_shapes(found[2].dets, found[2].num, 2));
    free_batch_detections(found, 3);

    float alone[8 * 8 * 7];
    memcpy(alone, network_predict_ptr(net, sized.data), sizeof alone);
    set_batch_network(net, 3);
    CHECK(net->batch == 3 && net->layers[0].batch == 3);
    const float *third = network_predict_ptr(net, batch.data) + 2 * net->outputs;
    for (int i = 0; i < net->outputs; ++i) CHECK_NEAR(third[i], alone[i], 1e-3);
    free_image(sized);
    free_image(batch);
    release(net);
}

static void images_of_any_sizes_go_in_one_call(void) {
    network *net = darknet_load(CFG, WEIGHTS, 2, -1, 1);
    const image images[] = {wide, square, wide};
    det_num_pair *found = darknet_detect(net, images, 3, 0.4f, 0.3f, 1);
    CHECK(found && found[0].num == 1 && found[1].num == 2 && found[2].num == 1);
    for (int i = 0; i < 3; ++i) CHECK(finds_shapes(found[i].dets, found[i].num, found[i].num));
    free_batch_detections(found, 3);
    release(net);
}

static void bytes_give_the_boxes_of_their_floats(void) {
    network *net = darknet_load(CFG, WEIGHTS, 1, -1, 1);
    const int area = wide.w * wide.h;
    unsigned char *bytes = malloc(3 * area);
    for (int i = 0; i < 3 * area; ++i) bytes[i] = wide.data[(2 - i % 3) * area + i / 3] * 255 + 0.5f;
    darknet_byte_image frame = {wide.w, wide.h, 3, 1, bytes};
    det_num_pair *found = darknet_detect_bytes(net, &frame, 1, 0.4f, 0.3f, 1);
    CHECK(found && found->num == 1 && finds_shapes(found->dets, 1, 1));
    free_batch_detections(found, 1);
    frame.c = 1;
    CHECK(!darknet_detect_bytes(net, &frame, 1, 0.4f, 0.3f, 1));
    CHECK(strstr(darknet_last_error(), "the network takes 3 channels"));
    free(bytes);
    release(net);
}

static void other_heads_fill_their_own_fields(void) {
    int count, blanks;
    network *net = load_network_custom("gaussian.cfg", NULL, 0, 1);
    CHECK(network_predict_image(net, square) && net->layers[2].type == GAUSSIAN_YOLO);
    detection *found = get_network_boxes(net, 1, 1, 0, 0, NULL, 1, &count, 0);
    CHECK(count == 16 && found[0].uc[3] > 0 && found[0].uc[3] < 1);
    CHECK(found[0].points == YOLO_CENTER);
    free_detections(found, count);
    found = make_network_boxes(net, 0, &blanks);
    CHECK(blanks == count && found[0].uc[3] == 0 && found[0].prob[1] == 0);
    free_detections(found, blanks);
    release(net);

    net = load_network_custom("region.cfg", "", 0, 1);
    CHECK(network_predict_image(net, square) && net->layers[2].type == REGION);
    found = get_network_boxes(net, 1, 1, 1, 0, NULL, 1, &count, 0);
    CHECK(count == 16 && found[0].objectness == 1 && found[0].best_class_idx == -1 && !found[0].uc);
    free_detections(found, count);
    release(net);
}

/* Two boxes with an IoU of 0.6, the weaker first; then the same place in another class. */
static float scores[3][2];
static detection dets[3];

static void reset_dets(void) {
    const float initial[3][2] = {{0.5f, 0}, {0.9f, 0}, {0, 0.7f}};
    memcpy(scores, initial, sizeof scores);
    for (int i = 0; i < 3; ++i)
        dets[i] = (detection){.bbox = {i ? 0.5f : 0.4f, 0.5f, 0.4f, 0.4f},
                               .classes = 2,
                               .prob = scores[i],
                               .objectness = scores[i][0] + scores[i][1]};
}

static void suppression_follows_its_kind(void) {
    reset_dets();
    do_nms_sort(dets, 3, 2, 0.5f);
    CHECK(scores[0][0] == 0 && scores[1][0] == 0.9f && scores[2][1] == 0.7f);
    CHECK(dets[0].prob == scores[2] && dets[1].prob == scores[1] && dets[0].sort_class == 1);

    /* DIoU's distance penalty is 0.108 with GREEDY_NMS's exponent of 0.6, and 0.024 with 1. */
    const struct { NMS_KIND kind; float weaker_score; } kinds[] = {
        {DEFAULT_NMS, 0.5f}, {GREEDY_NMS, 0.5f}, {DIOU_NMS, 0}, {CORNERS_NMS, 0}};
    for (int i = 0; i < 4; ++i) {
        reset_dets();
        diounms_sort(dets, 3, 2, 0.5f, kinds[i].kind, 1);
        CHECK(scores[0][0] == kinds[i].weaker_score);
    }

    reset_dets();
    do_nms_obj(dets, 3, 2, 0.5f);
    CHECK(dets[0].prob == scores[1] && dets[0].sort_class == -1 && dets[1].objectness == 0);
    CHECK(scores[0][0] == 0 && scores[1][0] == 0.9f && scores[2][1] == 0);
}

static void detections_become_json_and_pictures(void) {
    char *names[] = {"a \"b\"", "dont_show_this"};
    reset_dets();
    char *json = detection_to_json(dets, 3, 2, names, 7, NULL);
    CHECK(strstr(json, "\"frame_id\":7") && strstr(json, "\"name\":\"a \\\"b\\\"\""));
    CHECK(!strstr(json, "dont_show") && !strstr(json, "filename"));
    free(json);

    image canvas = make_image(200, 200, 3);
    fill_cpu(3 * 200 * 200, 0.123f, canvas.data, 1);
    draw_detections_v3(canvas, dets, 3, 0.8f, names, NULL, 2, 1);
    CHECK(canvas.data[100 * 200 + 60] != 0.123f && canvas.data[100 * 200 + 100] == 0.123f);
    free_image(canvas);
}

static void tracks_follow_embeddings(void) {
    float embeddings[2][2] = {{1, 0}, {0, 1}};
    for (int frame = 0; frame < 3; ++frame) {
        reset_dets();
        for (int i = 0; i < 2; ++i) {
            dets[i].embeddings = embeddings[(i + frame) % 2];
            dets[i].embedding_size = 2;
            dets[i].sort_class = 1;
        }
        set_track_id(dets, 2, 0.25f, 0.8f, 0.01f, 5, 0, 0);
        CHECK(dets[frame % 2].track_id == 1 && dets[1 - frame % 2].track_id == 2);
    }
    reset_dets();
    CHECK(fill_remaining_id(dets, 3, 10, 0.6f) == 12);
    CHECK(dets[0].track_id == 0 && dets[1].track_id == 10 && dets[2].track_id == 11);
}

int main(void) {
    cuda_set_device(-1);
    CHECK(gpu_index == -1);
    gpu_index = 0;
    square = load_image_color("square.png", 0, 0);
    wide = load_image_color("wide.png", 0, 0);
    the_structs_describe_the_network();
    every_output_is_kept_on_request();
    a_network_by_value_has_live_outputs();
    batches_may_outgrow_the_one_loaded();
    images_of_any_sizes_go_in_one_call();
    bytes_give_the_boxes_of_their_floats();
    other_heads_fill_their_own_fields();
    suppression_follows_its_kind();
    detections_become_json_and_pictures();
    tracks_follow_embeddings();
    free_image(square);
    free_image(wide);
    return 0;
}
