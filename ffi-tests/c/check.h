/* Assertions and helpers for the C and C++ tests, which run in the folder from make_project.py. */
#ifndef CHECK_H
#define CHECK_H

#define DARKNET_PRIVATE_API
#include <darknet.h>
#include <math.h>

#define CFG "tiny.cfg"
#define DATA "tiny.data"
#define WEIGHTS "backup/tiny_final.weights"
#define MODERN_CFG "modern.cfg"
#define MODERN_WEIGHTS "backup/modern_final.weights"
#define MODERN_FILE "modern.safetensors"

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define CHECK_NEAR(a, b, tolerance) CHECK(fabs((double)(a) - (double)(b)) <= (tolerance))
#define CHECK_ERROR(text) CHECK(darknet_last_error() && strstr(darknet_last_error(), text))

static inline void check(int holds, const char *condition, const char *file, int line) {
    if (holds) return;
    const char *error = darknet_last_error();
    fprintf(stderr, "%s:%d: not true: %s (last error: %s)\n", file, line, condition,
            error ? error : "none");
    exit(1);
}

/* Whether a box, in pixels, is on square.png's shape of class `kind`. wide.png has only class 0. */
static inline int is_shape(int kind, box found) {
    const float x = kind ? 90 : 40, y = kind ? 86 : 40;
    return fabsf(found.x - x) < 6 && fabsf(found.y - y) < 6 && fabsf(found.w - 40) < 10 &&
           fabsf(found.h - 40) < 10;
}

/* After NMS, whether exactly the first `shapes` shapes are left. */
static inline int finds_shapes(detection *found, int count, int shapes) {
    int hits[2] = {0, 0};
    do_nms_sort(found, count, 2, 0.3f);
    for (int i = 0; i < count; ++i)
        for (int kind = 0; kind < 2; ++kind)
            if (found[i].prob[kind] > 0) hits[kind] += is_shape(kind, found[i].bbox) ? 1 : 100;
    return hits[0] == (shapes > 0) && hits[1] == (shapes > 1);
}

/* finds_shapes, on the boxes of a network's last prediction. */
static inline int sees_shapes(network *net, image picture, int letterboxed, int shapes) {
    int count = -1;
    detection *found =
        get_network_boxes(net, picture.w, picture.h, 0.4f, 0.5f, NULL, 0, &count, letterboxed);
    CHECK(found);
    const int right = finds_shapes(found, count, shapes);
    free_detections(found, count);
    return right;
}

static inline void release(network *net) {
    free_network_ptr(net);
    free(net);
}

static inline void write_file(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

static inline void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

/* Returns the file's *length bytes and a terminating 0, for the caller to free. */
static inline char *read_file(const char *path, size_t *length) {
    enum { capacity = 1 << 20 };
    FILE *file = fopen(path, "rb");
    char *bytes = (char *)calloc(capacity + 1, 1);
    CHECK(file && bytes);
    *length = fread(bytes, 1, capacity, file);
    fclose(file);
    return bytes;
}

#endif
