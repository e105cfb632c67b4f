// Converts between `image` and OpenCV's images, as darknet_ros does for each frame.

#define DARKNET_BUILDING_LIBRARY
#include "darknet.h"

#include <opencv2/core.hpp>
#if CV_VERSION_MAJOR < 5
#include <opencv2/core/core_c.h>
#endif

// Prints `cause`, and sets darknet_last_error(). The library hides it.
extern "C" void darknet_fail(const char *cause);

namespace {

// Interleaved bytes, which may have gaps between their rows.
struct Bytes {
    unsigned char *data;
    size_t step;
    int w, h, c;
};

template <typename Visit> void for_each_value(const Bytes &bytes, float *value, Visit visit) {
    for (int channel = 0; channel < bytes.c; ++channel)
        for (int y = 0; y < bytes.h; ++y)
            for (int x = 0; x < bytes.w; ++x)
                visit(bytes.data[y * bytes.step + x * bytes.c + channel], *value++);
}

void copy_into(const Bytes &bytes, image target) {
    if (!bytes.data) return darknet_fail("OpenCV's image is empty, or does not hold 8-bit pixels");
    if (!target.data || target.w != bytes.w || target.h != bytes.h || target.c != bytes.c)
        return darknet_fail("the target does not have the size and channels of OpenCV's image");
    for_each_value(bytes, target.data, [](unsigned char byte, float &to) { to = byte / 255.0f; });
}

image to_image(const Bytes &bytes) {
    const image result = bytes.data ? make_image(bytes.w, bytes.h, bytes.c) : image{};
    if (result.data || !bytes.data) copy_into(bytes, result);
    return result;
}

Bytes bytes_of(const cv::Mat &mat) {
    if (mat.dims != 2 || mat.depth() != CV_8U) return {};
    return {mat.data, mat.step, mat.cols, mat.rows, mat.channels()};
}

#if CV_VERSION_MAJOR < 5
Bytes bytes_of(const IplImage *ipl) {
    if (!ipl || ipl->depth != IPL_DEPTH_8U) return {};
    return {reinterpret_cast<unsigned char *>(ipl->imageData), static_cast<size_t>(ipl->widthStep),
            ipl->width, ipl->height, ipl->nChannels};
}
#endif

} // namespace

#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif

extern "C" {

LIB_API image mat_to_image(cv::Mat mat) { return to_image(bytes_of(mat)); }

LIB_API cv::Mat image_to_mat(image source) try {
    if (!source.data || source.c < 1 || source.c > CV_CN_MAX) {
        darknet_fail("the image is empty");
        return {};
    }
    cv::Mat mat(source.h, source.w, CV_8UC(source.c));
    for_each_value(bytes_of(mat), source.data, [](unsigned char &byte, float value) {
        byte = cv::saturate_cast<unsigned char>(value * 255);
    });
    return mat;
} catch (...) {
    darknet_fail("OpenCV cannot make an image of this size");
    return {};
}

#if CV_VERSION_MAJOR < 5
LIB_API image ipl_to_image(IplImage *source) { return to_image(bytes_of(source)); }
LIB_API void ipl_into_image(IplImage *source, image target) { copy_into(bytes_of(source), target); }
#endif
}
