// Takes frames to boxes with the calls that darknet_ros makes.
#include <opencv2/core/core_c.h>
#include <opencv2/imgcodecs.hpp>

#include "../c/check.h"

static void detects(network *net, image frame) {
    rgbgr_image(frame);
    image boxed = letterbox_image(frame, net->w, net->h);
    CHECK(network_predict(*net, boxed.data) && sees_shapes(net, frame, 1, 2));
    free_image(boxed);
}

int main() {
    network *net = load_network(const_cast<char *>(CFG), const_cast<char *>(WEIGHTS), 0);
    set_batch_network(net, 1);
    // A part of a wider image, so that there are gaps between its rows.
    cv::Mat wider;
    cv::copyMakeBorder(cv::imread("square.png"), wider, 0, 0, 3, 4, cv::BORDER_CONSTANT);
    const cv::Mat frame = wider.colRange(3, wider.cols - 4);

    image first = mat_to_image(frame);
    CHECK(cv::norm(image_to_mat(first), frame) == 0);
    detects(net, first);

    IplImage header = cvIplImage(frame);
    image second = ipl_to_image(&header);
    detects(net, second);
    ipl_into_image(&header, first);
    CHECK(cv::norm(image_to_mat(first), frame) == 0);

    header = cvIplImage(wider);
    ipl_into_image(&header, first);
    CHECK_ERROR("size and channels");
    CHECK(!mat_to_image(cv::Mat(2, 2, CV_32FC3)).data && !ipl_to_image(nullptr).data);
    CHECK_ERROR("8-bit");
    CHECK(image_to_mat(image{}).empty());
    free_image(first);
    free_image(second);
    release(net);
}
